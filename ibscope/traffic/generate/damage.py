"""The faults that change a frame's bytes."""

from collections.abc import Sequence

from ibscope.decode import kinds
from ibscope.traffic.endpoints import DATA, SETUP, Outgoing, mpa, packets
from ibscope.traffic.endpoints.rdmap import Segment
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.tcp import Tcp
from ibscope.traffic.scenario.overrides import Override, parse_override
from ibscope.traffic.scenario.schema import Fault, Flow
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import inet, iwarp, offsets
from ibscope.wire import numbers as n


def override_of(fault: Fault, flow: Flow) -> Override | None:
    if fault.kind == "wrong-pkey":
        return parse_override("bth.p_key", fault.value or str(0x8001 + (flow.pkey & 0x7FFF == 1)))
    if fault.kind == "wrong-qkey":
        return parse_override("deth.q_key", fault.value or str(flow.qkey ^ 0xBAD))
    return parse_override(fault.field, fault.value) if fault.field and fault.value is not None else None


def is_above_tcp(fault: Fault, flow: Flow) -> bool:
    override = override_of(fault, flow)
    return flow.carrier == "iwarp" and (fault.kind == "bad-icrc" or bool(override and override.is_above_tcp))


class FrameDamage:
    """Changes one sender's frames, and has that sender repair their checksums."""

    def __init__(self, flow: Flow, link: int, sender: Route | Tcp | None) -> None:
        self._flow = flow
        self._link = link
        self._sender = sender

    def changed(self, fault: Fault, original: bytes) -> bytes:
        frame, sender = bytearray(original), self._sender
        trailer = sender.trailer if isinstance(sender, Route) else 0
        if override := override_of(fault, self._flow):
            override.apply_to_frame(frame, self._link, sender.reseal if sender else lambda _: None)
            keeps_icrc = override.field.places[0].kind == kinds.ICRC
            if keeps_icrc and isinstance(sender, Route):
                sender.reseal(frame, keeps_icrc=True)
        elif fault.kind == "ce" and sender:
            if isinstance(sender, Route) and sender.is_native:
                frame[sender.bth + offsets.BTH_FECN] |= packets.FECN
            else:
                inet.mark_congestion(frame, inet.after_ethernet(frame))
            sender.reseal(frame)
        elif fault.kind == "bad-vcrc":
            frame[-1] ^= 0xFF
        else:
            # The damage is inside a switch, so the link's own CRC is good.
            frame[-trailer if fault.kind == "bad-icrc" else -trailer - 1] ^= 0x10
            if isinstance(sender, Route):
                sender.reseal(frame, keeps_icrc=True)
        return bytes(frame)


class StreamDamage:
    """Changes one iWARP sender's bytes above TCP. A fault's `packet` counts FPDUs or the MPA frame."""

    def __init__(self, flow: Flow, triggers: Sequence[tuple[int, Trigger]]) -> None:
        self._flow = flow
        self._triggers = triggers

    def _firing(self, out: Outgoing, now: int) -> list[Trigger]:
        return [each for purpose, each in self._triggers if purpose == out.purpose and each.fires(out, now)]

    def _override(self, triggers: list[Trigger], data: bytes, spans: list[tuple[int, int]]) -> bytes:
        changed = bytearray(data)
        for trigger in triggers:
            if (override := override_of(trigger.fault, self._flow)) and override.apply(changed, spans):
                trigger.count_hit()
        return bytes(changed)

    def startup(self, frame: bytes, now: int) -> bytes:
        kind = kinds.MPA_REQUEST if frame.startswith(iwarp.REQUEST_KEY) else kinds.MPA_REPLY
        spans = [(kind, 0), (kinds.MPA_ENHANCED, n.MPA_STARTUP_SIZE)]
        return self._override(self._firing(Outgoing(frame, SETUP), now), frame, spans)

    def fpdu(self, segment: Segment, framing: mpa.Framing, now: int) -> bytes:
        ulpdu = segment.ulpdu
        if not (triggers := self._firing(Outgoing(ulpdu, DATA, message=segment.message), now)):
            return framing.frame(ulpdu)
        spans = [(kinds.DDP_TAGGED if ulpdu[0] & n.DDP_TAGGED else kinds.DDP_UNTAGGED, 0)]
        if header := iwarp.MESSAGES[ulpdu[1] & 15].header:
            spans.append((getattr(kinds, header), n.DDP_UNTAGGED_SIZE))
        fpdu = framing.frame(self._override(triggers, ulpdu, spans))
        has_marker_first = framing.peer is not None and framing.peer.markers and fpdu.startswith(bytes(4))
        fpdu = self._override(
            triggers, fpdu, [(kinds.FPDU, 4 * has_marker_first), (kinds.MPA_CRC, len(fpdu) - 4)]
        )
        for trigger in triggers:
            if trigger.fault.kind == "bad-icrc":
                trigger.count_hit()
                fpdu = fpdu[:-1] + bytes([fpdu[-1] ^ 0x10])
        return fpdu
