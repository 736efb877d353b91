"""The kernel's mlx5, NVMe over RDMA and iSER messages, from dmesg, the journal or syslog."""

import re
from collections.abc import Sequence

from ibscope import limits
from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, LinkUp, Record, address, found, number
from ibscope.analysis.evidence.times import UPTIME, Time, time_of

_BOOT_SECONDS = 300  # A link that has not come up so soon after its driver was loaded did not fail.
_ADAPTER = {
    "health compromised|Health issue observed|firmware internal error": "the firmware reported a failure",
    r"[Ff]atal error \d+ detected|PCI slot is unavailable": "the driver lost the firmware or the PCIe link",
    r"\) timeout\. Will cause a leak|No done completion": "the firmware did not answer a command",
    "High [Tt]emperature": "the adapter or its module is too hot",
}
_AFTERMATH = r"starting error recovery|Reconnecting in \d+ sec|Failed reconnect attempt|fatal error occurred"
_HARMLESS = (
    "firmware version|PCIe bandwidth|Cable (?:un)?plugged|E-Switch|print_health_info|creating \\d+ I/O queues"
    "|Successfully reconnected|mapped \\d+/|Link (?:INIT|ARMED)"
)


def host_of(text: str) -> str:
    """Return the host that syslog, the journal or pdsh put before a message."""
    return found(r"(?<!\S)(?![\d:]+ )(\w[\w.-]*) kernel: ", text) or found(
        r"^(?!kernel|\d+:)(\w[\w.-]*): \[(?: *\d+\.\d+|\w{3} \w{3} )", text
    )


class Kernel(Format):
    NAME = "kernel"
    CUES = ("mlx5_core ", "mlx4_en", ": Port: ", "WC error: ", "nvme nvme", "nvmet", "iser: ", "isert: ")

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Time | None] = {}  # when each adapter's driver started
        self._been_up: set[tuple[str, str]] = set()  # since then
        self._targets: dict[tuple[str, str], str] = {}

    def read(self, line: Line) -> Sequence[Record] | None:
        text, host = line.text, host_of(line.text)
        if len(self._loaded) + len(self._been_up) + len(self._targets) > limits.LOG_FAILURES:
            self._loaded, self._been_up, self._targets = {}, set(), {}
        if "WC error: " in text:
            device = found(r"\b(\w+): ?dump_cqe", text)
            return statuses.completion(Failure(number("WC error: ", text), host=host, device=device))
        is_of_adapter = "mlx" in text or ": Port: " in text
        records = self._adapter(text, host) if is_of_adapter else self._storage(text, host)
        return [] if records is None and re.search(_HARMLESS, text) else records

    def _adapter(self, text: str, host: str) -> Sequence[Record] | None:
        slot = found(r"mlx5_core ([0-9a-f:.]+\d)", text)
        port = found(
            r"(?<![\w.-])(\w[\w.-]*): (?:Link (?:[Uu]p|[Dd]own)|Port: \d+ Link (?:ACTIVE|DOWN))", text
        )
        if "firmware version" in text:
            self._loaded[host, slot] = time_of(text)
            self._been_up.discard((host, slot))
        elif port and re.search("Link (?:[Uu]p|ACTIVE)", text):
            self._been_up.add((host, slot))
            return [LinkUp(host, port)]
        elif port:
            if self._is_starting((host, slot), time_of(text)):
                return []
            return [Failure(code="link-down", words="the link went down", host=host, device=port)]
        elif reason := found(r"Cable error, (\w[\w /()-]{1,60})", text):
            words = f"the module was refused or failed ({reason.strip()})"
            return [Failure(code="link-down", words=words, host=host, device=slot)]
        for pattern, words in _ADAPTER.items():
            if re.search(pattern, text):
                return [Failure(code="adapter-failed", words=words, host=host, device=slot)]
        return None

    def _is_starting(self, adapter: tuple[str, str], now: Time | None) -> bool:
        if adapter in self._been_up:
            return False
        if adapter not in self._loaded:
            return bool(now and now.after(Time(UPTIME, 0)) <= _BOOT_SECONDS)
        loaded = self._loaded[adapter]
        return not (now and loaded and now.after(loaded) > _BOOT_SECONDS)

    def _storage(self, text: str, host: str) -> Sequence[Record] | None:
        controller = found(r"nvme (nvme\d+): ", text)
        if target := found(r"new ctrl: .*, addr \[?([0-9a-f.:]+?)\]?:\d+\b(?![:.])", text):
            self._targets[host, controller] = address(target)
            return []
        failure = _storage_failure(text)
        if not failure or not (failure.code or statuses.completion(failure)):
            return None
        return [
            failure._replace(
                host=host, peer=controller, peer_address=self._targets.get((host, controller), "")
            )
        ]


def _storage_failure(text: str) -> Failure | None:
    if status := number(r"(?:failed with status|failure:) [A-Za-z ]{1,50} \(", text):
        vendor = found("vend_err (?:0x)?([0-9a-f]{1,8})", text)  # isert prints it in hex without 0x
        operation = found(r"(RDMA READ|RDMA WRITE|SEND|RECV) for CQE", text)
        return Failure(status, int(vendor, 16) if vendor else None, operation=operation)
    if "Connect rejected" in text:
        return statuses.rejection(int(found(r"status (-?\d{1,5})", text) or 0))
    if "rdma connection establishment failed (-110)" in text:
        return Failure(code="cm-unanswered", words="an attempt to connect timed out")
    if "rdma connection establishment failed" in text:
        return Failure(code="flushed", words="an attempt to connect failed", is_aftermath=True)
    if re.search(r"nvme\d+: I/O .*QID \d+ timeout(?!,)", text):  # Over PCIe, an action follows the comma.
        return Failure(code="storage-error", words="an NVMe command timed out", is_aftermath=True)
    if "keep-alive timer" in text:
        return Failure(code="storage-error", words="an NVMe host's keep-alives stopped", is_aftermath=True)
    if re.search(_AFTERMATH, text):
        return Failure(code="flushed", words="an NVMe controller lost its connection", is_aftermath=True)
    return None


FORMATS = [Kernel]
