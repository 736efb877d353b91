"""Devices that each break one rule, by the name of the case that must catch them; and odd but lawful ones."""

from ibscope.decode import kinds, packing
from ibscope.traffic.conformance.link import is_nak, is_rnr, syndrome
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.packets import Packet, decode, encode, shape_of
from ibscope.wire import iwarp
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_MASK, psn_distance
from support.simulated_target import Quirk

ACK, NO_CREDITS, SEQUENCE, INVALID, ACCESS, OPERATIONAL = packets.ACKNOWLEDGE, 0x1F, 0x60, 0x61, 0x62, 0x63
WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY = packets.OPERATIONS["write"]
READ, SWAP, ADD = 0x0C, 0x13, 0x14
MS = 10**6


def copy(packet, **changes):
    made = decode(encode(packet))
    for name, value in changes.items():
        setattr(made, name, value)
    return made


def verb(packet):
    return shape_of(packet.opcode).verb


def is_request(packet):
    return packet.qp != 1 and verb(packet) < n.VERB_READ_RESPONSE


def is_ack(packet):
    return packet.opcode == ACK and not is_nak(packet)


def with_syndrome(packet, code):
    return copy(packet, answer=code << 24 | packet.answer & PSN_MASK)


def cm_kind(packet):
    return packet.qp == 1 and kinds.CM_REQ + int.from_bytes(packet.payload[16:18]) - n.CM_REQ


def cm_fields(packet):
    return packing.unpack(cm_kind(packet), packet.payload, n.MAD_HEADER_SIZE)


def with_cm(packet, **changes):
    body = packing.pack(cm_kind(packet), **cm_fields(packet) | changes)
    payload = packet.payload[: n.MAD_HEADER_SIZE] + body + packet.payload[n.MAD_HEADER_SIZE + len(body) :]
    return copy(packet, payload=payload)


class Device(Quirk):
    """Knows what has gone by. `on_in` and `on_out` give a packet, several, or None to change nothing."""

    def __init__(self, on_in=None, on_out=None, **hooks):
        self.on_in, self.on_out, self.came, self.went = on_in, on_out, [], []
        vars(self).update({name: hook.__get__(self) for name, hook in hooks.items()})

    def _through(self, hook, packet, seen):
        given = hook(self, packet) if hook else None
        seen.append(packet)
        return [packet] if given is None else given if isinstance(given, list) else [given]

    def inward(self, packet):
        return self._through(self.on_in, packet, self.came)

    def outward(self, packet):
        return self._through(self.on_out, packet, self.went)

    def is_duplicate(self, packet):
        return is_request(packet) and any(is_request(each) and each.psn == packet.psn for each in self.came)

    def is_repeat(self, packet):
        return is_request(packet) and any(is_request(each) and each.psn == packet.psn for each in self.went)

    @property
    def memory(self):
        return self.rig.session.role.application.memory

    def answer(self, psn, code=NO_CREDITS):
        self.rig.emit(Packet(ACK, psn, qp=self.rig.session.end.settings.peer_qp, answer=code << 24))
        return []

    def resend(self, delay):
        for each in {each.psn: each for each in self.went if is_request(each)}.values():
            self.rig.emit(each, delay)


def inward(test, change):
    return lambda: Device(on_in=lambda d, p: change(d, p) if test(d, p) else None)


def outward(test, change):
    return lambda: Device(on_out=lambda d, p: change(d, p) if test(d, p) else None)


def drop(d, p):
    return []


def asks_for(**changes):
    """It takes other settings than the REQ's."""
    return inward(lambda d, p: cm_kind(p) == kinds.CM_REQ, lambda d, p: with_cm(p, **changes))


def refuses_empty(op):
    return inward(
        lambda d, p: p.qp != 1 and verb(p) == op and not (p.length or p.payload),
        lambda d, p: d.answer(p.psn, ACCESS),
    )


