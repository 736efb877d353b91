"""NCCL and RCCL, and PyTorch's watchdog above them."""

import re
from collections.abc import Iterable, Sequence

from ibscope import limits
from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import (
    Alias,
    Failure,
    Format,
    Line,
    Record,
    address,
    found,
    lid,
    number,
)

_HOST = r"(?<![\w.-])(\w[\w.-]*):\d+:\d+ \[\d+\] "
_GID = r"(?: (?=::)|[ =]*)([0-9a-fA-F:.]+)"  # NCCL prints no space after remoteGids.


def _ends(failure: Failure, text: str) -> Failure:
    peer = found(r"from peer (\w[\w.:%-]*)", text)
    return failure._replace(
        address=address(found(f"local ?G(?:id|ID){_GID}", text)),
        peer=address(peer) or peer,
        peer_address=address(found(f"remote ?G(?:ids?|ID){_GID}", text))
        or lid(number(r"remote ?L(?:id|ID)[ =]", text)),
        qp=number(r"\b(?:qpn|qp_num)[ =]", text),
    )


class Nccl(Format):
    NAME = "NCCL"
    CUES = (
        "NET/IB",
        "Call to ibv_",
        "NCCL INFO Bootstrap",
        "NCCL INFO Using network",
        "NCCL version",
        " nNodes ",
        "Watchdog caught collective",
    )

    def __init__(self) -> None:
        self._only_device: dict[str, str] = {}  # by host, for the versions whose errors name none
        self._fallbacks: dict[str, Failure] = {}  # by host; a plug-in's network may yet take over
        self._most_nodes = 0  # of any communicator, if the log says

    def _fall_back(self, line: Line, words: str) -> None:
        host = found(_HOST, line.text)
        if host not in self._fallbacks and len(self._fallbacks) < limits.LOG_FAILURES:
            self._fallbacks[host] = Failure(code="socket-fallback", words=words, host=host, origin=line)

    def finish(self) -> Iterable[Failure]:
        return () if self._most_nodes == 1 else self._fallbacks.values()  # One host needs no network.

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        if "Watchdog caught" in text:
            return [
                Failure(code="flushed", words="PyTorch's watchdog gave up a collective", is_aftermath=True)
            ]
        if nodes := number(r"NCCL INFO comm \w+ rank \d+ nRanks \d+ nNodes ", text):
            self._most_nodes = max(self._most_nodes, nodes)
            return []
        if re.search("NET/IB ?: No device found", text):
            self._fall_back(line, "NCCL found no RDMA device, which leaves it only TCP sockets")
            return []
        if network := found(r"NCCL INFO Using network (\w+)", text):
            if network == "Socket":
                self._fall_back(line, "NCCL uses TCP sockets, and not RDMA")
            else:
                self._fallbacks.pop(found(_HOST, text), None)
            return []
        if "NCCL INFO" in text and not re.search("Bootstrap|: Using |Got ", text):
            return []
        host = found(_HOST, text)
        device = found(r"(?:\bhca|on dev|NET/IB ?:) (\w+_\w+|(?:roce|ib)\w+)", text) or found(
            r"\bhca (\w+)", text
        )
        device = device or self._only_device.get(host, "")
        if re.search("Got (?:completion|CQE with error)", text):
            failure = Failure(
                number(r"(?:with error |status[= ](?:[A-Z_]+\()?)", text),
                number(r"vendor[ _]err[ =]", text),
                host=host,
                device=device,
            )
            return statuses.completion(_ends(failure, text))
        if event := found(r"(?:Got (?:non-fatal )?async (?:error )?event|async fatal event)(.*)", text):
            return statuses.async_event(event, host, device)
        if "Call to ibv_modify_qp failed" in text:
            return [_ends(statuses.failed_transition(text)._replace(host=host, device=device), text)]
        if call := found(r"Call to (ibv_(?:reg|create|alloc|open)\w{1,30}) failed", text):
            reason = found(r"failed with error (\w[A-Za-z /]{1,40}?)(?: errno|$|[^A-Za-z /])", text)
            words = f"{call} failed" + f" ({reason})" * bool(reason)
            advice = (
                "Check `ulimit -l` inside the job, and for GPU memory that nvidia-peermem or DMA-BUF works."
            )
            return [Failure(code="local-error", words=words, advice=advice, host=host, device=device)]
        if own := address(found(r"(?:Bootstrap ?: Using|OOB) (?:\[\d+\])?[\w.-]+:([\w.:%-]+)", text)):
            devices = re.findall(r"\[\d+\](\w+):\d+/(?:RoCE|IB)", text)
            if devices and len(self._only_device) < limits.LOG_FAILURES:
                is_same = not devices[1:] and self._only_device.get(host, devices[0]) == devices[0]
                self._only_device[host] = devices[0] * is_same
            return [Alias(host, own)] if host else []
        return [] if "NCCL version" in text or "NCCL INFO" in text else None


FORMATS = [Nccl]
