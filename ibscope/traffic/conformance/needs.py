"""What a case needs of the target's server, and what each program's server has."""

from enum import Enum

from ibscope.traffic.peer.load import right_of
from ibscope.traffic.peer.programs import manual
from ibscope.traffic.peer.roles import BY_CM, BY_HAND, Program
from ibscope.traffic.scenario.schema import Flow


class Need(Enum):
    ROCE = "RoCE"
    ROCE_V2 = "RoCE v2"
    IWARP = "iWARP"
    CM = "RDMA-CM"
    ACKS = "WRITEs or SENDs"
    LONG = "long WRITEs or SENDs"
    SEND = "receive buffers"
    NO_RECEIVES = "an empty receive queue"
    WRITE = "memory to write"
    READ = "memory to read"
    READ_BACK = "memory to write and read back"
    READ_ONLY = "read-only memory"
    ATOMIC = "memory for atomics"
    CHOSEN_PSN = "a first PSN of the client's choice"
    REQUESTS = "requests of its own"
    READS = "READs of its own"


class _Requester(Program):
    """A hand-configured device that only sends. The tester is its responder."""

    name = "manual-requester"
    client, connects = manual.Server, BY_HAND

    def objection(self, flow: Flow) -> str | None:
        return manual.Manual().objection(flow)


REQUESTER = _Requester()
_WRITTEN, _SENT = {Need.WRITE, Need.ACKS, Need.LONG}, {Need.SEND, Need.ACKS, Need.LONG}
_BY_RIGHT = {"write": _WRITTEN, "read": {Need.READ}, "atomic": {Need.ATOMIC}, None: _SENT}
_BY_PROGRAM = {
    "ibscope": set(Need) - {Need.ROCE, Need.ROCE_V2, Need.IWARP, Need.READS},
    "rping": {Need.ACKS, Need.REQUESTS, Need.READS},  # an empty WRITE needs no memory
    "ibv_rc_pingpong": {*_SENT, Need.REQUESTS, Need.CHOSEN_PSN},
    "ib_write_bw": {*_WRITTEN, Need.NO_RECEIVES, Need.CHOSEN_PSN},
    "ib_read_bw": {Need.READ, Need.READ_ONLY, Need.CHOSEN_PSN},
    "ib_send_bw": {*_SENT, Need.CHOSEN_PSN},
    "ib_atomic_bw": {Need.ATOMIC, Need.CHOSEN_PSN},
}
_BY_CARRIER = {"rocev2": {Need.ROCE, Need.ROCE_V2}, "rocev1": {Need.ROCE}, "iwarp": {Need.IWARP}}
CARRIERS = tuple(_BY_CARRIER)
PROGRAMS = (*_BY_PROGRAM, "manual")


def met_by(program: Program, flow: Flow) -> set[Need]:
    """Return the needs that a program's server meets. A manual QP takes the flow's operations."""
    if program is REQUESTER:
        return _BY_CARRIER[flow.carrier] | {Need.READS if op == "read" else Need.REQUESTS for op in flow.op}
    met = set(_BY_PROGRAM.get(program.name) or (need for op in flow.op for need in _BY_RIGHT[right_of(op)]))
    met = met - {Need.SEND} | {Need.NO_RECEIVES} if flow.receives == 0 else met
    met |= {Need.READ_BACK} if {Need.READ, Need.WRITE} <= met else set()
    return met | _BY_CARRIER[flow.carrier] | ({Need.CM} if program.connects == BY_CM else set())


def lack(needs: tuple[Need, ...], program: Program, flow: Flow) -> str | None:
    """Return the reason why a case cannot run against this server, or None."""
    missing = [need for need in needs if need not in met_by(program, flow)]
    if carriers := [need.value for need in missing if need in (Need.ROCE, Need.ROCE_V2, Need.IWARP)]:
        return f"only for {carriers[0]}"
    if program is REQUESTER and not {Need.REQUESTS, Need.READS} & set(needs):
        return f"needs a responder, which {program.name} does not offer"
    return f"needs {missing[0].value}, which {program.name} does not offer" if missing else None