def ignores_key(op):
    def mend(d, p):
        fitting = [key for key, region in d.memory.regions.items() if region.holds(p.address, 8)]
        return copy(p, key=fitting[0])

    return inward(
        lambda d, p: (
            verb(p) == op and p.key and p.key not in d.memory.regions and (p.length or p.opcode == ADD)
        ),
        mend,
    )


def checks_only_start(op):
    def mend(d, p):
        region = d.memory.regions[p.key]
        return copy(p, address=min(p.address, region.address + region.length - p.length))

    return inward(lambda d, p: verb(p) == op and p.key in d.memory.regions, mend)


def repairs(change=None):
    """Without a change, the ICRC."""

    def frame_in(d, frame):
        route, changed = d.rig.routes[0], bytearray(frame)
        if change:
            change(changed, route.bth)
        route.reseal(changed, keeps_icrc=bool(change) and changed == frame)
        return bytes(changed)

    return lambda: Device(frame_in=frame_in)


def _nak_each_early(d, p):
    psns = [each.psn for each in d.came if is_request(each)]
    if is_request(p) and len(psns) > 1 and psns[0] + 1 not in (*psns, p.psn):
        return d.answer(psns[0] + 1, SEQUENCE)
    return None


def _execute_write(d, p):
    d.memory.regions[p.key].store(p.address, p.payload)


def _execute_atomic(d, p):
    d.memory.atomic(p.key, p.address, p.operand, None)


def _read_from_start(d, p):
    return copy(p, address=next(each.address for each in d.came if each.opcode == READ))


def _write_anywhere(d, p):
    region = d.memory.regions[p.key]
    d.memory.regions[p.key] = region._replace(rights=region.rights | {"write"})


def _revive(d, p):
    d.rig.session.end.responder.failure = None


def _cnp_always(d, p):
    d.rig.emit(Packet(packets.ROCE_CNP, 0, qp=d.rig.session.end.settings.peer_qp))


def _hurry(d, p):
    """Its first repeat is on time."""
    if sum(is_request(each) and each.psn == p.psn for each in d.went) == 1:
        d.resend(1 * MS)
        d.resend(2 * MS)


def _last_sent(d):
    return [each for each in d.went if is_request(each)][-1].psn


def _reissue_from_old_address(d, p):
    return copy(p, address=next(each.address for each in d.went if each.opcode == READ))


def _has_nak(d):
    return any(each.opcode == ACK and syndrome(each) == SEQUENCE for each in d.went)


def _has_cm(seen, kind):
    return any(cm_kind(each) == kind for each in seen)


# iWARP: each piece of the stream is a start-up frame or a whole FPDU.


def sealed(fpdu):
    return fpdu[:-4] + iwarp.mpa_crc(fpdu[:-4])


def startup(hook, at, change):
    def patch(d, data):
        return data[:at] + bytes([change(data[at])]) + data[at + 1 :] if data.startswith(b"MPA") else data

    return lambda: Device(**{hook: patch})


def fpdus(hook, change):
    return lambda: Device(**{hook: lambda d, data: data if data.startswith(b"MPA") else change(data)})


def misreports(cause, instead=0x2003):
    def change(fpdu):
        is_it = fpdu[3] & 15 == n.RDMAP_TERMINATE and int.from_bytes(fpdu[20:22]) == cause
        return sealed(fpdu[:20] + instead.to_bytes(2) + fpdu[22:]) if is_it else fpdu

    return fpdus("bytes_out", change)


def _put(frame, at, value):
    frame[at] = value


