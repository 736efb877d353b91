"""An episode as the causes see it: one requester's packets and their answers, folded into runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ibscope.analysis.tracking import constants as state
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.psn import PSN_COUNT


class Run(NamedTuple):
    """Packets of one kind in a row, each the expected successor of the one before. A NAK is a run of one.

    The fields are those of `tracking.records.Run`. PSNs do not wrap, so they can be compared.
    """

    kind: int
    flags: int
    psn: int
    frame: int
    time: int
    size: int
    extension: int
    opcode: int
    syndrome: int
    last_psn: int
    last_frame: int
    last_time: int
    origin_frame: int
    origin_time: int
    packets: int
    repeats: int
    bytes: int
    largest: int
    smallest: int
    read_length: int
    position: int  # in its episode

    @property
    def is_request(self) -> bool:
        return self.kind <= state.OLD_REQUESTS

    @property
    def is_answer(self) -> bool:
        """Whether it holds ACKs or responses. A NAK is not counted as an answer."""
        return state.NEW_ANSWERS <= self.kind <= state.OLD_RESPONSES

    @property
    def is_nak(self) -> bool:
        return self.kind >= state.SEQUENCE_NAK

    @property
    def needs_response(self) -> bool:
        """Whether it begins with a READ or an atomic, which an ACK cannot complete."""
        return self.opcode in OPCODES and OPCODES[self.opcode].verb in (n.VERB_READ, n.VERB_ATOMIC)

    def has(self, flag: int) -> bool:
        return bool(self.flags & flag)

    def covers(self, psn: int) -> bool:
        return self.psn <= psn <= self.last_psn

    def responds_to(self, psn: int) -> bool:
        """Whether it holds the READ response or the atomic's response that has this PSN."""
        is_mere_ack = self.psn == psn and self.opcode & 31 == n.OPERATION_ACKNOWLEDGE
        return self.kind in (state.NEW_ANSWERS, state.OLD_RESPONSES) and self.covers(psn) and not is_mere_ack


class Moment(NamedTuple):
    """One packet that a run knows of: its first (""), its "last_", or the "origin_" that it repeats."""

    run: Run
    prefix: str = ""

    @property
    def frame(self) -> int:
        return int(getattr(self.run, f"{self.prefix}frame"))

    @property
    def time(self) -> int:
        return int(getattr(self.run, f"{self.prefix}time"))


class DamagedPacket(NamedTuple):
    """A packet whose CRC is bad. Its direction and PSN may be among the damaged bits."""

    frame: int
    direction: int
    psn: int


@dataclass(slots=True)
class Episode:
    """Runs are in the order of their first packets. The earliest may be background from an earlier
    episode.
    """

    requester: int
    responder: int  # 0 if the answers were not captured, or could not be paired
    is_last: bool  # nothing else happened on the connection before the capture ended
    first_psn: int  # of the requester's first packet in the capture
    round_trip: int  # the shortest seen from the capture point to the responder and back; 0 if none was
    mtu: int  # the path MTU, or the least that it can be
    psn_offset: int
    runs: Sequence[Run]
    damaged: Sequence[DamagedPacket]  # of any connection, while the episode lasted
    refused_frame: int  # of the first fatal NAK; 0 if there is none
    late: list[Run]  # requests that others overtook before the capture point

    def end_of(self, run: Run) -> int:
        """The highest PSN that a run of requests may take, counting the responses to its last READ."""
        return run.last_psn + max(run.read_length - 1, 0) // self.mtu

    def wire_psn(self, psn: int) -> int:
        return wire_psn(psn, self.psn_offset)


def wire_psn(psn: int, offset: int) -> int:
    """A PSN as packets show it. An offset restores the 31 bits that Omni-Path uses."""
    return (psn + offset) % (1 << 31) if offset else psn % PSN_COUNT
