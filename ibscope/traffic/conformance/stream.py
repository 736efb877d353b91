"""An iWARP connection to the target, on which a case makes every segment itself."""

from typing import Any, NamedTuple

from ibscope import units
from ibscope.decode import kinds, packing
from ibscope.traffic.conformance.medium import Line, Medium
from ibscope.traffic.conformance.verdicts import Unsupported, require
from ibscope.traffic.endpoints import mpa
from ibscope.traffic.peer.roles import Buffer
from ibscope.wire import iwarp, names
from ibscope.wire import numbers as n

_SINK = {"sink_stag": 0x5678, "sink_offset": 0x1000}
_OPENING_SIZE = 1 << 17
_UNSPECIFIED = (0x01FF, 0x02FF)


class Segment(NamedTuple):
    header: dict[str, Any]  # DDP's and RDMAP's fields, named as in the layer
    body: bytes


def cause_name(cause: int) -> str:
    return names.TERMINATE_CAUSES.get(cause, f"cause 0x{cause:04x}")


class Stream:
    def __init__(self, medium: Medium, line: Line, options: mpa.Options, patience_ns: int) -> None:
        self.medium, self.line, self.options, self.patience_ns = medium, line, options, patience_ns
        self.framing = mpa.Framing(options)
        self.buffers: dict[str, Buffer] = {}
        self.opening = b""  # the start of what the target said
        self.is_closed = False
        self._msns = [1] * 4

    def _hear(self, until: int) -> bool:
        """Read more of the stream. Return False if it has ended or the time is up."""
        is_late = self.medium.now() >= until + self.patience_ns  # A target may never fall silent.
        data = None if self.is_closed or is_late else self.line.receive(until)
        self.is_closed |= data == b""
        if data:
            self.opening = (self.opening + data)[:_OPENING_SIZE]
            self.framing.feed(data)
        return bool(data)

    def start(self, frame: bytes | None = None) -> mpa.Options | None:
        """Sends the MPA request, or `frame` in its place. Gives the reply, if one comes."""
        self.line.send(frame or mpa.startup_frame(self.options, False))
        until = self.medium.now() + self.patience_ns
        while self.framing.peer is None and self._hear(until):
            pass
        return self.framing.peer if self.opening.startswith(iwarp.REPLY_KEY) else None

    def first_bytes(self, count: int) -> bytes:
        """Return the first bytes that the target sent after its MPA reply."""
        start = n.MPA_STARTUP_SIZE + packing.unpack(kinds.MPA_REQUEST, self.opening)["private_length"]
        until = self.medium.now() + self.patience_ns
        while len(self.opening) < start + count and self._hear(until):
            pass
        return self.opening[start : start + count]

    def pause(self, duration_ns: int) -> None:
        self._hear(self.medium.now() + duration_ns)

    def untagged(self, opcode: int, body: bytes, /, **changes: int) -> bytes:
        """Return the ULPDU of a whole untagged message, with its queue's next MSN."""
        known = iwarp.MESSAGES.get(opcode)
        queue = (known and known.queue) or 0
        fields = {"last": 1, "version": 1, "rdmap_version": 1, "opcode": opcode, "queue": queue}
        fields["msn"], self._msns[queue] = self._msns[queue], self._msns[queue] + 1
        return packing.pack(kinds.DDP_UNTAGGED, **fields | changes) + body

    def write(self, at: Buffer, data: bytes) -> bytes:
        control = {"tagged": 1, "last": 1, "version": 1, "rdmap_version": 1, "opcode": n.RDMAP_WRITE}
        return packing.pack(kinds.DDP_TAGGED, **control, stag=at.key, offset=at.address) + data

    def read_request(self, at: Buffer, size: int) -> bytes:
        source = {"source_stag": at.key, "source_offset": at.address, "size": size}
        return self.untagged(n.RDMAP_READ_REQUEST, packing.pack(kinds.READ_REQUEST, **_SINK, **source))

    def send(self, ulpdu: bytes) -> None:
        self.line.send(self.framing.frame(ulpdu))

    def segment(self) -> Segment | None:
        """Return the target's next segment, or None if it closes or stays silent."""
        until = self.medium.now() + self.patience_ns
        try:
            while (ulpdu := self.framing.next_ulpdu()) is None:
                if not self._hear(until):
                    return None
        except mpa.BadCrc:
            raise AssertionError("the target sent an FPDU with a bad CRC") from None
        kind = kinds.DDP_TAGGED if ulpdu and ulpdu[0] & n.DDP_TAGGED else kinds.DDP_UNTAGGED
        return Segment(packing.unpack(kind, ulpdu), ulpdu[packing.size(kind) :])

    def answer(self, what: str) -> Segment:
        """Return the next segment, and fail the case if none comes or it is a Terminate."""
        if (segment := self.segment()) is None:
            silence = f"no answer to {what} in {units.duration(self.patience_ns)}"
            raise AssertionError(f"the target closed the connection on {what}" if self.is_closed else silence)
        cause = cause_name(int.from_bytes(segment.body[:2]))
        require(segment.header["opcode"] != n.RDMAP_TERMINATE, f"{what} got a Terminate: {cause}")
        return segment

    def terminated(self, what: str, *causes: int) -> str:
        """Return the cause of the next segment, which must be a Terminate with one of these causes."""
        if (segment := self.segment()) is None:
            require(self.is_closed, f"{what} got no Terminate, and the connection stayed open")
            raise Unsupported(f"the target closed the connection on {what}, but no Terminate arrived")
        require(segment.header["opcode"] == n.RDMAP_TERMINATE, f"{what} was answered as if it were valid")
        cause = int.from_bytes(segment.body[:2])
        swapped = cause >> 4 & 0x0F00 | cause << 4 & 0xF000 | cause & 0xFF
        require(
            cause in causes or swapped not in causes,
            f'{what} got "{cause_name(swapped)}" with layer and type swapped, as Linux siw sends them',
        )
        require(
            cause in (*causes, *_UNSPECIFIED),
            f'{what} got "{cause_name(cause)}", not "{cause_name(causes[0])}"',
        )
        return cause_name(cause)