BROKEN = {
    "connect": outward(lambda d, p: p.opcode == ACK, drop),
    "ack-covers-burst": outward(
        lambda d, p: is_ack(p) and any(each.opcode == WRITE_ONLY and not each.asks_ack for each in d.came),
        lambda d, p: copy(p, psn=p.psn - 1),
    ),
    "msn-counts-messages": outward(
        lambda d, p: is_ack(p), lambda d, p: copy(p, answer=NO_CREDITS << 24 | p.psn)
    ),
    "write-segments": inward(
        lambda d, p: p.opcode == WRITE_MIDDLE, lambda d, p: copy(p, payload=p.payload[::-1])
    ),
    "read-segments": outward(lambda d, p: p.opcode == 0x0E, lambda d, p: copy(p, opcode=0x0D)),
    "zero-length-write": refuses_empty(n.VERB_WRITE),
    "zero-length-read": refuses_empty(n.VERB_READ),
    "zero-length-send": refuses_empty(n.VERB_SEND),
    "request-pads": inward(
        lambda d, p: p.opcode == WRITE_ONLY and p.length == 7,
        lambda d, p: copy(p, length=8, payload=p.payload + b"\0"),
    ),
    "response-pads": outward(
        lambda d, p: p.opcode == 0x10 and len(p.payload) == 6,
        lambda d, p: copy(p, payload=p.payload + bytes(2)),
    ),
    "fetch-add": inward(lambda d, p: p.opcode == ADD, lambda d, p: copy(p, operand=p.operand & 0xFFFFFFFF)),
    "compare-swap": inward(
        lambda d, p: p.opcode == SWAP, lambda d, p: copy(p, compare=p.compare & 0xFFFFFFFF)
    ),
    "rnr-nak": outward(lambda d, p: is_rnr(p), lambda d, p: copy(p, psn=p.psn - 1)),
    "gap-nak": outward(lambda d, p: syndrome(p) == SEQUENCE, lambda d, p: copy(p, psn=p.psn - 1)),
    "gap-one-nak": lambda: Device(on_in=_nak_each_early),
    "gap-filled": inward(lambda d, p: is_request(p) and _has_nak(d), drop),
    "gap-again": outward(lambda d, p: syndrome(p) == SEQUENCE and _has_nak(d), drop),
    "duplicate-acked": inward(Device.is_duplicate, drop),
    "duplicate-write": inward(lambda d, p: d.is_duplicate(p) and p.opcode == WRITE_ONLY, _execute_write),
    "duplicate-atomic": inward(lambda d, p: d.is_duplicate(p) and p.opcode == ADD, _execute_atomic),
    "duplicate-read": inward(
        lambda d, p: d.is_duplicate(p) and p.opcode == READ, lambda d, p: d.answer(p.psn)
    ),
    "read-resumed": inward(
        lambda d, p: p.opcode == READ and any(each.psn == p.psn and each.opcode == 0x0E for each in d.went),
        _read_from_start,
    ),
    "psn-wrap": inward(lambda d, p: is_request(p) and p.psn == 0, drop),
    "psn-wrap-duplicate": inward(
        lambda d, p: d.is_duplicate(p) and p.psn > d.came[-1].psn + 1000,
        lambda d, p: d.answer(d.came[-1].psn + 1, SEQUENCE),
    ),
    "bad-icrc": repairs(),
    "bad-pkey": repairs(lambda frame, bth: _put(frame, bth + 2, 0xFF)),
    "bad-version": repairs(lambda frame, bth: _put(frame, bth + 1, frame[bth + 1] & 0xF0)),
    "bad-transport": inward(lambda d, p: p.opcode >> 5 == 1, lambda d, p: copy(p, opcode=p.opcode & 31)),
    "ce-cnp": outward(lambda d, p: p.opcode == packets.ROCE_CNP, lambda d, p: copy(p, qp=p.qp + 1)),
    "ect-no-cnp": inward(lambda d, p: is_request(p), _cnp_always),
    "requester-segments": outward(lambda d, p: p.opcode == 1, lambda d, p: copy(p, payload=p.payload[:-4])),
    "requester-wrap": outward(lambda d, p: is_request(p) and p.psn < 9, lambda d, p: copy(p, psn=p.psn + 1)),
    "ack-honoured": inward(lambda d, p: is_ack(p), lambda d, p: copy(p, psn=p.psn - 1)),
    "nak-resend": inward(lambda d, p: p.opcode == ACK and syndrome(p) == SEQUENCE, drop),
    "read-reissued": outward(
        lambda d, p: p.opcode == READ and READ in [each.opcode for each in d.went], _reissue_from_old_address
    ),
    "rnr-wait": inward(lambda d, p: is_rnr(p), lambda d, p: with_syndrome(p, n.SYNDROME_RNR + 1)),
    "rnr-retry-count": asks_for(rnr_retry_count=4),
    "timeout-resend": asks_for(prim_ack_timeout=13),
    "timeout-backoff": outward(lambda d, p: p.opcode == 2, _hurry),
    "retry-count": asks_for(retry_count=4),
    "ghost-ack": inward(
        lambda d, p: is_ack(p) and psn_distance(p.psn, _last_sent(d)) > 0,
        lambda d, p: copy(p, psn=_last_sent(d)),
    ),
    "fatal-nak-honoured": inward(lambda d, p: syndrome(p) == ACCESS, lambda d, p: with_syndrome(p, SEQUENCE)),
    "cm-no-listener": outward(lambda d, p: cm_kind(p) == kinds.CM_REJ, lambda d, p: with_cm(p, reason=28)),
    "cm-repeated-req": outward(
        lambda d, p: cm_kind(p) == kinds.CM_REP and _has_cm(d.went, kinds.CM_REP),
        lambda d, p: with_cm(p, local_id=7, qpn=7),
    ),
    "cm-repeated-rep": outward(
        lambda d, p: cm_kind(p) == kinds.CM_REP and _has_cm(d.went, kinds.CM_REP), drop
    ),
    "cm-lost-rtu": inward(lambda d, p: is_request(p) and not _has_cm(d.came, kinds.CM_RTU), drop),
    "cm-disconnect": outward(lambda d, p: cm_kind(p) == kinds.CM_DREP, lambda d, p: with_cm(p, local_id=0)),
    "cm-repeated-dreq": inward(
        lambda d, p: cm_kind(p) == kinds.CM_DREQ and _has_cm(d.came, kinds.CM_DREQ), drop
    ),
    "bad-key-write": ignores_key(n.VERB_WRITE),
    "bad-key-read": ignores_key(n.VERB_READ),
    "bad-key-atomic": ignores_key(n.VERB_ATOMIC),
    "bad-range-write": checks_only_start(n.VERB_WRITE),
    "bad-range-read": checks_only_start(n.VERB_READ),
    "bad-rights": inward(lambda d, p: p.opcode == WRITE_ONLY and p.key in d.memory.regions, _write_anywhere),
    "bad-length": inward(
        lambda d, p: p.opcode == WRITE_ONLY and p.length != len(p.payload),
        lambda d, p: d.answer(p.psn, OPERATIONAL),
    ),
    "bad-first-size": inward(
        lambda d, p: p.opcode == WRITE_FIRST, lambda d, p: copy(p, payload=p.payload.ljust(1024, b"\0"))
    ),
    "bad-order-no-first": inward(
        lambda d, p: p.opcode == WRITE_MIDDLE and d.came[-1].opcode == WRITE_ONLY,
        lambda d, p: d.answer(p.psn),
    ),
    "bad-order-no-last": inward(
        lambda d, p: p.opcode == WRITE_ONLY and d.came[-1].opcode == WRITE_FIRST, lambda d, p: d.answer(p.psn)
    ),
    "bad-opcode": inward(lambda d, p: p.opcode == 0x1F, lambda d, p: copy(p, opcode=4)),
    "bad-alignment": inward(lambda d, p: p.opcode == ADD, lambda d, p: copy(p, address=p.address & ~7)),
    "refusal-is-final": inward(lambda d, p: is_request(p), _revive),
    "mpa-revision-1": startup("bytes_out", 17, lambda revision: 2),
    "mpa-revision-2": startup("bytes_in", 21, lambda ird: 16),
    "mpa-bad-key": startup("bytes_in", 9, lambda letter: ord("q")),
    "mpa-crc": fpdus("bytes_out", lambda fpdu: fpdu[:-4] + fpdu[-4:][::-1]),
    "mpa-markers": startup("bytes_in", 16, lambda flags: flags & 0x7F),
    "mpa-split-fpdu": fpdus(
        "bytes_in", lambda data: data * (len(data) == iwarp.fpdu_size(int.from_bytes(data[:2])))
    ),
    "mpa-bad-crc": fpdus("bytes_in", sealed),
    "terminate-write-stag": misreports(0x1100),
    "terminate-read-stag": misreports(0x0100),
    "terminate-bounds": misreports(0x1101),
    "terminate-queue": misreports(0x1201),
    "terminate-msn": misreports(0x1203),
    "terminate-opcode": misreports(0x0206),
}


