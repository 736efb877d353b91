"""Compares the findings on one capture with what is known to have happened."""

import re
from dataclasses import dataclass, field

RIGHT, UNKNOWABLE = "right", "unknowable"
WRONG = ("missed", "wrong-code", "extra", "false-alarm", "wrong-side", "wrong-status")

NOTHING = "nothing"  # stands among codes for a diagnosis without an error or a warning
LOSS = frozenset({"packet-loss", "timeout-retry"})
SILENCE = frozenset({"never-answered", "stopped-answering"})
DAMAGE = frozenset({"bad-icrc", "malformed"})

RETRY_EXCEEDED, RNR_RETRY_EXCEEDED = 12, 13
NAK_CODES = {9: "nak-invalid-request", 10: "nak-remote-access", 11: "nak-remote-operation"}


@dataclass
class Expectation:
    """What one fault should make a diagnosis say."""

    due: set[str] = field(default_factory=set)  # one of these codes must be there
    allowed: set[str] = field(default_factory=set)  # these are true as well
    excused: set[str] = field(default_factory=set)  # the tap cannot tell these from the truth


@dataclass
class Case:
    """One diagnosis, and the truth about it. `options` make its capture again."""

    tap: str
    options: str
    packets: int
    findings: list
    expectations: list[Expectation]
    statuses: set[int]  # of the failed completions
    shown_statuses: set[int]  # those of them that the tap can show
    halves: set[str]  # the halves of the link on which a loss may be put; empty if that is not judged
    needs_status: bool = False  # even a code that is excused must come with the status


@dataclass
class Judgement:
    verdict: str
    is_certain_and_wrong: bool
    expected: str
    got: str


def statuses_in(finding):
    return {int(number) for number in re.findall(r"\((\d+)\)", finding.status or "")}


def places_in(finding, case):
    """Return each place where a finding puts a loss, as the halves of the link that the place spans."""
    if finding.code not in LOSS | {"tcp-loss"}:
        return []
    if finding.between:
        return [{_tap_of(point) for point in finding.between} - {"m"}]
    if finding.code == "tcp-loss":
        hosts = [{"before": "a", "after": "b"}[finding.details["side"]]]
    else:
        hosts = [{"1": "a", "2": "b"}[address[-1]] for address in finding.details.get("toward", ())]
    tap = _tap_of(finding.point) if finding.point else case.tap
    return [{host} if tap == "m" else set() if tap == host else {"a", "b"} for host in hosts]


def _tap_of(point):
    return point.removesuffix(".pcap")[-1]


def _is_misplaced(finding, case):
    return bool(case.halves) and any(not place & case.halves for place in places_in(finding, case))


def _verdict(case, alarms, tolerated):
    codes = {finding.code for finding in alarms}
    said = {status for finding in alarms for status in statuses_in(finding)}
    wanted = [each for each in case.expectations if each.due]
    unmet = [each for each in wanted if not codes & each.due]
    if not wanted:
        return "false-alarm" if codes - tolerated else RIGHT
    if codes - tolerated:
        return "wrong-code" if unmet else "extra"
    if codes and case.needs_status and not said:
        return "wrong-status"
    for each in unmet:
        if not each.excused & (codes | {NOTHING}):
            return "wrong-code" if codes and len(wanted) == 1 else "missed"
    if unmet:
        return UNKNOWABLE
    if any(_is_misplaced(finding, case) for finding in alarms):
        return "wrong-side"
    if said - case.statuses or (case.shown_statuses and not said):
        return "wrong-status"
    return UNKNOWABLE if case.statuses and not said else RIGHT


def judge(case):
    alarms = [each for each in case.findings if each.severity != "note" and each.code != "capture-no-rdma"]
    tolerated = {code for each in case.expectations for code in each.due | each.allowed | each.excused}
    verdict = _verdict(case, alarms, tolerated)
    false = [
        each
        for each in alarms
        if each.code not in tolerated or _is_misplaced(each, case) or statuses_in(each) - case.statuses
    ]
    due = " and ".join("|".join(sorted(each.due)) for each in case.expectations if each.due)
    codes = sorted({f"{each.code}/{each.severity}/{each.confidence}" for each in alarms})
    said = sorted({status for each in alarms for status in statuses_in(each)})
    places = sorted(
        {"".join(sorted(place)) or "outside" for each in alarms for place in places_in(each, case)}
    )
    return Judgement(
        verdict,
        verdict in WRONG and any(each.confidence == "certain" for each in false),
        expected=f"{due or NOTHING} status {sorted(case.statuses)} half {sorted(case.halves)}",
        got=f"{codes} status {said} half {places}",
    )
