"""Requests that were still being retried when the capture ended. Each gets the one cause that fits best."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from ibscope.analysis.diagnosis import delivery
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import (
    CERTAIN,
    ERROR,
    LIKELY,
    POSSIBLE,
    RETRY_EXCEEDED,
    RNR_RETRY_EXCEEDED,
    Finding,
    as_consequence,
)
from ibscope.analysis.diagnosis.timers import USUAL_RETRIES, rnr_wait
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.flows import addresses
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.units import duration, times
from ibscope.wire import numbers as n
from ibscope.wire.partitions import keys_match

SMALLEST_BLACK_HOLE = 1024  # links with a smaller MTU are too rare to blame
_USUAL_FRAME = 1518
HEADER_SLACK = 32  # frames of one payload size differ by their extension headers
_VERSIONS = {n.ROCE_V1: 1, n.ROCE_V2_IPV4: 2, n.ROCE_V2_IPV6: 2}


def p_key_words(one: int, other: int) -> str:
    if (one ^ other) & 0x7FFF:
        return "those are different partitions"
    return (
        "both are limited members, which may not talk to each other"
        if one & 0x7FFF
        else "partition 0 is invalid"
    )


P_KEY_ADVICE = (
    "A receiver drops such packets silently. Compare /sys/class/infiniband/*/ports/*/pkeys on both ends with"
    " what the application uses: NCCL_IB_PKEY is an index into that table, and UCX_IB_PKEY a key's value."
)


class Silence:
    def __init__(self, case: RuleContext, has_pfc: bool) -> None:
        self._case = case
        self._has_pfc = has_pfc

    def findings(self, one_way: set[int]) -> Iterator[Finding]:
        for serial, tally in self._case.stuck.items():
            if tally.first.detail >> 8 & 0xFF == state.CORRUPTION:  # the checksum's rule reports those
                continue
            if self._case.follows_reuse(serial, tally.first.psn):
                yield as_consequence(self._explain(serial, tally), "psn-reuse")
            elif serial not in one_way:
                yield self._explain(serial, tally)
            elif (
                tally.first.extra == USUAL_RETRIES
            ):  # any other count may as well be RNR waits that ended well
                yield replace(self._explain(serial, tally), confidence=POSSIBLE)
        for serial in self._speaking_past_each_other():
            if serial not in self._case.stuck and (
                found := self.version_mismatch(
                    serial, at_frames(self._case.directions["first_frame"][serial])
                )
            ):
                yield found

    def _explain(self, serial: int, tally: Tally) -> Finding:
        case, first = self._case, tally.first
        cause, side, syndrome = first.detail >> 8 & 0xFF, first.detail & 0xFF, first.detail >> 16
        sender, receiver, flow = case.sender(serial), case.receiver(serial), case.flow(serial)
        tally.count = first.extra
        if cause == state.RNR and first.count < 2:
            summary = (
                f"{receiver} never posted a receive: PSN {first.psn} was sent again {times(first.extra)},"
                f" {duration(rnr_wait(syndrome))} apart, and then no more."
            )
            return finding(
                "rnr-stall",
                ERROR,
                flow,
                tally,
                summary,
                delivery.RNR_ADVICE,
                status=RNR_RETRY_EXCEEDED,
                confidence=LIKELY,
            )
        if naks := case.stuck_on_strays.get(serial):  # it is what pairing would have shown
            tally.add(naks.frames, 0)
            first = tally.first = first._replace(psn=naks.first.psn, frame_2=naks.frames[0])
            cause, side = state.LOSS, state.BEFORE
        is_new = first.psn % state.TURN == case.windows["lowest"][serial] % state.TURN and not first.frame_2
        if is_new and (found := self.version_mismatch(serial, tally) or self.p_key_mismatch(serial, tally)):
            return found
        if found := self._changed_p_key(serial, tally) or self._black_hole(serial, tally, cause, side):
            return found
        peer = case.peers[serial]
        is_before_all = 0 < (case.windows["lowest"][serial] - first.psn) % state.TURN <= state.IN_FLIGHT
        is_in_hole = side == state.BEFORE and case.windows["holes"][serial] > 0
        never_came = cause == state.LOSS and (is_in_hole or is_before_all or naks is not None)
        if never_came and first.length < SMALLEST_BLACK_HOLE:
            return self._black_hole_upstream(serial, tally)
        if never_came or (
            cause in (state.LOSS, state.READ_LOSS)
            and peer
            and case.tracks["last_frame"][peer] > first.frame_4
        ):
            where = delivery.place(case, serial, {side: tally}, cause == state.READ_LOSS)
            summary = (
                f"PSN {first.psn} was lost again on each of {first.extra:,} retries, though {receiver}"
                f" answers. {where}"
            )
            return finding(
                "packet-loss",
                ERROR,
                flow,
                tally,
                summary,
                delivery.loss_advice(case, serial, self._has_pfc),
                status=RETRY_EXCEEDED,
                confidence=LIKELY,
            )

        retries = f"sent PSN {first.psn} again {times(first.extra)} in {duration(tally.stalled)}"
        more: dict[str, Any] = {
            "status": RETRY_EXCEEDED,
            "confidence": CERTAIN if first.extra >= USUAL_RETRIES else LIKELY,
        }
        code = "never-answered" if is_new else "stopped-answering"
        if side == state.ACK_LOST:
            summary = (
                f"{sender} {retries}. The answers from {receiver} pass the capture point, but do not reach it"
                " or it drops them."
            )
            advice = (
                f"Check the path from here to {sender}, and that the answers carry its QP number and address."
            )
        elif is_new:
            summary = (
                f"{sender} {retries}, and {receiver} answered nothing on this connection in the capture."
                f" {self._elsewhere(serial, tally)}"
            )
            advice = self._addressing_advice(serial)
        else:
            summary = (
                f"{receiver} had been answering, and then {sender} {retries} with no answer."
                f" {self._elsewhere(serial, tally)}"
            )
            advice = (
                f"Check whether the process on {receiver} exited or its QP failed, then its link, and pause"
                " counters on the path. Its log should have an earlier error."
            )
        return finding(code, ERROR, flow, tally, summary, advice, **more)

    def _elsewhere(self, serial: int, tally: Tally) -> str:
        last = self._case.back(serial).last_frame
        if last > tally.first.frame_3:
            return "It does send other RDMA packets to that address meanwhile."
        return (
            "Nothing else comes from it after that."
            if last
            else "The capture has no RDMA packet from it to that address."
        )

    def _addressing_advice(self, serial: int) -> str:
        case = self._case
        receiver = case.receiver(serial)
        if case.back(serial).last_frame:
            return (
                f"The hosts reach each other, so check that QP 0x{case.directions['qp'][serial]:06x} exists"
                f" on {receiver}, is ready to receive, and was given this address and PSN."
            )
        advice = f"Capture at {receiver} to see whether the requests arrive"
        if case.is_infiniband(serial):
            return f"Check the LID, and the partition on both ports. {advice}."
        advice += "; ping proves little, since it may take another NIC, VLAN or priority."
        if any(address.startswith(("fe80:", "169.254.")) for address in (case.sender(serial), receiver)):
            return (
                "These addresses are link-local and do not cross a router: choose a GID index with a"
                f" routable address (NCCL_IB_GID_INDEX). {advice}"
            )
        return (
            "Check the GID index (RoCE version and address) on both ends, and the route between these two"
            f" NICs. {advice}"
        )

    def _mtu_probe(self, serial: int) -> str:
        if self._case.is_infiniband(serial):
            return "`ibtracert` lists the hops, and `smpquery portinfo` gives each port's NeighborMTU."
        return "`ping -M do -s SIZE` finds the hop."

    def _black_hole(self, serial: int, tally: Tally, cause: int, side: int) -> Finding | None:
        case, first = self._case, tally.first
        passed, back = case.forth(serial).largest_passed, case.back(serial)
        direction = f"from {case.sender(serial)} to {case.receiver(serial)}"
        # Links have one MTU for both directions, so whatever came back counts against it too.
        known = max(passed, back.largest_passed, back.largest_response * (cause != state.READ_LOSS))
        if cause == state.READ_LOSS:
            passed, direction = known, f"from {case.receiver(serial)} to {case.sender(serial)}"
        is_alive = back.last_frame > first.frame_3 or first.frame_2 > 0
        if side in (state.ACK_LOST, state.BEFORE) or first.length < max(
            SMALLEST_BLACK_HOLE, known + HEADER_SLACK
        ):
            return None
        if not passed and not (cause == state.LOSS and side == state.AFTER and first.extra >= 3):
            return None
        if (
            cause == state.READ_LOSS and first.length <= _USUAL_FRAME
        ):  # earlier responses of that size may have passed
            return None
        smaller = (
            f"The largest that was acknowledged has {passed} bytes."
            if passed
            else "The smaller ones behind them arrive, and draw NAKs."
        )
        return finding(
            "mtu-black-hole",
            ERROR,
            case.flow(serial),
            tally,
            f"Frames of {first.length} bytes {direction} never arrive: PSN {first.psn} was sent again"
            f" {times(first.extra)}. {smaller}",
            f"Raise the MTU of every link beyond the capture point to carry {first.length}-byte frames, or"
            f" lower the QP's path MTU. {self._mtu_probe(serial)}",
            status=RETRY_EXCEEDED,
            confidence=LIKELY if is_alive else POSSIBLE,
            details={"largest_passed": passed or None, "failing_size": first.length},
        )

    def _black_hole_upstream(self, serial: int, tally: Tally) -> Finding:
        case, first = self._case, tally.first
        passed = max(case.forth(serial).largest_passed, first.length)
        return finding(
            "mtu-black-hole",
            ERROR,
            case.flow(serial),
            tally,
            f"PSN {first.psn} from {case.sender(serial)} never reaches the capture point, though the small"
            f" packets behind it come again {times(first.extra)}. The largest frame that passed has {passed}"
            " bytes.",
            "Raise the MTU of every link before the capture point, or lower the QP's path MTU."
            f" {self._mtu_probe(serial)}",
            status=RETRY_EXCEEDED,
            confidence=LIKELY,
            details={"largest_passed": passed, "failing_size": None},
        )

    def p_key_mismatch(self, serial: int, tally: Tally) -> Finding | None:
        """For a direction that goes unanswered."""
        case = self._case
        key, theirs = int(case.tracks["p_key"][serial]), case.back(serial).p_keys
        if any(keys_match(key, other) for other in theirs) or not (theirs or key & 0x7FFF == 0):
            return None
        other = min(theirs, default=key)
        seen = f", while {case.receiver(serial)} uses 0x{other:04x}" if theirs else ""
        summary = (
            f"{case.sender(serial)} goes unanswered with P_Key 0x{key:04x}{seen}: {p_key_words(key, other)}."
        )
        return finding(
            "pkey-mismatch",
            ERROR,
            case.flow(serial),
            tally,
            summary,
            P_KEY_ADVICE,
            status=RETRY_EXCEEDED,
            confidence=LIKELY,
            details={"p_keys": [key, *sorted(theirs)]},
        )

    def _changed_p_key(self, serial: int, tally: Tally) -> Finding | None:
        case = self._case
        outcomes = (
            (serial, "goes unanswered since"),
            (
                int(case.peers[serial]),
                "its answers are ignored since",
            ),
        )
        for sender, outcome in outcomes:
            changed = combined(case.tallies.of(state.P_KEY_CHANGED).get(sender, {}).values())
            if changed.count > tally.count:
                summary = (
                    f"{case.sender(sender)} changed its P_Key from 0x{changed.first.extra:04x} to"
                    f" 0x{changed.first.key:04x}, and {outcome}."
                )
                break
        else:
            return None
        return finding(
            "pkey-mismatch",
            ERROR,
            case.flow(serial),
            tally,
            summary,
            P_KEY_ADVICE,
            status=RETRY_EXCEEDED,
            confidence=LIKELY,
        )

    @cached_property
    def _speakers(self) -> dict[object, dict[int, int]]:
        """For each address and MAC, the RoCE versions that it sends, each with a direction."""
        case = self._case
        serials = [serial for serial in case.used.tolist() if self._version(serial)] if self._is_mixed else []
        found: dict[object, dict[int, int]] = {}
        for serial in serials:
            for name in self._names(serial, "source"):
                found.setdefault(name, {}).setdefault(self._version(serial), serial)
        return found

    @cached_property
    def _is_mixed(self) -> bool:
        carriers = self._case.directions["carrier"][self._case.used]
        return bool((carriers == n.ROCE_V1).any() and (carriers >= n.ROCE_V2_IPV4).any())

    def _version(self, serial: int) -> int:
        return _VERSIONS.get(int(self._case.directions["carrier"][serial]), 0)

    def _names(self, serial: int, end: str) -> list[object]:
        directions = self._case.directions
        [address] = addresses(directions[serial : serial + 1], end)
        return [address.removeprefix("::ffff:"), *filter(None, [int(directions[f"{end}_mac"][serial])])]

    def _other_version(self, serial: int) -> int:
        """A direction from this one's receiver, if that sends only the other version."""
        for name in self._names(serial, "destination") if self._is_mixed else ():
            if versions := self._speakers.get(name):
                return 0 if self._version(serial) in versions else next(iter(versions.values()))
        return 0

    def _speaking_past_each_other(self) -> Iterator[int]:
        case = self._case
        for serial in case.used.tolist() if self._is_mixed else ():
            other = self._other_version(serial) if self._version(serial) else 0
            if (
                other
                and not case.directions["responses"][serial]
                and set(self._names(other, "destination")) & set(self._names(serial, "source"))
            ):
                yield serial

    def version_mismatch(self, serial: int, tally: Tally) -> Finding | None:
        """For a direction that goes unanswered."""
        case = self._case
        if not self._version(serial) or not (other := self._other_version(serial)):
            return None
        tally.add([int(case.directions["first_frame"][other])], 0)
        return finding(
            "roce-version-mismatch",
            ERROR,
            case.flow(serial),
            tally,
            f"{case.sender(serial)} sends RoCE v{self._version(serial)} and goes unanswered, while"
            f" {case.sender(other)} sends only RoCE v{self._version(other)}.",
            "Each GID index is of one version. Choose the same on both ends (show_gids; NCCL_IB_GID_INDEX,"
            " perftest -x, cma_roce_mode).",
            status=RETRY_EXCEEDED,
            confidence=LIKELY,
        )