class KeepsEarlyRequests(Device):
    """A selective-repeat responder: it reports a gap, and executes what came early once that is filled."""

    def inward(self, packet):
        if not is_request(packet):
            self.early, self.due = {}, None
            return [packet]
        if self.due is not None and psn_distance(packet.psn, self.due) > 0:
            self.early[packet.psn] = packet
            return [packet]
        passed = [packet]
        while (following := self.early.pop(passed[-1].psn + 1 & PSN_MASK, None)) is not None:
            passed.append(following)
        if self.due in (None, packet.psn):
            count = packets.packet_count(packet.length, 1024) if packet.opcode == READ else len(passed)
            self.due = packet.psn + count & PSN_MASK
        return passed


class CoalescesAcks(Device):
    """Of the ACKs of 100 µs, it sends only the last."""

    waiting = None

    def outward(self, packet):
        if is_ack(packet):
            self.waiting = packet
            self.rig.later(100_000, lambda: self.waiting is packet and self.rig.emit(packet))
            return []
        self.waiting = None if packet.opcode == ACK else self.waiting
        return [packet]


def _repeats_selectively(d, p):
    last = [each for each in d.came if each.opcode == ACK][-1:]
    if d.is_repeat(p) and last and syndrome(last[0]) == SEQUENCE and p.psn != last[0].psn:
        return []
    return None


