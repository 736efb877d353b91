"""Packets in a host's name: CNPs, and NAKs that stand in for the responder's."""

from collections.abc import Sequence
from typing import NamedTuple

from ibscope.native import be16
from ibscope.traffic.endpoints import Outgoing, packets
from ibscope.traffic.endpoints.packets import Packet, shape_of
from ibscope.traffic.endpoints.queue_pair import cnp_frame, cnp_route
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.impair.faults import NAK_CODES
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.inet import ETHERNET_SIZE, VLAN_SIZE, Layout, Path
from ibscope.wire.psn import PSN_MASK, psn_distance

_RELIABLE = (packets.BASES["rc"], packets.BASES["xrc"])


class Forger:
    """Builds CNPs and NAKs to a frame's sender, with that frame's VLAN tags and traffic class."""

    def __init__(self, frame: bytes, layout: Layout, qp: int) -> None:
        ip = layout.ip
        tos = frame[ip + offsets.IPV4_TOS] if len(layout.source) == 4 else be16(frame, ip) >> 4 & 0xFF
        tag = int.from_bytes(frame[ip - 4 : ip - 2])
        path = Path(
            *(layout.carrier, layout.destination, layout.source, frame[:6], frame[6:12]),
            vlan=tag & 0xFFF if ip > ETHERNET_SIZE else None,
            priority=tag >> 13,
            tos=tos - (tos & 3 == n.ECN_CE),
            port=int.from_bytes(frame[layout.transport : layout.transport + 2]),
        )
        self._route, self._cnps = Route(path), cnp_route(Route(path))
        self._outer = frame[12 : ip - VLAN_SIZE] if ip > ETHERNET_SIZE else b""  # to the inner tag's type
        self._qp, self._base = qp, frame[layout.bth] & 0xE0
        self._p_key = be16(frame, layout.bth + offsets.BTH_P_KEY) | 0x8000

    def cnp(self) -> bytes:
        return self._tagged(cnp_frame(self._cnps, self._qp, self._p_key))

    def nak(self, psn: int, answer: int) -> bytes:
        opcode = self._base + packets.ACKNOWLEDGE
        return self._tagged(
            self._route.wrap(Packet(opcode, psn, qp=self._qp, p_key=self._p_key, answer=answer))
        )

    def _tagged(self, frame: bytes) -> bytes:
        return frame[:12] + self._outer + frame[14:] if self._outer else frame


class _Refused(NamedTuple):
    psn: int
    trigger: Trigger


def _is_after(psn: int, other: int | None) -> bool:
    return other is None or psn_distance(psn, other) > 0


class Refuser:
    """Keeps a request, and those behind it, from the responder, until the requester comes back to it.

    A NAK acknowledges all before it, so ours waits until the responder has answered whatever it owes
    and whatever may not have reached it.
    """

    def __init__(self, triggers: Sequence[Trigger]) -> None:
        self._triggers = triggers
        self._refused: _Refused | None = None
        self._is_unsent = False
        self._withheld: int | None = None  # A refused PSN, which the link's faults have yet to see.
        self._highest: int | None = None  # The highest PSN that was passed on.
        self._last: int | None = None
        self._owed: int | None = None
        self._answered: int | None = None
        self._messages = 0

    def swallows(self, psn: int) -> bool:
        if self._refused and not _is_after(psn, self._refused.psn):
            self._refused = None
        return self._refused is not None

    def admitted(self, out: Outgoing, bth: int, can_answer: bool, now: int) -> Outgoing | None:
        psn, opcode = out.sequence, out.frame[bth]
        shape = shape_of(opcode)
        if self._last is not None and _is_after(psn, self._last + 1):
            self.owe(psn - 1)
        takes_buffer = shape.begins_message if shape.verb == n.VERB_SEND else shape.immdt
        for trigger in [each for each in self._triggers if each.fires(out, now)]:
            is_possible = can_answer and opcode & 0xE0 in _RELIABLE and _is_after(psn, self._highest)
            if is_possible and (takes_buffer or trigger.fault.kind != "rnr"):
                self._refused, self._is_unsent, self._withheld = _Refused(psn, trigger), True, psn
                return None
        self._last = psn
        if _is_after(psn, self._highest):
            self._highest = psn
        if out.frame[bth + offsets.BTH_ACKREQ] & 0x80 or not shape.carries_payload:
            self.owe(psn)
        if psn == self._withheld:
            self._withheld = None
            return out._replace(is_repeat=False)
        return out

    def owe(self, psn: int) -> None:
        if _is_after(psn, self._owed):
            self._owed = psn

    def hear(self, frame: bytes, bth: int, psn: int) -> None:
        """Note how far the real responder has answered, from one of its responses."""
        shape = shape_of(frame[bth])
        if shape.aeth and (shape.ends_message or shape.verb == n.VERB_ACKNOWLEDGE):
            answer = int.from_bytes(frame[bth + shape.aeth : bth + shape.aeth + 4])
            psn -= answer >> 24 & 0x7F >= n.SYNDROME_RNR
            if _is_after(psn, self._answered):
                self._answered, self._messages = psn, answer & PSN_MASK

    def take_nak(self) -> tuple[int, int] | None:
        """Return the PSN and AETH of the pending NAK once it is due, and None until then."""
        if not (self._refused and self._is_unsent):
            return None
        if self._owed is not None and _is_after(self._owed, self._answered):
            return None
        self._is_unsent, (psn, trigger) = False, self._refused
        trigger.count_hit()
        if trigger.fault.kind == "rnr":
            syndrome = n.SYNDROME_RNR + values.bits(5)(trigger.fault.value)
        else:
            syndrome = n.SYNDROME_SEQUENCE + NAK_CODES.index(values.choice(*NAK_CODES)(trigger.fault.value))
        return psn, syndrome << 24 | self._messages
