"""A client that begins each message only when the server has answered the last."""

from collections.abc import Iterator
from dataclasses import replace

from ibscope.traffic.endpoints.verbs import Work
from ibscope.traffic.peer.load import Load
from ibscope.traffic.peer.roles import Job


class Rounds(Load):
    """A client that sends the flow's SENDs one round at a time. `prepare` may change each."""

    def __init__(self, job: Job) -> None:
        flow = replace(job.flow, op=("send",), ack_every=1)
        super().__init__(replace(job, connection=replace(job.connection, flow=flow)))
        self.application.work.on_completed = None
        self.application.on_received = self._on_received
        self._rounds: Iterator[Work] = iter(())
        self._opening: Work | None = None

    def begin(self, private: bytes, now: int) -> None:
        self._rounds = self.works(now)
        self._next_round()

    def prepare(self, work: Work) -> None:
        raise NotImplementedError

    def hear(self, data: bytes, now: int) -> None:
        """Take the data of a SEND from the server."""
        raise NotImplementedError

    def _on_received(self, data: bytes, now: int) -> None:
        if self._opening and not self.problem:
            self.hear(data, now)

    def _next_round(self) -> None:
        self._opening = next(self._rounds, None)
        self.application.work.expects_more = self._opening is not None
        if self._opening:
            self.prepare(self._opening)
            self.application.work.post(self._opening)

    def end_round(self, sent: bytes, returned: bytes, now: int) -> None:
        totals = self.totals
        totals.verified = sent == returned
        if not totals.verified:
            self.problem = f"the data is not intact: ping {totals.messages + 1:,} came back changed"
            return
        assert self._opening
        totals.messages += 1
        totals.payload_bytes += 2 * len(sent)
        totals.first_time, totals.last_time = totals.first_time or self._opening.begun_time, now
        totals.add_latency(now - self._opening.begun_time)
        self._next_round()
