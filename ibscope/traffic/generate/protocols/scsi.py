"""SCSI over iSER and over SRP: each QP logs in, hears of the disk's reset, and reads and writes."""

from collections.abc import Sequence

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.generate.storage import BLOCK, Io, StorageGenerator
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import scsi

# A status here is a sense key, above the additional sense code and its qualifier.
_UNRECOVERED_READ_ERROR, _WAS_RESET = 0x031100, 0x062900
_QUEUE = 1024
_FINAL, _READS, _WRITES, _SIMPLE = 0x80, 0x40, 0x20, 0x01
_TO_FULL_FEATURE = 0x87  # These login flags go from the operational stage to full feature.
_SRP_PORT = 5555  # SRP has no well-known port.
_TARGET_GUID = 0x0200_0000_0000_0002
_MOST_DIRECT = 4096


def _cdb(io: Io) -> bytes:
    first, blocks = io.offset // BLOCK, io.size // BLOCK
    if first >> 32:
        return (
            bytes([scsi.WRITE_16 if io.is_write else scsi.READ_16, 0])
            + first.to_bytes(8)
            + blocks.to_bytes(4)
            + bytes(2)
        )
    return (
        bytes([scsi.WRITE_10 if io.is_write else scsi.READ_10, 0])
        + first.to_bytes(4)
        + blocks.to_bytes(3)
        + bytes(7)
    )


def _sense(status: int) -> bytes:
    sense = pack(KINDS["SCSI_SENSE"], format=0x70, key=status >> 16, length=10, code=status)
    return sense + bytes(4) if status else b""


def _keys(**pairs: object) -> bytes:
    return "".join(f"{key}={value}\0" for key, value in pairs.items()).encode()


