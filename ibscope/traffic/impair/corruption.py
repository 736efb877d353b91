"""The faults that change bytes, on frames whose sender is another host."""

from functools import partial

from ibscope.capture import constants as record
from ibscope.decode import kinds
from ibscope.traffic.endpoints import packets
from ibscope.traffic.generate.damage import FrameDamage, override_of
from ibscope.traffic.scenario.overrides import parse_override
from ibscope.traffic.scenario.schema import Fault, Flow
from ibscope.wire import inet
from ibscope.wire import numbers as n
from ibscope.wire.checksums import icrc
from ibscope.wire.inet import Layout, layout_of, repair_ip, repair_transport, tcp_data

_FLIPPED = 0x10
_WRONG_KEY = "0xbad0bad"


class Spoiler(FrameDamage):
    """Applies a fault to a frame's bytes. A frame that lacks what the fault changes stays as it is."""

    def __init__(self) -> None:
        super().__init__(Flow(), record.LINK_ETHERNET, None)

    def changed(self, fault: Fault, original: bytes) -> bytes:
        frame, layout = bytearray(original), layout_of(original)
        override = override_of(fault, self._flow)
        if fault.kind == "wrong-rkey":
            override = parse_override("reth.r_key", fault.value or _WRONG_KEY)
        if override:
            keeps_icrc = override.field.places[0].kind == kinds.ICRC
            override.apply_to_frame(frame, self._link, partial(_reseal, layout, keeps_icrc))
        elif fault.kind == "ce":
            if layout.ip and inet.mark_congestion(frame, layout.ip):
                repair_ip(frame, layout)  # No other checksum covers the change.
        elif fault.kind == "no-credits":
            aeth = layout.bth + packets.shape_of(frame[layout.bth]).aeth
            if layout.bth and layout.bth < aeth < layout.end and frame[aeth] < n.SYNDROME_RNR:
                frame[aeth] = 0
                _reseal(layout, False, frame)
        elif layout.bth:
            frame[layout.end - n.ICRC_SIZE - (fault.kind == "corrupt")] ^= _FLIPPED
            _reseal(layout, True, frame)
        elif fault.kind == "corrupt":
            frame[(layout.end or len(frame)) - 1] ^= _FLIPPED
        elif layout.protocol == n.IP_TCP and tcp_data(original, layout) < layout.end:
            frame[layout.end - 1] ^= _FLIPPED  # TCP's checksum will pass, so that MPA's CRC fails.
            _reseal(layout, True, frame)
        return bytes(frame)


def _reseal(layout: Layout, keeps_icrc: bool, frame: bytearray) -> None:
    repair_ip(frame, layout)
    if layout.bth and not keeps_icrc:
        end = layout.end - n.ICRC_SIZE
        frame[end : layout.end] = icrc(frame, layout.carrier, layout.ip, layout.bth, end).to_bytes(
            4, "little"
        )
    repair_transport(frame, layout)
