"""Says why a peer's packets were thrown away, so that they are not taken for silence."""

from collections import Counter

from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import Settings
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.checksums import icrc
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.partitions import keys_match
from ibscope.wire.psn import psn_distance

_NEAR = 4096  # A packet for another QP is ours only if its PSN is this near to our first.
_MOST_REASONS = 16


class Discards:
    """Counts discarded packets by their flaw. `replies` counts those that were ACKs, NAKs or responses."""

    def __init__(self) -> None:
        self.replies = 0
        self._counts: Counter[tuple[bool, str]] = Counter()

    def add(self, frame: bytes, route: Route, settings: Settings) -> None:
        """Count a frame that was not taken, unless it belongs to another connection."""
        start = inet.after_ethernet(frame)
        bth = start + route.bth - route.start
        if len(frame) < bth + n.BTH_SIZE:
            return
        is_reply = packets.shape_of(frame[bth]).verb in (n.VERB_READ_RESPONSE, n.VERB_ACKNOWLEDGE)
        qp, psn = (int.from_bytes(frame[bth + at :][:3]) for at in (offsets.BTH_DESTQP, offsets.BTH_PSN))
        if qp in (settings.qp, n.GENERAL_SERVICES_QP):
            flaw = _flaw(frame, route.path.carrier, start, bth, settings)
        elif 0 <= psn_distance(psn, settings.psn if is_reply else settings.expected_psn) < _NEAR:
            flaw = f"destination QP is {qp}, and ours is {settings.qp}"
        else:
            return
        if flaw:
            self.replies += is_reply
            if len(self._counts) < _MOST_REASONS or (is_reply, flaw) in self._counts:
                self._counts[is_reply, flaw] += 1

    def __str__(self) -> str:
        """Such as "20 replies were discarded: their ICRC is zero", or nothing if none were."""
        return "; ".join(
            f"{count:,} {'replies' if is_reply else 'packets'} were discarded: their {flaw}"
            if count > 1
            else f"1 {'reply' if is_reply else 'packet'} was discarded: its {flaw}"
            for (is_reply, flaw), count in self._counts.most_common(2)
        )


def _flaw(frame: bytes, carrier: int, start: int, bth: int, settings: Settings) -> str | None:
    """Return what is wrong with a frame for our QP, as words that follow "its"."""
    if carrier == n.ROCE_V2_IPV4:
        end = start + int.from_bytes(frame[start + offsets.IPV4_LEN :][:2])
        inet.repair_ipv4(repaired := bytearray(frame), start)
        if repaired != frame:
            return "IPv4 header checksum is wrong"
    else:
        end = start + n.GRH_SIZE + int.from_bytes(frame[start + offsets.GRH_PAYLEN :][:2])
    if (
        carrier != n.ROCE_V1
        and int.from_bytes(frame[bth - inet.UDP_SIZE + offsets.UDP_DPORT :][:2]) != n.PORT_ROCE
    ):
        return None
    if not bth + n.BTH_SIZE + n.ICRC_SIZE <= end <= len(frame):
        return "IP length does not fit the frame"
    covered = end - n.ICRC_SIZE
    if (found := int.from_bytes(frame[covered:end], "little")) != icrc(frame, carrier, start, bth, covered):
        return "ICRC is wrong" if found else "ICRC is zero"
    if version := frame[bth + offsets.BTH_PADCNT] & 15:
        return f"transport version is {version}"
    if not (packet := packets.within(frame, bth, covered)):
        known = OPCODES.get(frame[bth])
        return f"length is too short for {known.name if known else 'the pad count'}"
    if not keys_match(packet.p_key, settings.p_key):
        return f"P_Key is 0x{packet.p_key:04x}, and ours is 0x{settings.p_key:04x}"
    return None
