"""Two ends that were given different path MTUs.

Each cuts its own messages at its own size. A READ also takes one PSN for each response, so the requester
and the responder count differently, which looks like loss or like a PSN used twice.
"""

from collections.abc import Iterator

import numpy as np

from ibscope.analysis.diagnosis.causes.fatal_nak_lost import final_status
from ibscope.analysis.diagnosis.consequences import Root
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import ERROR, INVALID_REQUEST, LIKELY, WARNING
from ibscope.analysis.tracking import constants as state
from ibscope.wire import numbers as n

_ADVICE = "Give both QPs the same path MTU: the smaller of the two ports' active MTUs (ibv_devinfo)."


def roots(context: RuleContext) -> Iterator[Root]:
    tracks, peers = context.tracks, context.peers
    mtus = tracks["mtu"]
    differing = np.flatnonzero((mtus > mtus[peers]) & (mtus[peers] > 0)).tolist()
    for serial in differing:
        words = (
            f"{context.sender(serial)} cuts messages at {mtus[serial]} bytes and"
            f" {context.receiver(serial)} at {mtus[peers[serial]]}."
        )
        yield _mismatch(context, serial, words)
    done = {*differing, *peers[differing].tolist()}
    for serial in np.flatnonzero((tracks["read_spans"] > 0) & (peers > 0)).tolist():
        if serial not in done and (words := _counts_reads_differently(context, serial)):
            yield _mismatch(context, serial, words)


def _counts_reads_differently(context: RuleContext, serial: int) -> str:
    """The words, if the PSNs that the requester's READs take fit no MTU that the responses fit."""
    tracks, responder = context.tracks, context.peers[serial]
    packed = int(tracks["mtu_misfits"][serial])
    misfits = {
        n.SMALLEST_MTU << step: packed >> state.SPAN_BITS * step & state.MOST_SPANS
        for step in range(
            n.MTU_COUNT - 1 + int(tracks["mtu_shift"][serial])
        )  # only Omni-Path has the largest
    }
    theirs, least = int(tracks["mtu"][responder]), n.SMALLEST_MTU << int(tracks["least_mtu"][serial])
    against = min(
        (count for mtu, count in misfits.items() if (mtu == theirs if theirs else mtu >= least)), default=0
    )
    fewest = min(misfits.values())
    fitting = [mtu for mtu, count in misfits.items() if count == fewest]
    # A request that is missing after a READ makes it seem to take more PSNs, so one span proves little.
    is_troubled = context.verdicts.has_retries(serial) or serial in context.tallies.of(state.REFUSED)
    is_renumbered = serial in context.tallies.of(state.REUSED)
    is_recovered = is_troubled and serial not in context.verdicts.stalls
    is_clear = 3 * fewest <= against and (against > 8 or (is_recovered and against > 2))
    broken = context.tallies.of(state.VIOLATION).get(serial, {})
    is_clear |= state.MTU_CHANGED in broken or state.OVER_MTU in broken
    # After a NAK, such a requester moves its later READs down to the PSNs that the responder expects.
    has_moved = context.verdicts.has_retries(serial) and (
        is_renumbered or bool(tracks["has_moved_read"][serial])
    )
    if against <= fewest or not (is_clear or has_moved or (is_renumbered and against > 1)):
        return ""
    ours = f"{fitting[0]} bytes" + " or more" * (len(fitting) > 1)
    return (
        f"the READs of {context.sender(serial)} take one PSN for every {ours}, but {context.receiver(serial)}"
        f" answers in packets of {theirs or f'more than {least // 2}'} bytes."
    )


def _mismatch(context: RuleContext, serial: int, words: str) -> Root:
    ends = (serial, int(context.peers[serial]))
    status = next(filter(None, (final_status(context, each, INVALID_REQUEST) for each in ends)), None)
    found = finding(
        "protocol-violation",
        ERROR if status else WARNING,
        context.flow(serial),
        at_frames(*context.directions["first_frame"][list(ends)]),
        f"The ends disagree on the path MTU: {words}",
        _ADVICE,
        status=status,
        confidence=LIKELY,
        details={"cause": "path_mtu"},
    )
    return Root(found, {found.flow})
