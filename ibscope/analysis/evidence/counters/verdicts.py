"""Makes findings of the readings of ports: one for each code and severity, which names its ports."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, NOTE, SEVERITIES, WARNING, Finding
from ibscope.analysis.evidence.counters import meanings, readings
from ibscope.analysis.evidence.counters.changes import Values, change, is_stuck
from ibscope.analysis.evidence.counters.meanings import ASIDE, PAUSE_FRAMES, PLAIN, meaning
from ibscope.units import several

HISTORY, OTHER, DOUBT = "counter-history", "counter-other", "counter-doubt"
_NAMED_PORTS = 8
# Dumps have no times, so pauses are set against the traffic.
_FEWEST_PAUSES, _PAUSES_PER_PACKET = 1000, 0.001
_FEWEST_WAITS, _WAITS_PER_PACKET = 1_000_000, 10_000  # ticks, of which a packet itself takes hundreds
_ADVICE = {
    "port-errors": "Reseat or replace the cable or module, and read the counters at its other end.",
    "bad-icrc": "Look for a device on the path that alters packets, and for FCS errors on each link.",
    "pkey-mismatch": "Compare the port's partition table with the P_Key that the job uses.",
    "packet-loss": "Read the discards and link errors of the switch ports on the path. Adaptive routing,"
    " which reorders packets, also raises the sequence counters.",
    "tcp-loss": "Read the discards and FCS errors of the switch ports on the path.",
    "timeout-retry": "Look for drops or long pauses on the path, and for a QP timeout that is too short.",
    "retry-exceeded": "Find the peer in the job's log, and check that its process and its link were up.",
    "rnr-stall": "Have the receiving program post more buffers, or post them sooner.",
    "nak-remote-access": "Check the key, the range and the rights, and that the memory was still registered.",
    "nak-invalid-request": "Check the QP's access flags and the size of the receive buffers.",
    "pfc-storm": "Find the device behind that port that keeps sending pauses.",
    "pfc-stall": "A host that sends pauses is the slow receiver: check its PCIe link (`lspci -vv`), its NUMA"
    " placement and its memory. If it receives them, follow the pauses from switch to switch.",
    "global-pause": "Global pause stops every priority. Use PFC for RoCE's priority instead.",
    "cnp-ignored": "Enable congestion control for RoCE's priority on that adapter.",
    "congestion": "That is flow or congestion control at work, and no fault unless the job is slow.",
    "link-down": "If the port should be in use, check its cable and the switch port. One that stays in Init"
    " needs a subnet manager.",
    HISTORY: "Take a second dump after the fault has shown again, and give both, the earlier first.",
    OTHER: "These are no proof of an RDMA fault. See whether they rise when the fault shows.",
    DOUBT: "Dump the same ports twice with the same command, and give the earlier dump first.",
}


class _Said(NamedTuple):
    port: str
    sentence: str
    counters: Mapping[str, int]
    confidence: str = CERTAIN


def _packets(rises: Mapping[str, int]) -> int | None:
    return max((rise for name, rise in rises.items() if meaning(name).kind == meanings.PACKETS), default=None)


def _are_many(pauses: int, packets: int) -> bool:
    return pauses >= max(_FEWEST_PAUSES, _PAUSES_PER_PACKET * packets)


def _unsettling(rises: Mapping[str, int]) -> dict[str, int]:
    """Return the rises that may be a fault, though they prove none."""
    packets = _packets(rises)
    flushes = Counter[str]()  # by end, which is how a name begins
    for name, rise in rises.items():
        flushes[name.partition("_")[0]] += rise * (meaning(name).kind == meanings.FLUSHES)

    def unsettles(name: str, rise: int) -> bool:
        known = meaning(name)
        if known.kind == meanings.ALL_PAUSES or known.words in PAUSE_FRAMES:
            return _are_many(rise, packets or 0)
        if known.words == meanings.FAILED_COMPLETIONS:
            return rise > flushes[name.partition("_")[0]]
        if known.words == meanings.CREDIT_WAITS:
            return packets is not None and rise >= max(_FEWEST_WAITS, _WAITS_PER_PACKET * packets)
        return 0 < known.doubt_from <= rise

    return {name: rise for name, rise in rises.items() if unsettles(name, rise)}


def severity_of(code: str, counters: Mapping[str, int], rises: Mapping[str, int]) -> str:
    """Return how grave the rise of a code's counters is, among all the `rises` of their port."""
    if code in ("pfc-stall", "global-pause"):
        pauses = sum(rise for name, rise in counters.items() if meaning(name).words in PAUSE_FRAMES)
        packets = _packets(rises)
        return WARNING if packets is not None and _are_many(pauses, packets) else NOTE
    return NOTE if code in ("congestion", ASIDE) else ERROR if code == "retry-exceeded" else WARNING


