"""Says what sets a stalled connection's packets apart from those that work between the same hosts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.flows import dscp_of
from ibscope.decode import text
from ibscope.units import several
from ibscope.wire import numbers as n

_SILENCES = ("never-answered", "stopped-answering")
_MOST_COMPARED = 64  # connections between one pair of hosts


def _traits(serial: int, context: RuleContext) -> dict[str, str]:
    direction, track = context.directions[serial], context.tracks[serial]
    traits = {"P_Key": f"0x{track['p_key']:04x}"}
    if direction["source_mac"]:
        traits["source MAC"] = text.mac(int(direction["source_mac"]))
        traits["destination MAC"] = text.mac(int(direction["destination_mac"]))
    if direction["carrier"] >= n.ROCE_V2_IPV4:
        traits["TTL"] = str(context.hop_limit(serial))
        traits["DSCP"] = str(dscp_of(int(track["marking"])))
    return traits


def _working(stall: Stall, context: RuleContext) -> list[int]:
    """The requesters between the same hosts that were still answered once the retries had begun."""
    serials, tracks = context.forth(stall.requester).serials, context.tracks
    is_answered = (tracks["answered"][serials] > 0) & (
        tracks["last_frame"][context.peers[serials]] > stall.first_retry_frame
    )
    return [
        each for each in serials[is_answered][:_MOST_COMPARED].tolist() if each not in context.verdicts.stalls
    ]


def _with_contrast(found: Finding, stall: Stall, context: RuleContext) -> Finding:
    if not (working := _working(stall, context)):
        return found
    theirs = [_traits(each, context) for each in working]
    apart = {
        name: f"{name} {value}, against {theirs[0][name]}"
        for name, value in _traits(stall.requester, context).items()
        if all(each.get(name, value) != value for each in theirs)
    }
    largest = context.forth(stall.requester).largest_passed
    if largest and stall.size >= largest + state.HEADER_SLACK:
        apart["size"] = f"frames of {stall.size} bytes, against {largest} at most"
    port, advice = context.tracks["port"][stall.requester], found.advice
    # Source ports differ between any two connections, so they mean something only if nothing else does.
    if not apart and port and port not in context.tracks["port"][working]:
        apart["source port"] = f"only its UDP source port, {port}"
        advice += " ECMP and bonds choose a link by the source port, so one link of several may be dead."
    if not apart:
        return found
    return replace(
        found,
        summary=f"{found.summary} What sets it apart from {several(len(working), 'working connection')}"
        f" between these hosts: {'; '.join(apart.values())}.",
        advice=advice,
        details={**found.details, "set_apart_by": list(apart)},
    )


def with_contrasts(findings: Iterable[Finding], context: RuleContext) -> Iterator[Finding]:
    stalls = {
        (context.flow(serial), stall.cost.frames[0]): stall
        for serial, stall in context.verdicts.stalls.items()
        if stall.cost.frames
    }
    for found in findings:
        # Both directions of a flow may stall, and a finding's frames tell which is its own.
        keys = ((found.flow, frame) for frame in found.frames if found.code in _SILENCES)
        stall = next((stalls[key] for key in keys if key in stalls), None)
        yield _with_contrast(found, stall, context) if stall else found
