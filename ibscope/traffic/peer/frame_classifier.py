"""Works out what another host's frames are for, so that faults can select them as they select our own."""

from ibscope.native import be24, be32, serial_distance
from ibscope.traffic.endpoints import DATA, SETUP, SIGNAL, Outgoing
from ibscope.wire import inet, iwarp, offsets
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.psn import psn_distance

_DETH_SIZE, _AETH_SIZE = 8, 4


class FrameClassifier:
    """Gives each frame of one direction its purpose, sequence number and message, and spots repeats."""

    def __init__(self) -> None:
        self._highest_psn: dict[bool, int] = {}  # The key is True for responses.
        self._next_tcp_sequence: int | None = None
        self._message = 0
        self._setups: set[bytes] = set()

    def roce(self, frame: bytes, bth: int) -> Outgoing:
        opcode, psn = OPCODES.get(frame[bth]), be24(frame, bth + offsets.BTH_PSN)
        if opcode is None or opcode.verb == n.VERB_CNP:
            return Outgoing(frame, SIGNAL)
        if be24(frame, bth + offsets.BTH_DESTQP) == n.GENERAL_SERVICES_QP:
            at = bth + n.BTH_SIZE + _DETH_SIZE + offsets.MAD_ATTRIBUTEID
            attribute = frame[at : at + 2]
            is_repeat = attribute in self._setups
            self._setups.add(attribute)
            return Outgoing(frame, SETUP, int.from_bytes(attribute), 0, is_repeat)
        is_response, aeth = opcode.verb >= n.VERB_READ_RESPONSE, bth + n.BTH_SIZE
        has_aeth = "AETH" in opcode.headers and len(frame) >= aeth + _AETH_SIZE
        if has_aeth and frame[aeth] & 0x7F >= n.SYNDROME_RNR:
            return Outgoing(frame, DATA, psn)
        is_repeat = psn_distance(psn, self._highest_psn.get(is_response, psn - 1)) <= 0
        if not is_repeat:
            self._highest_psn[is_response] = psn
            self._message += not is_response and opcode.begins_message
        message = be24(frame, aeth + offsets.AETH_MSN) if has_aeth else self._message
        return Outgoing(frame, DATA, psn, message, is_repeat)

    def iwarp(self, frame: bytes, layout: inet.Layout, is_from_listener: bool) -> Outgoing:
        """Classify a TCP segment. A listener's bare ACKs count as data, as RoCE's ACKs do."""
        data, sequence = inet.tcp_data(frame, layout), be32(frame, layout.transport + offsets.TCP_SEQ)
        if data == layout.end:
            return Outgoing(frame, DATA if is_from_listener else SIGNAL, sequence)
        expected = self._next_tcp_sequence
        is_repeat = expected is not None and serial_distance(sequence, expected, 32) < 0
        if not is_repeat:
            self._next_tcp_sequence = sequence + layout.end - data
        is_startup = frame.startswith((iwarp.REQUEST_KEY, iwarp.REPLY_KEY), data)
        return Outgoing(frame, SETUP if is_startup else DATA, sequence, 0, is_repeat)
