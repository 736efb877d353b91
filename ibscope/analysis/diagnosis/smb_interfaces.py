"""An SMB client uses RDMA only if the server's list of interfaces, which it gets over TCP, announces it."""

import struct
from dataclasses import replace

import numpy as np

from ibscope.analysis.diagnosis.findings import Finding
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, text
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses
from ibscope.units import several
from ibscope.wire import smb

# An IOCTL response and its NETWORK_INTERFACE_INFO entries: MS-SMB2, 2.2.32 and 2.2.32.5.
_LENGTH_PREFIX = 4
_PROTOCOL_ID = 0xFE534D42
_RESPONSE = struct.Struct("<H2xI24xII8x")  # its size, the control code, and the output's offset and length
_RESPONSE_SIZE, _QUERY_INTERFACES = 49, 0x001401FC
_ENTRY = struct.Struct("<I4xI")  # the offset of the next, and the capabilities
_ENTRY_SIZE, _RDMA_CAPABLE = 152, 2
_SHORTEST = _LENGTH_PREFIX + smb.HEADER_SIZE + _RESPONSE.size + _ENTRY_SIZE


def _capabilities(message: bytes) -> list[int]:
    """Return those of each interface, or nothing unless the message is a whole list of interfaces."""
    size, control, at, length = _RESPONSE.unpack_from(message, smb.HEADER_SIZE)
    found, end = [], at + length
    if (size, control) == (_RESPONSE_SIZE, _QUERY_INTERFACES) and end <= len(message):
        while at + _ENTRY_SIZE <= end:
            following, capabilities = _ENTRY.unpack_from(message, at)
            found.append(capabilities)
            if following < _ENTRY_SIZE:
                break
            at += following
    return found


class SmbInterfaces:
    """Keeps the last list that announces no RDMA, to explain a capture that has none."""

    def __init__(self) -> None:
        self._denial: tuple[int, str, int] | None = None  # its frame, the server, and how many it lists

    def observe(self, batch: Batch) -> None:
        if not batch.has_tcp or batch.kinds & {kinds.BTH, kinds.FPDU}:
            return
        rows = np.flatnonzero(batch.facts[:, slot.TCP_CAPTURED] >= _SHORTEST)
        starts = batch.facts[rows, slot.TCP_DATA] + _LENGTH_PREFIX
        is_list = (gather.numbers(batch.data, starts, 0, 32) == _PROTOCOL_ID) & (
            gather.numbers(batch.data, starts, 8 * (smb.HEADER_SIZE + 4), 32)
            == int.from_bytes(_QUERY_INTERFACES.to_bytes(4, "little"))
        )
        for row in rows[is_list].tolist():
            start, size = batch.facts[row, [slot.TCP_DATA, slot.TCP_CAPTURED]].tolist()
            listed = _capabilities(bytes(batch.data[start + _LENGTH_PREFIX : start + size]))
            if listed and not any(each & _RDMA_CAPABLE for each in listed):
                self._denial = int(batch.numbers[row]), text.address(addresses(batch, row)[0]), len(listed)

    def explain(self, found: Finding) -> Finding:
        """Give the reason in place of the guesses of a `capture-no-rdma` finding."""
        if not self._denial or found.code != "capture-no-rdma":
            return found
        frame, server, count = self._denial
        return replace(
            found,
            frames=(frame,),
            summary=f"The SMB server {server} lists {several(count, 'interface')} and announces RDMA on none,"
            " so its clients stay on TCP.",
            advice="Check that the server has SMB Direct, and that it finds the RDMA device behind that"
            " interface (Get-SmbServerNetworkInterface on Windows; CONFIG_SMB_SERVER_SMBDIRECT for ksmbd).",
        )
