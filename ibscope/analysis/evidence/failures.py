"""Makes findings of the failures in logs: which came first, which follow from it, and what to do next."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from string import digits

from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, NOTE, WARNING, Finding
from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.logs.mlx5_dump import Mlx5Dump
from ibscope.analysis.evidence.records import address
from ibscope.analysis.evidence.statuses import LOCAL, code_of
from ibscope.analysis.evidence.suspects import Ends, in_common
from ibscope.analysis.evidence.tally import SOON_SECONDS, Seen, Spell, Tally
from ibscope.analysis.evidence.times import UPTIME, Time
from ibscope.units import duration, several

SILENCE = ("retry-exceeded", "never-answered", "stopped-answering", "cm-unanswered", "undeliverable")
FALLBACK = "socket-fallback"  # It slows a job, but causes no failure and leaves no RDMA to capture.
_OFF_THE_WIRE = (*LOCAL, FALLBACK)
_RETRY_SECONDS = 60  # A request that fails so long after a link came back did not fail for want of it.
_WATCHDOG_SECONDS = 3600  # for a job to notice that it hangs
_MOST_CAUSES = 16  # on one host
_UNANSWERED = (
    "Check that the peer's process was alive and its link up at that time, and then the route, the GID index,"
    " the MTU and the switches' drops between the two."
)
_ADVICE = {
    "retry-exceeded": _UNANSWERED,
    "stopped-answering": _UNANSWERED,
    "never-answered": "Check the route between the two, the GID index at both ends, and the path MTU.",
    "undeliverable": "Run `ip route get` and `ip neigh` for the remote address on that adapter's interface,"
    " and check that the GID index picks an address from which it can be reached.",
    "cm-unanswered": "Check that the target is up and can be reached over the RDMA network.",
    "cm-rejected": "Check the address and the port, and that the target listens there and allows this host.",
    "rnr-stall": "The fault is in the receiving program, which posts its buffers too late or had stopped.",
    "nak-remote-access": "Check the key, the range and the rights, and that the memory was still registered.",
    "nak-invalid-request": "Check the QP's access flags, the size of the receive buffers, and that both ends"
    " agree on the path MTU and on how many READs may be outstanding.",
    "nak-remote-operation": "Read the peer's log, which should have a local error at the same time.",
    "protocol-violation": "Check that no other connection uses the same QP numbers.",
    "storage-error": "Read the other end's log for that time. The fault need not be in the network.",
    "link-down": "Unless someone took the port down, check the cable, the modules and the switch port's log.",
    "adapter-failed": "Check the adapter's firmware, cooling and PCIe slot. The network is not the cause.",
    "local-error": "Check this host and the program's work requests, and not the network.",
    FALLBACK: "Run `ibv_devinfo` inside the job, where it must list an Active port, and check NCCL_IB_HCA,"
    " NCCL_IB_DISABLE and NCCL_NET. A container needs /dev/infiniband and the verbs provider.",
    "flushed": "Look for the first error in the logs of the other ranks, and in dmesg at both ends.",
}
_PROTECTION = (
    "Check this host, and not the peer. With GPUDirect, look for PCIe ACS (`lspci -vvv | grep ACSCtl`) and"
    " the IOMMU. Otherwise the buffer is outside its memory region, or was freed."
)


def _in_order(tally: Tally) -> tuple[list[Seen], bool]:
    """Return the failures with the earliest first, and whether that order is known across the files."""
    seen = list(tally.seen.values())
    files = {name: place for place, name in enumerate(dict.fromkeys(each.file for each in seen))}
    seen.sort(key=lambda each: (files[each.file], each.line))
    first_errors = [each for each in seen if _may_be_first(each)] or seen
    clocks = {each.time and each.time.clock for each in first_errors}
    if len(clocks) == 1 and (origin := first_errors[0].time) and origin.clock != UPTIME:

        def lateness(each: Seen) -> float:
            return each.time.after(origin) if each.time and each.time.clock in clocks else float("inf")

        return sorted(seen, key=lateness), True
    return seen, len({each.file for each in first_errors}) < 2


def _without_repeats(failures: Sequence[Seen]) -> Iterator[Seen]:
    """A program's error and the driver's dump of the same completion are one failure."""
    dumps: dict[object, Seen] = {}
    others = set()
    for each in failures:
        key = each.file, each.failure.status, each.failure.host
        if each.program == Mlx5Dump.NAME:
            dumps.setdefault(key, each)
        else:
            others.add(key)
    for each in failures:
        key = each.file, each.failure.status, each.failure.host
        if each.program == Mlx5Dump.NAME:
            yield from [each] * (key not in others)
        elif (dump := dumps.pop(key, None)) and each.failure.qp is None:
            qp, operation, vendor = dump.failure.qp, dump.failure.operation, dump.failure.vendor
            yield replace(each, failure=each.failure._replace(qp=qp, operation=operation, vendor=vendor))
        else:
            yield each


def _is_aftermath(seen: Seen) -> bool:
    return seen.failure.is_aftermath or code_of(seen.failure) == "flushed"


def _may_be_first(seen: Seen) -> bool:
    return not _is_aftermath(seen) and seen.failure.code != FALLBACK


def _comes_soon_after(seen: Seen, cause: Seen, patience: float = 0) -> bool:
    """Return whether the first and the last of a failure each fall in or just after a spell of the cause."""

    def follows(time: Time, spell: Spell) -> bool:
        is_mended = spell.back_up and time.after(spell.back_up) > _RETRY_SECONDS + patience
        is_soon = time.after(spell.first) >= 0 and time.after(spell.last) < SOON_SECONDS + patience
        return is_soon and not is_mended

    if seen.time and seen.last_time and cause.time:
        clocks = {seen.time.clock, cause.time.clock}
        if UPTIME in clocks and (seen.file, seen.failure.host) != (cause.file, cause.failure.host):
            return False
        if len(clocks) == 1 or UPTIME in clocks:
            times = seen.time, seen.last_time
            return all(any(follows(time, spell) for spell in cause.spells) for time in times)
    return bool(patience) or (seen.file == cause.file and seen.line > cause.line)


def _are_different_ports(one: str, other: str) -> bool:
    """Only names of one kind can tell, since mlx5_0 and eth2 may be one port."""
    return one != other and one.rstrip(digits) == other.rstrip(digits) != ""


class Failures:
    """The failures of some logs, each either a first error or a consequence of one."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._ends = tally, Ends(tally)
        ordered, self._is_order_known = _in_order(tally)
        self._all = list(_without_repeats(ordered))
        self._local: dict[str, list[Seen]] = defaultdict(list)
        for each in self._all:
            if code_of(each.failure) in LOCAL:
                self._local[self._ends.near(each).host].append(each)
        causes = [self._cause(each) for each in self._all]
        self.first_errors = [
            each for each, cause in zip(self._all, causes, strict=True) if not cause and _may_be_first(each)
        ]
        root = next(filter(None, causes), None) or self._root()
        self._groups: dict[tuple[str, str | None], list[Seen]] = defaultdict(list)
        for each, cause in zip(self._all, causes, strict=True):
            self._groups[code_of(each.failure), cause or (root if _is_aftermath(each) else None)].append(each)
        self._explaining = set(causes)

    def _root(self) -> str | None:
        """Return the code that flushes follow from. A link counts last, and only if it fell in time."""
        codes = [code_of(each.failure) for each in self.first_errors]
        if other := next((code for code in codes if code != "link-down"), None):
            return other
        flush = next(filter(_is_aftermath, self._all), None)
        is_in_time = flush and any(
            _comes_soon_after(flush, each, _WATCHDOG_SECONDS) for each in self.first_errors
        )
        return "link-down" if is_in_time else None

    def _cause(self, seen: Seen) -> str | None:
        """Return the code of an earlier failure of either host that accounts for this one."""
        code, near, far = code_of(seen.failure), self._ends.near(seen), self._ends.far(seen)
        if code == FALLBACK:
            return None
        is_unanswered = code in SILENCE or _is_aftermath(seen)
        possible = [
            (near, ("adapter-failed", "link-down") if is_unanswered else ("adapter-failed",)),
            (far, LOCAL if far.host and (is_unanswered or code == "nak-remote-operation") else ()),
        ]
        for end, codes in possible:
            for cause in self._local.get(end.host, [])[:_MOST_CAUSES]:
                if (
                    code != (found := code_of(cause.failure))
                    and found in codes
                    and not (found == "link-down" and _are_different_ports(end.device, cause.failure.device))
                    and _comes_soon_after(seen, cause)
                ):
                    return found
        return None

    def findings(self) -> list[Finding]:
        found = [self._finding(code, cause, group) for (code, cause), group in self._groups.items()]
        return sorted(found, key=lambda each: (ERROR, WARNING, NOTE).index(each.severity))

    def _finding(self, code: str, cause: str | None, group: list[Seen]) -> Finding:
        first, count = group[0], sum(each.count for each in group)
        failure = first.failure
        suspect, common = (
            (None, "") if cause or code == "flushed" else in_common(group, self._ends, code in _OFF_THE_WIRE)
        )
        sentences = [self._first(first, count), *self._others(group), *self._outage(first), common]
        if cause:
            sentences.append(f"{'These follow' if count > 1 else 'This follows'} from the earlier error.")
        elif _is_aftermath(first):
            sentences.append(
                "That follows from some earlier error or a shutdown, which the log does not show."
            )
        elif flushes := sum(
            each.count for each in self._groups.get(("flushed", code), ()) if each.failure.status
        ):
            sentences.append(
                f"The log also has {flushes:,} {'flushes' if flushes > 1 else 'flush'} (status 5). A flush"
                " only follows from an error, and is no evidence against the peer that it names."
            )
        if not cause and (later := next(filter(None, map(self._groups.get, product(SILENCE, [code]))), None)):
            what = statuses.in_words(later[0].failure).partition(":")[0]
            sentences.append(f"What followed, on {self._path(later[0]) or 'this host'}: {what}.")
        connection = str(suspect or "") or self._path(first)
        if code == FALLBACK and connection and group[1:]:
            hosts = list(dict.fromkeys(each.failure.host for each in group if each.failure.host))
            connection = f"{hosts[0]} and {several(len(hosts) - 1, 'more host')}" if hosts[1:] else connection
        is_mild = not _may_be_first(first) or (code == "link-down" and code not in self._explaining)
        return Finding(
            code=code,
            severity=NOTE if cause else WARNING if is_mild else ERROR,
            flow=None,
            count=count,
            frames=(),
            summary=" ".join(filter(None, sentences)),
            advice="Mend the first error."
            if cause
            else failure.advice or (_PROTECTION if failure.status == 4 else _ADVICE[code]),
            confidence=LIKELY if cause or (code == "never-answered" and failure.status) else CERTAIN,
            connection=connection or None,
            status=statuses.constant(failure.status),
            caused_by=cause,
            details={
                "log": first.file,
                "line": first.line,
                "program": first.program,
                "vendor_code": failure.vendor,
                "suspect": suspect._asdict() if suspect and any(suspect) else None,
                "peer_in_common": any(
                    suspect and self._ends.far(each).host == suspect.host != "" for each in group
                ),
                "addresses": sorted({end for each in group for end in self._addresses(each)})[:64],
                **({"cause": "not_logged"} if code == "flushed" and not cause else {}),
            },
        )

    def _addresses(self, seen: Seen) -> Iterator[str]:
        failure = seen.failure
        return filter(None, (failure.address, failure.peer_address or address(failure.peer)))

    def _path(self, seen: Seen) -> str:
        near, far = str(self._ends.near(seen)), str(self._ends.far(seen))
        return f"{near or 'this host'} → {far}" if far else near

    def _first(self, seen: Seen, count: int) -> str:
        failure, near, far = seen.failure, str(self._ends.near(seen)), str(self._ends.far(seen))
        first = "first" if self._is_order_known else "first that was read"
        lead = f"The {first} of {count:,}" if count > 1 else "It"
        qp = failure.qp and f"QP {failure.qp:#x}"
        work = " on ".join(filter(None, [failure.operation, qp or ""]))
        where = [seen.time and f"at {seen.time.text}", near and f"on {near}", far and f"toward {far}"]
        return (
            f"{lead} is at line {seen.line:,} of {seen.file}, from {seen.program}"
            + "".join(f", {each}" for each in [*where, work and f"for {work}"] if each)
            + f". It says{'' if failure.status else ' that'} {statuses.in_words(failure)}."
        )

    def _others(self, group: Sequence[Seen]) -> Iterator[str]:
        """Yield the other kinds of failure that have the same code."""
        kinds: dict[object, Seen] = {}
        for each in group:
            kinds.setdefault(each.failure.status or each.failure.words, each)
        for each in list(kinds.values())[1:4]:
            that = "" if each.failure.status else " that"
            yield f"Line {each.line:,} of {each.file} says{that} {statuses.in_words(each.failure)}."

    def _outage(self, seen: Seen) -> Iterator[str]:
        if seen.down_seconds is None:
            return
        if seen.down_seconds:
            longest = " at the longest" * (seen.count > 1)
            yield f"It was down for {duration(round(seen.down_seconds * 1e9))}{longest}."
        if self._tally.is_still_down(seen):
            yield f"It fell {several(seen.count, 'time')}, and the log ends with it down."
        else:
            yield "It came back up."

    def capture(self) -> tuple[str, str] | None:
        """Return where to capture and the command, if packets would say more than the logs do."""
        roots = (
            group for (code, cause), group in self._groups.items() if not cause and code not in _OFF_THE_WIRE
        )
        group = next(roots, None)
        if not group or group[0].failure.device == "EFA":
            return None
        suspect = in_common(group, self._ends)[0]
        seen = next(
            (each for each in group if suspect and self._ends.far(each).host == suspect.host), group[0]
        )
        failure, code = seen.failure, code_of(seen.failure)
        words = ["ibscope", "capture", "-i", failure.device or "PORT"]
        # The messages that set a connection up are longer than the headers that a diagnosis otherwise needs.
        words += [] if code.startswith("cm-") else ["-s", "192"]
        # A filter on addresses would drop the pauses and the ARP that may be the answer.
        if (peer := failure.peer_address) and code not in (*SILENCE, "flushed"):
            field = "lid" if peer.isdigit() else "ip.addr" if "." in peer else ""
            words += ["-Y", f"{field} == {peer}"] * bool(field)
        words += ["--file-size", "100MiB", "--files", "10", "-w", "job.pcap"]
        return failure.host or failure.address or f"the host that wrote {seen.file}", shlex.join(words)
