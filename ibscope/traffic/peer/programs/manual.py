"""No set-up at all: the scenario gives both QP numbers, the PSN, the key and the address."""

from ibscope.traffic.endpoints.verbs import Region, Work
from ibscope.traffic.generate import workload
from ibscope.traffic.peer.load import Load
from ibscope.traffic.peer.roles import BY_HAND, Buffer, Job, Program, Role
from ibscope.traffic.scenario.schema import MEMORY_SLOTS, Flow

_LEAST_MEMORY = 1 << 20


class Client(Load):
    """A client that sends every message to one address, so a READ can be checked against a WRITE."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        buffer = Buffer(job.flow.rkey, job.flow.address, max(job.flow.size.largest, 8))
        self.buffers = dict.fromkeys(("write", "read", "atomic"), buffer)
        self._written: Work | None = None
        if job.flow.depth == 1:  # At a greater depth, a later WRITE could overtake the READ.
            self.application.work.on_fetched = self._on_fetched

    def on_completed(self, work: Work, now: int) -> None:
        super().on_completed(work, now)
        if work.op != "read" and not work.op.startswith("send"):
            self._written = work if work.op.startswith("write") else None

    def _on_fetched(self, work: Work, offset: int, data: bytes) -> None:
        if work.op == "read" and self._written and (size := min(len(data), self._written.size - offset)) > 0:
            self.totals.verified = data[:size] == self._written.data[offset : offset + size]
            if not self.totals.verified:
                self.problem = (
                    f"the data is not intact: message {self.totals.messages + 1:,} read other bytes than were"
                    " written"
                )


class Server(Role):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        flow = job.flow
        slots = min(MEMORY_SLOTS * workload.slot_size(flow), job.room())
        self.set_aside(max(slots, flow.size.largest, _LEAST_MEMORY))
        self.application.memory.regions[flow.rkey] = Region(flow.address, self.memory, bytearray(self.memory))
        self.application.on_payload, self.application.on_read = self.count_payload, self.count_read


class Manual(Program):
    name = "manual"
    client, server = Client, Server
    meaning = "no set-up: src_qp, dst_qp, psn, rkey and address are given by hand"
    connects = BY_HAND

    def objection(self, flow: Flow) -> str | None:
        missing = [key for key in ("src_qp", "dst_qp", "psn") if getattr(flow, key) is None]
        return f"needs {' and '.join(missing)}, as in --set {missing[0]}=17" if missing else None


PROGRAMS = [Manual()]