def by_kind(rises: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """Group the counters that rose and are more than a measure of traffic."""
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for name, rise in rises.items():
        if rise > 0 and meaning(name).kind not in PLAIN:
            groups[meaning(name).kind][name] = rise
    return groups


def in_words(counters: Mapping[str, int], last: Values, verb: str = "rose by") -> str:
    return "; ".join(
        f"{name} {verb} {'at least ' * is_stuck(name, last.get(name))}{count:,} ({meaning(name).words}"
        f"{', now stuck at its ceiling' * is_stuck(name, last.get(name))})"
        for name, count in counters.items()
    )


def _state(values: Values, name: str = readings.STATE) -> str:
    return str(values.get(name) or "").capitalize()


def _rate(values: Values) -> float:
    number = re.match(r"\d+(\.\d+)?", str(values.get(readings.RATE)))
    return float(number[0]) if number and _state(values) == "Active" else 0


class Verdicts:
    def __init__(self) -> None:
        self._said: dict[tuple[str, str], list[_Said]] = defaultdict(list)
        self._has_moved = self._has_compared = self._has_pair = False
        self._blind_spots: list[str] = []

    def doubt(self, place: str, why: str) -> None:
        self._blind_spots.append(f"for {place}, {why}")
        self._said[DOUBT, NOTE].append(_Said(place, f"{place}: {why}.", {}))

    def take(self, port: str, series: Sequence[Values]) -> None:
        """Judge a port's readings, which are in the order of their taking."""
        for why in dict.fromkeys(each[readings.UNREADABLE] for each in series if readings.UNREADABLE in each):
            self.doubt(port, str(why))
        counted = {name for each in series for name in each if meaning(name).kind not in PLAIN}
        absent = sorted(name for name in counted if any(each.get(name) is None for each in series))
        if absent and len(absent) == len(counted) and series[-1].keys() >= counted:
            self.doubt(port, "its error counters are not available, which is not the same as zero")
        elif missing := [name for name in absent if any(name not in each for each in series)]:
            self.doubt(port, f"not every dump has {missing[0]}")
        self._has_pair |= len(series) > 1
        if len(series) == 1:
            if counted:
                self._blind_spots.append(f"some counters of {port} were dumped only once")
            self._history(port, series[0])
        elif self._rises(port, series):
            series = series[::-1]
        self._link(port, series[0], series[-1])

    def _history(self, port: str, values: Values) -> None:
        groups = by_kind({name: value for name, value in values.items() if isinstance(value, int)})
        graver_first = sorted(groups, key=lambda kind: severity_of(kind, {}, {}) == NOTE)
        if counters := {name: value for kind in graver_first for name, value in groups[kind].items()}:
            sentence = f"On {port}, {in_words(counters, values, 'is')}."
            self._said[HISTORY, NOTE].append(_Said(port, sentence, counters))

    def _rises(self, port: str, series: Sequence[Values]) -> bool:
        """Say what rose, and return whether the readings are in reverse order."""
        changes = [change(before, after, len(series) == 2) for before, after in pairwise(series)]
        if fallen := [name for each in changes for name in each.fallen]:
            self.doubt(
                port, f"{fallen[0]} fell, so the counters were reset or the dumps are of different ports"
            )
            self._history(port, series[-1])
            return False
        is_reversed = changes[0].is_reversed
        last = series[0 if is_reversed else -1]
        totals: Counter[str] = Counter()
        for each in changes:
            totals.update(each.rises)
        rises = {name: totals[name] for name in changes[-1].rises}
        self._has_moved |= any(rises.values())
        self._has_compared |= any(meaning(name).kind not in PLAIN for name in rises)
        for name, rise in rises.items():
            if not rise and is_stuck(name, last[name]) and meaning(name).kind not in ("congestion", ASIDE):
                self.doubt(
                    port, f"{name} is stuck at its ceiling of {last[name]:,}; clear it with perfquery -R"
                )
        for name, rise in _unsettling(rises).items():
            self._blind_spots.append(f"on {port}, {in_words({name: rise}, last)}, which may be a fault")
        for code, counters in by_kind(rises).items():
            severity, sentence = severity_of(code, counters, rises), f"On {port}, {in_words(counters, last)}."
            if severity != NOTE and any(meaning(name).words == PAUSE_FRAMES[0] for name in counters):
                sentence += " It is the receiver that cannot keep up."
            sentence += " The dumps seem to be in reverse order, and are read so." * is_reversed
            # Pauses that are light beside the traffic are no stall.
            code = OTHER if code == ASIDE else "congestion" if severity == NOTE else code
            is_sure = not is_reversed and code not in ("packet-loss", "pfc-stall")
            self._said[code, severity].append(_Said(port, sentence, counters, CERTAIN if is_sure else LIKELY))
        return is_reversed

    def _link(self, port: str, first: Values, last: Values) -> None:
        state, physical = _state(last), _state(last, readings.PHYSICAL_STATE)
        if state == "Stormed":
            self._said["pfc-storm", ERROR].append(_Said(port, f"{port} is in a PFC storm now.", {}))
        elif state.startswith(("Down", "Init", "Armed")):
            was_up = _state(first) == "Active"
            severity = ERROR if was_up else NOTE if physical == "Disabled" else WARNING
            why = {"Polling": ", so it finds no link partner", "Disabled": ", and may just be unused"}
            sentence = (
                f"{port} {'was Active, and now ' * was_up}is {'/'.join(filter(None, (state, physical)))}"
            )
            self._said["link-down", severity].append(
                _Said(port, f"{sentence}{'' if was_up else why.get(physical, '')}.", {})
            )
        elif 0 < _rate(last) < _rate(first):
            sentence = f"The rate of {port} fell from {_rate(first):g} to {_rate(last):g} Gb/s."
            self._said["port-errors", WARNING].append(_Said(port, sentence, {}))

    def why_inconclusive(self, omits_traffic: bool) -> str:
        """Return the end of a sentence, or nothing if the dumps would have shown a fault.

        Equal dumps prove nothing, unless they are of a kind that leaves the traffic out.
        """
        if not self._has_pair and not omits_traffic:
            return "counters show a fault or its absence only between two dumps of the same port"
        if self._blind_spots:
            return self._blind_spots[0]
        if omits_traffic:
            return ""
        if not self._has_compared:
            return "the dumps have no error counter to compare"
        return "" if self._has_moved else "no counter moved between the dumps, so they saw no traffic"

    def findings(self) -> list[Finding]:
        codes = list(_ADVICE)  # A fault of the link comes before the loss that it causes.
        order = sorted(self._said, key=lambda key: (SEVERITIES.index(key[1]), codes.index(key[0])))
        return [_finding(*key, self._said[key]) for key in order]


def _finding(code: str, severity: str, said: list[_Said]) -> Finding:
    said = sorted(said, key=lambda each: -next(iter(each.counters.values()), 0) * (code != HISTORY))
    ports = list(dict.fromkeys(each.port for each in said))
    sentences = ["One reading is history: these counts are of unknown age."] * (code == HISTORY)
    sentences += [each.sentence for each in said[:_NAMED_PORTS]]
    sentences += [f"And {len(said) - _NAMED_PORTS:,} more, which --json lists."] * (len(said) > _NAMED_PORTS)
    return Finding(
        code=code,
        severity=severity,
        flow=None,
        count=len(ports),
        frames=(),
        summary=" ".join(sentences),
        advice=_ADVICE[code],
        confidence=said[0].confidence,
        connection=ports[0] + (f" and {several(len(ports) - 1, 'more port')}" if ports[1:] else ""),
        details={
            "ports": [
                {"port": each.port, "counters": each.counters, "summary": each.sentence} for each in said
            ]
        },
    )
