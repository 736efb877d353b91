"""UCX's tagged messages, as an MPI ping-pong sends them: eagerly, or on RC by rendezvous if they are long."""

from collections.abc import Iterator
from typing import Any

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.endpoints.verbs import Work
from ibscope.traffic.generate.dialogues import CLIENT, SERVER, Dialogue, Line, payloads, says
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import ucx
from ibscope.wire.inet import as_gid

_MOST_EAGER = 4096
_DATAGRAM_HEADERS = 16
_ENDPOINTS = 1, 3


def _tag(number: int) -> bytes:
    return pack(KINDS["UCX_TAG"], tag=number << 40)


def _address(connection: Connection, role: int) -> bytes:
    """Return a GID in place of UCX's packed address, which ibscope does not decode."""
    return as_gid(connection.paths[role].source)


class Reliable(Dialogue):
    name = "ucx"
    meaning = "UCX on rc_verbs"
    carriers = ("rocev2", "rocev1", "ib")

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        def of(role: int) -> bytes:
            rest = bytes([ucx.CM_ADDRESS, 0]) + _address(connection, role)
            return pack(KINDS["UCX_SOCKADDR"], length=9 + len(rest), endpoint=_ENDPOINTS[role]) + rest

        return of(CLIENT), of(SERVER)

    def lines(self, connection: Connection) -> Iterator[Line]:
        flow = connection.flow
        eager, ready, done = (
            pack(KINDS["UCX_RC"], am_id=each) for each in (ucx.EAGER, ucx.READY_TO_SEND, ucx.SEND_DONE)
        )
        for number, data, due in payloads(connection):
            if len(data) <= _MOST_EAGER:
                yield says(CLIENT, eager + _tag(number) + data, due)
                yield says(SERVER, eager + _tag(number) + data)
                continue
            request = pack(KINDS["UCX_REQUEST"], endpoint=_ENDPOINTS[SERVER], request=number)
            source = pack(KINDS["UCX_SOURCE"], address=flow.address, size=len(data))
            yield says(CLIENT, ready + _tag(number) + request + source, due)
            yield SERVER, Work("read", len(data), address=flow.address, key=flow.rkey)
            yield says(
                SERVER, done + pack(KINDS["UCX_REPLY"], request=number) + len(data).to_bytes(8, "little")
            )


class Datagrams(Dialogue):
    name = "ucx-ud"
    meaning = "UCX on ud_verbs"
    carriers = Reliable.carriers

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return {"op": ("send",), "cm": False, "transport": "ud"}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        if flow.transport != "ud" or flow.cm:
            return "cm" if flow.cm else "transport", f"{self.name} needs ud, without CM"
        most = flow.mtu - _DATAGRAM_HEADERS
        return (
            ("size", f"must leave room for UCX's headers; at most {most}")
            if flow.size.largest > most
            else None
        )

    def lines(self, connection: Connection) -> Iterator[Line]:
        header, control = KINDS["UCX_UD"], {"kind": ucx.IS_CONTROL >> 3, "psn": 1}
        own = {"qpn": connection.settings[CLIENT].qp, "endpoint": _ENDPOINTS[CLIENT]}
        request = pack(KINDS["UCX_CONNECT"], type=ucx.CONNECT_REQUEST, **own, host=b"node1", pid=4100)
        request += _address(connection, CLIENT)
        yield says(CLIENT, pack(header, ud_endpoint=ucx.NO_ENDPOINT, **control) + request)
        reply = pack(
            KINDS["UCX_CONNECTED"],
            type=ucx.CONNECT_REPLY,
            endpoint=_ENDPOINTS[SERVER],
            host=b"node2",
            pid=4200,
        )
        opening = pack(header, ud_endpoint=_ENDPOINTS[CLIENT], **control, ack_request=1, ack_psn=1)
        yield says(SERVER, opening + reply)
        for number, data, due in payloads(connection):
            for role in (CLIENT, SERVER):
                numbers = {"ud_endpoint": _ENDPOINTS[1 - role], "psn": number + 1, "ack_psn": number + role}
                yield says(
                    role, pack(header, kind=ucx.EAGER, is_message=1, **numbers) + _tag(number) + data, due
                )


GENERATORS = [Reliable(), Datagrams()]
