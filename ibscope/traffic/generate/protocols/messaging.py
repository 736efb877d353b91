"""SDP, RDS and DAFS: the client sends the flow's messages, and the server answers each."""

from collections.abc import Iterator
from typing import Any

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.endpoints.verbs import Work
from ibscope.traffic.generate.dialogues import CLIENT, SERVER, Dialogue, Line, payloads, says
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import dafs, rds, sdp
from ibscope.wire.inet import as_gid

_BUFFERS = 16
_SDP_BUFFER_SIZE = 4096  # The server fetches longer messages by READ.
_RDS_PORTS = 4000, 4001


def _addresses(connection: Connection, role: int = CLIENT) -> tuple[bytes, bytes]:
    """Return the IP addresses of the two sockets, whatever the carrier is."""
    path = connection.ip.reversed() if role else connection.ip
    return path.source, path.destination


def _bsdh(mid: int, body: bytes = b"", sequence: int = 0, heard: int = 0) -> bytes:
    return (
        pack(KINDS["SDP_BSDH"], mid=mid, bufs=_BUFFERS, len=16 + len(body), mseq=sequence, mseqack=heard)
        + body
    )


class Sdp(Dialogue):
    name = "sdp"
    meaning = "Sockets Direct Protocol"

    def service_id(self, connection: Connection) -> int:
        return sdp.SERVICE_SPACE << 16 | connection.flow.port

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        if connection.flow.carrier == "iwarp":
            return b"", b""
        (source, destination), terms = _addresses(connection), {"majv": 2, "minv": 2, "maxadverts": 1}
        hello = pack(
            KINDS["SDP_HELLO"],
            **terms,
            ipv=4 if len(source) == 4 else 6,
            desremrcvsz=_SDP_BUFFER_SIZE,
            localrcvsz=_SDP_BUFFER_SIZE,
            localport=connection.paths[0].port,
            src_ip=source.rjust(16, b"\0"),
            dst_ip=destination.rjust(16, b"\0"),
        )
        answer = pack(KINDS["SDP_HELLO_ACK"], **terms, actrcvsz=_SDP_BUFFER_SIZE)
        return _bsdh(sdp.HELLO, hello.ljust(76, b"\0")), _bsdh(sdp.HELLO_ACK, answer.ljust(180, b"\0"))

    def lines(self, connection: Connection) -> Iterator[Line]:
        flow = connection.flow
        for number, data, due in payloads(connection):
            if 16 + len(data) <= _SDP_BUFFER_SIZE:
                yield says(CLIENT, _bsdh(sdp.DATA, data, number, number - 1), due)
                yield says(SERVER, _bsdh(sdp.DATA, b"", number, number))
                continue
            source = pack(KINDS["SDP_SOURCE"], len=len(data), key=flow.rkey, address=flow.address)
            yield says(CLIENT, _bsdh(sdp.SOURCE_AVAILABLE, source, number, number - 1), due)
            yield SERVER, Work("read", len(data), address=flow.address, key=flow.rkey)
            yield says(SERVER, _bsdh(sdp.READ_DONE, pack(KINDS["SDP_SIZE"], size=len(data)), number, number))
        for role in (CLIENT, SERVER):
            yield says(role, _bsdh(sdp.DISCONNECT, b"", flow.count + 1, flow.count + role))


def _rds_header(**fields: int) -> bytes:
    return pack(KINDS["RDS"], **fields, checksum=rds.checksum(pack(KINDS["RDS"], **fields)))


class Rds(Dialogue):
    name = "rds"
    meaning = "Reliable Datagram Sockets"

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return super().defaults(flow) | {"port": rds.IPV6_PORT if ":" in str(flow.src) else rds.PORT}

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        def of(role: int) -> bytes:
            (source, destination), terms = _addresses(connection, role), {"major": 4, "minor": 1, "minors": 3}
            if len(source) == 4:
                return pack(KINDS["RDS_CONNECT"], src=source, dst=destination, **terms)
            return pack(KINDS["RDS_CONNECT6"], src6=as_gid(source), dst6=as_gid(destination), **terms)

        return of(CLIENT), of(SERVER)

    def lines(self, connection: Connection) -> Iterator[Line]:
        source, destination = _RDS_PORTS
        for number, data, due in payloads(connection):
            header = _rds_header(
                sequence=number, length=len(data), sport=source, dport=destination, ack_required=1
            )
            for at in range(0, len(data) or 1, rds.FRAGMENT_SIZE):
                yield says(CLIENT, header + data[at : at + rds.FRAGMENT_SIZE], due)
            yield says(SERVER, _rds_header(ack=number))


class Dafs(Dialogue):
    """NULL requests in a session that is open already. Every second connection is big-endian."""

    name = "dafs"
    meaning = "Direct Access File System"

    def lines(self, connection: Connection) -> Iterator[Line]:
        order = "" if connection.index % 2 else "_LITTLE"
        request, response = KINDS[f"DAFS_REQUEST{order}"], KINDS[f"DAFS_RESPONSE{order}"]
        for number, _, due in payloads(connection):
            shared = {"version": 1, "requests": 1, "sequence": number, "length": dafs.HEADER_SIZE}
            yield says(CLIENT, pack(request, magic=dafs.REQUEST_MAGIC, procedure=dafs.NULL, **shared), due)
            yield says(SERVER, pack(response, magic=dafs.RESPONSE_MAGIC, **shared))


GENERATORS = [Sdp(), Rds(), Dafs()]
