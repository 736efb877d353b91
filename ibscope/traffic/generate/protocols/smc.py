"""SMC-R: a first contact, a link that gets no second, data by WRITE, and an orderly close."""

from collections.abc import Iterator, Sequence

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.endpoints.verbs import Work
from ibscope.traffic.generate.dialogues import (
    CLIENT,
    MOST_BYTES,
    SERVER,
    DialogueAfterTcp,
    Line,
    payloads,
    says,
)
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import smc
from ibscope.wire.inet import as_gid

_ELEMENT_SIZE, _SIZE_CODE = 2 * MOST_BYTES, 3
_FIRST_CONTACT, _REJECTED, _NO_OTHER_PATH = 2, 0x40, 1


def _port(connection: Connection, role: int) -> dict[str, bytes]:
    path = connection.paths[role]
    return {"gid": as_gid(path.source), "mac": path.source_mac}


def _clc(message: int, body: bytes, type2: int = 0) -> bytes:
    mark = smc.EYE_CATCHERS[0]
    header = pack(
        KINDS["SMC_CLC"], eye_catcher=mark, message=message, length=len(body) + 12, version=1, type2=type2
    )
    return header + body + mark


def _llc(role: int, code: int, body: bytes, flags: int = 0, reason: int = 0) -> Line:
    sizes = smc.MESSAGE_SIZE << 8 | reason
    header = pack(KINDS["SMC_LLC"], type=code, sizes=sizes, response=role == CLIENT, flags=flags)
    return says(role, (header + body).ljust(smc.MESSAGE_SIZE, b"\0"))


def _cdc(role: int, sequence: int, moved: int, **flags: int) -> Line:
    end = "consumer" if role else "producer"
    cursor = dict(zip((f"{end}_wrap", end), divmod(moved, _ELEMENT_SIZE), strict=True))
    fields = {"type": smc.CDC, "length": smc.MESSAGE_SIZE, "seqno": sequence, "token": 2 - role}
    return says(role, pack(KINDS["SMC_CDC"], **fields, **cursor, **flags).ljust(smc.MESSAGE_SIZE, b"\0"))


class Smc(DialogueAfterTcp):
    name = "smc-r"
    meaning = "Shared Memory Communications over RDMA"
    ops = ("write",)
    port = 12865

    def words(self, connection: Connection) -> Sequence[bytes]:
        def sender(role: int) -> dict[str, bytes]:
            return _port(connection, role) | {"peer_id": b"\0\1" + connection.paths[role].source_mac}

        def offer(kind: str, role: int) -> bytes:
            flow, settings = connection.flow, connection.settings[role]
            buffer = {"key": flow.rkey, "address": flow.address, "index": 1, "size": _SIZE_CODE}
            queue = {"qpn": settings.qp, "psn": settings.psn, "mtu": flow.mtu.bit_length() - 8}
            return pack(KINDS[kind], **sender(role), **buffer, **queue, token=role + 1)

        address = connection.paths[CLIENT].source
        subnet = (
            address[:3] + b"\0\x18\0\0\0" if len(address) == 4 else b"\1".rjust(8, b"\0") + address + b"\x40"
        )
        return [
            _clc(smc.PROPOSAL, pack(KINDS["SMC_PROPOSAL"], **sender(CLIENT)) + bytes(2) + subnet),
            _clc(smc.ACCEPT, offer("SMC_ACCEPT", SERVER), _FIRST_CONTACT),
            _clc(smc.CONFIRM, offer("SMC_CONFIRM", CLIENT)),
        ]

    def lines(self, connection: Connection) -> Iterator[Line]:
        yield from self._link(connection)
        flow, moved = connection.flow, 0
        for number, data, due in payloads(connection):
            at = moved % _ELEMENT_SIZE
            room, moved = _ELEMENT_SIZE - at, moved + len(data)
            for offset, part in ((at, data[:room]), (0, data[room:])):  # the buffer is a ring
                if part:
                    yield CLIENT, Work("write", len(part), part, due, False, flow.address + offset, flow.rkey)
            yield _cdc(CLIENT, number, moved)
            yield _cdc(SERVER, number, moved)
        for role in (CLIENT, SERVER):
            yield _cdc(role, flow.count + 1, moved, done=1, closed=1)

    def _link(self, connection: Connection) -> Iterator[Line]:
        for role in (SERVER, CLIENT):
            link = {
                "qpn": connection.settings[role].qp,
                "link": 1,
                "link_id": role + 1,
                "max_links": 2 * role,
            }
            yield _llc(
                role, smc.CONFIRM_LINK, pack(KINDS["SMC_CONFIRM_LINK"], **_port(connection, role), **link)
            )
        spare = {"qpn": connection.settings[SERVER].qp ^ 0x800000, "link": 2, "psn": 1}
        mtu = connection.flow.mtu.bit_length() - 8
        yield _llc(
            SERVER, smc.ADD_LINK, pack(KINDS["SMC_ADD_LINK"], **_port(connection, SERVER), **spare, mtu=mtu)
        )
        yield _llc(CLIENT, smc.ADD_LINK, pack(KINDS["SMC_ADD_LINK"], link=2), _REJECTED, _NO_OTHER_PATH)


GENERATORS = [Smc()]
