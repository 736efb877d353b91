"""Programs that introduce their QPs over TCP, and then send bare messages back and forth."""

from collections.abc import Iterator, Sequence

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.generate.dialogues import CLIENT, SERVER, DialogueAfterTcp, Line, payloads, says
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import bootstraps, dapl
from ibscope.wire.inet import as_gid


class _Echo(DialogueAfterTcp):
    port = bootstraps.PORT

    def lines(self, connection: Connection) -> Iterator[Line]:
        for _, data, due in payloads(connection):
            yield says(CLIENT, data, due)
            yield says(SERVER, data)


class Pingpong(_Echo):
    name = "pingpong"
    meaning = "ibv_rc_pingpong"

    def words(self, connection: Connection) -> Sequence[bytes]:
        return [
            bootstraps.pingpong_text(settings.qp, settings.psn, as_gid(path.source))
            for path, settings in zip(connection.paths, connection.settings, strict=True)
        ]


class Perftest(_Echo):
    name = "perftest"
    meaning = "ib_send_lat"

    def words(self, connection: Connection) -> Sequence[bytes]:
        flow = connection.flow
        return [
            bootstraps.perftest_text(own.qp, own.psn, as_gid(path.source), flow.rkey, flow.address)
            for path, own in zip(connection.paths, connection.settings, strict=True)
        ]


class Dapl(_Echo):
    name = "dapl"
    meaning = "uDAPL's socket provider"
    port = 45248

    def words(self, connection: Connection) -> Sequence[bytes]:
        shared = {"version": 9, "reads": 4, "mtu": connection.flow.mtu.bit_length() - 8, "qp_type": 2}
        request, reply = (
            pack(KINDS["DAPL_CM"], op=op, qpn=settings.qp, gid=as_gid(path.source), **shared)
            for op, path, settings in zip(
                (dapl.REQ, dapl.REP), connection.paths, connection.settings, strict=True
            )
        )
        return [request, reply, pack(KINDS["DAPL_SIGNAL"], version=9, op=dapl.RTU)]

    def lines(self, connection: Connection) -> Iterator[Line]:
        for _, data, due in payloads(connection):
            yield says(SERVER, data, due)
            yield says(CLIENT, data)


GENERATORS = [Pingpong(), Perftest(), Dapl()]