def _filled(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


class Iser(StorageGenerator):
    name = "iser"
    meaning = "iSCSI over RDMA"
    port = scsi.ISER_PORT
    usual_error = _UNRECOVERED_READ_ERROR
    status_bits = 20
    most_inline = 4096
    invalidates = True
    _bare = pack(KINDS["ISER"], opcode=scsi.ISER_CONTROL)

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        data = pack(KINDS["ISER_PRIVATE"], no_zero_base=1)
        return data, data

    def _login(self, opcode: int, session: int, keys: bytes, **fields: int) -> bytes:
        header = pack(
            KINDS["ISCSI_OTHER"],
            opcode=opcode,
            options=_TO_FULL_FEATURE,
            data_length=len(keys),
            lun=session,
            **fields,
        )
        return self._bare + header + _filled(keys)

    def opening(self, connection: Connection) -> Sequence[tuple[bytes, bytes]]:
        session = 0x80 << 56 | connection.index << 16
        names = _keys(
            InitiatorName="iqn.2024-01.org.example:host", TargetName="iqn.2024-01.org.example:target"
        )
        agreed = _keys(RDMAExtensions="Yes", ImmediateData="Yes")
        ready = pack(
            KINDS["ISCSI_COMMAND"], opcode=scsi.ISCSI_COMMAND, options=_FINAL | _SIMPLE, expected_status_sn=1
        )
        return [
            (
                self._login(scsi.ISCSI_LOGIN, session, names + agreed, immediate=1),
                self._login(scsi.ISCSI_LOGIN_RESPONSE, session + 1, agreed, max_command_sn=_QUEUE),
            ),
            (self._bare + ready + bytes(16), self._response(0, 0, _WAS_RESET)),
        ]

    def command(self, connection: Connection, io: Io) -> bytes:
        offer = {"wsv": 1, "write_stag": io.key, "write_base_offset": io.address}
        if not io.is_write:
            offer = {"rsv": 1, "read_stag": io.key, "read_base_offset": io.address}
        header = pack(KINDS["ISER"], opcode=scsi.ISER_CONTROL, **offer) if io.inline is None else self._bare
        command = pack(
            KINDS["ISCSI_COMMAND"],
            opcode=scsi.ISCSI_COMMAND,
            options=_FINAL | _SIMPLE | (_WRITES if io.is_write else _READS),
            data_length=len(io.inline or b""),
            tag=io.slot + 1,
            length=io.size,
            command_sn=io.number,
            expected_status_sn=2,
        )
        return header + command + _cdb(io) + (io.inline or b"")

    def _response(self, tag: int, number: int, status: int) -> bytes:
        sense = _sense(status)
        data = len(sense).to_bytes(2) + sense if sense else b""
        response = pack(
            KINDS["ISCSI_RESPONSE"],
            opcode=scsi.ISCSI_RESPONSE,
            options=_FINAL,
            status=scsi.CHECK_CONDITION * bool(status),
            data_length=len(data),
            tag=tag,
            status_sn=number + 1,
            expected_command_sn=number + 1,
            max_command_sn=number + _QUEUE,
        )
        return self._bare + response + _filled(data)

    def completion(self, connection: Connection, io: Io) -> bytes:
        return self._response(io.slot + 1, io.number, io.status)


class Srp(StorageGenerator):
    """It logs in by InfiniBand's own CM on InfiniBand, and by RDMA-CM elsewhere."""

    name = "srp"
    meaning = "SCSI RDMA Protocol"
    port = _SRP_PORT
    usual_error = _UNRECOVERED_READ_ERROR
    status_bits = 20

    def service_id(self, connection: Connection) -> int | None:
        return _TARGET_GUID if connection.flow.carrier == "ib" else None

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        agreed = {"max_request": 260, "formats": scsi.SRP_BUFFER_FORMATS}
        ports = {"initiator": (connection.index + 1).to_bytes(16), "target": _TARGET_GUID.to_bytes(8) * 2}
        login = pack(
            KINDS["SRP_LOGIN" if self.service_id(connection) else "SRP_RDMA_LOGIN"], **agreed, **ports
        )
        response = pack(
            KINDS["SRP_LOGIN_RESPONSE"],
            opcode=scsi.SRP_LOGIN_RESPONSE,
            credits=_QUEUE,
            max_response=260,
            **agreed,
        )
        return login if self.service_id(connection) else login + bytes(6), response + bytes(25)

    def opening(self, connection: Connection) -> Sequence[tuple[bytes, bytes]]:
        return [
            (pack(KINDS["SRP_COMMAND"], opcode=scsi.SRP_COMMAND) + bytes(16), self._response(0, _WAS_RESET))
        ]

    def pieces(self, io: Io) -> Sequence[tuple[int, int]]:
        if io.size <= _MOST_DIRECT:
            return super().pieces(io)
        return [(io.address, _MOST_DIRECT), (io.address + _MOST_DIRECT, io.size - _MOST_DIRECT)]

    def command(self, connection: Connection, io: Io) -> bytes:
        buffers = [
            pack(KINDS["SRP_BUFFER"], address=at, key=io.key, length=size) for at, size in self.pieces(io)
        ]
        side, listed = "out" if io.is_write else "in", b"".join(buffers)
        form = {f"{side}_format": scsi.SRP_DIRECT}
        if len(buffers) > 1:  # the whole table is in the command, so its copy in memory is never read
            form = {f"{side}_format": scsi.SRP_INDIRECT, f"{side}_count": len(buffers)}
            table = pack(
                KINDS["SRP_TABLE"],
                address=io.address + io.size,
                key=io.key,
                length=len(listed),
                total=io.size,
            )
            listed = table + listed
        return (
            pack(KINDS["SRP_COMMAND"], opcode=scsi.SRP_COMMAND, tag=io.slot + 1, **form) + _cdb(io) + listed
        )

    def _response(self, tag: int, status: int) -> bytes:
        sense = _sense(status)
        failure = (
            {"status": scsi.CHECK_CONDITION, "has_sense": 1, "sense_length": len(sense)} if status else {}
        )
        return pack(KINDS["SRP_RESPONSE"], opcode=scsi.SRP_RESPONSE, credits=1, tag=tag, **failure) + sense

    def completion(self, connection: Connection, io: Io) -> bytes:
        return self._response(io.slot + 1, io.status)


GENERATORS = [Iser(), Srp()]
