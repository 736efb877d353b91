"""Finds hosts that speak to each other in different versions of RoCE."""

from collections.abc import Iterator

from ibscope.analysis.diagnosis.context import RuleContext, at_frames, stated
from ibscope.analysis.diagnosis.episodes.cause import Statement
from ibscope.analysis.diagnosis.findings import ERROR, LIKELY, RETRY_EXCEEDED, WARNING, Finding
from ibscope.analysis.tracking.flows import addresses
from ibscope.wire import numbers as n

_VERSIONS = {n.ROCE_V1: 1, n.ROCE_V2_IPV4: 2, n.ROCE_V2_IPV6: 2}


def _version(serial: int, context: RuleContext) -> int:
    return _VERSIONS.get(int(context.directions["carrier"][serial]), 0)


def _names(serial: int, end: str, context: RuleContext) -> list[object]:
    """An end's address and MAC. Either identifies it in both versions."""
    [address] = addresses(context.directions[serial : serial + 1], end)
    return [address.removeprefix("::ffff:"), *filter(None, [int(context.directions[f"{end}_mac"][serial])])]


def _speakers(context: RuleContext) -> dict[object, dict[int, int]]:
    """For each address and MAC, the versions that it sends, each with a direction. Empty unless both
    occur.
    """
    carriers = context.directions["carrier"][context.used]
    found: dict[object, dict[int, int]] = {}
    if (carriers == n.ROCE_V1).any() and (carriers >= n.ROCE_V2_IPV4).any():
        for serial in context.used.tolist():
            for name in _names(serial, "source", context) if _version(serial, context) else ():
                found.setdefault(name, {}).setdefault(_version(serial, context), serial)
    return found


def _in_other_version(serial: int, context: RuleContext) -> int:
    """A direction from this one's receiver, if that host sends only the other version; else 0."""
    speakers, version = context.once(_speakers), _version(serial, context)
    for name in _names(serial, "destination", context) if speakers and version else ():
        if versions := speakers.get(name):
            return 0 if version in versions else next(iter(versions.values()))
    return 0


def mismatch(serial: int, context: RuleContext, is_unanswered: bool = True) -> Statement | None:
    """The words for a direction whose receiver sends only the other version."""
    if not (other := _in_other_version(serial, context)):
        return None
    return Statement(
        f"{context.sender(serial)} sends RoCE"
        f" v{_version(serial, context)}{' and goes unanswered' * is_unanswered}, while"
        f" {context.sender(other)} sends only RoCE v{_version(other, context)}.",
        "Each GID index is of one version. Choose the same on both ends (show_gids; NCCL_IB_GID_INDEX,"
        " perftest -x, cma_roce_mode).",
        status=RETRY_EXCEEDED if is_unanswered else None,
        frames=(int(context.directions["first_frame"][other]),),
    )


def findings(context: RuleContext) -> Iterator[Finding]:
    """One for each pair of hosts that send to each other in different versions, even without a retry.

    Some adapters accept both versions, so it is only a warning where answers come.
    """
    directions = context.directions
    by_hosts: dict[int, list[int]] = {}
    answering = set()
    for serial in context.used.tolist() if context.once(_speakers) else ():
        if not (other := _in_other_version(serial, context)) or serial in context.verdicts.stalls:
            continue
        hosts = int(directions["route"][serial]) + int(directions["route_back"][serial])
        if directions["responses"][serial]:
            answering.add(hosts)
        elif set(_names(other, "destination", context)) & set(_names(serial, "source", context)):
            by_hosts.setdefault(hosts, []).append(serial)
    for hosts, serials in by_hosts.items():
        if words := mismatch(serials[0], context, is_unanswered=False):
            firsts = at_frames(directions["first_frame"][serials[0]], count=len(serials))
            severity = WARNING if hosts in answering else ERROR
            yield stated("roce-version-mismatch", severity, context.flow(serials[0]), firsts, words, LIKELY)