class BacksOff(Device):
    """Each timeout is twice the last."""

    def outward(self, packet):
        copies = sum(is_request(each) and each.psn == packet.psn for each in self.went)
        self.went.append(packet)
        was_told = self.came and is_nak(self.came[-1]) and self.came[-1].opcode == ACK
        if is_request(packet) and copies and not was_told:
            if copies <= 3:
                self.rig.emit(packet, (2**copies - 1 - copies) * (4096 << 14))
            return []
        return [packet]


def _credit_update(d, p):
    older = [each for each in d.went if is_ack(each) and each.qp == p.qp][-1:]
    return [*older, p]


def _like_linux(d, p):
    """No CNP, no First in a resumed READ, and no NAK of a reserved opcode."""
    if p.opcode == packets.ROCE_CNP or d.came[-1].opcode == 0x1F:
        return []
    is_resumed = p.opcode == 0x0D and any(each.psn == p.psn and each.opcode == 0x0E for each in d.went)
    return copy(p, opcode=0x0E) if is_resumed else None


LAWFUL = {
    "keeps early requests": KeepsEarlyRequests,
    "coalesces ACKs": CoalescesAcks,
    "acknowledges unasked": inward(lambda d, p: is_request(p), lambda d, p: copy(p, asks_ack=True)),
    "updates credits": outward(lambda d, p: is_ack(p), _credit_update),
    "repeats selectively": lambda: Device(on_out=_repeats_selectively),
    "goes back to the start": inward(
        lambda d, p: p.opcode == ACK and syndrome(p) == SEQUENCE, lambda d, p: copy(p, psn=p.psn - 1)
    ),
    "backs off": BacksOff,
    "has a long least timeout": inward(
        lambda d, p: cm_kind(p) == kinds.CM_REQ,
        lambda d, p: with_cm(p, prim_ack_timeout=max(cm_fields(p)["prim_ack_timeout"], 17)),
    ),
    "is like Linux": lambda: Device(on_out=_like_linux),
}
