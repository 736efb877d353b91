"""One live connection: its endpoint, its program's role, and its faults."""

from functools import partial
from ipaddress import ip_address

from ibscope import units
from ibscope.traffic.endpoints import DATA, NEVER, cm
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.queue_pair import QueuePair
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import Settings
from ibscope.traffic.peer.discards import Discards
from ibscope.traffic.peer.frame_classifier import FrameClassifier
from ibscope.traffic.peer.live_faults import Faults
from ibscope.traffic.peer.roles import Refused, Role
from ibscope.wire import names
from ibscope.wire.inet import Path

CLIENT, SERVER = 0, 1
PATIENCE_NS = 10 * 10**9  # How long to wait for a peer that owes the next step.
_GOODBYE_NS = 2_500_000_000
_BURST = 64
_CATCH_UP_NS = 10_000_000


class _CatchingUp(Pacer):
    """A pacer that makes up for lost time, since a real process always wakes late."""

    _start = NEVER

    def charge(self, size: int, now: int) -> None:
        self._start = min(self._start, now)
        super().charge(size, max(now - _CATCH_UP_NS, self._start))


def _fail_on_cue(role: Role, seen: list[int], number: int, now: int) -> None:
    if number > seen[0]:
        seen[0] = number
        for trigger in role.job.mistakes:
            kind = trigger.fault.kind
            if kind in ("rnr", "responder-error") and trigger.fires_for_message(number, 1, 0, 1, now):
                trigger.count_hit()
                if kind == "rnr":
                    role.application.unready[number] = trigger.fault.times
                else:
                    role.application.failing.add(number)


class Session:
    """The base of RoCE and iWARP sessions."""

    def __init__(self, role: Role, side: int, peer: str, now: int) -> None:
        self.role = role
        self.side = side
        self.peer = peer
        self.is_connected = self.is_over = False
        self.heard_time = now
        self._timed_bytes = 0
        self.pacer = _CatchingUp(role.job.connection.byte_ps) if role.job.flow.rate else Pacer(0)
        if role.job.mistakes:
            role.application.on_message = partial(_fail_on_cue, role, [0])

    def fail(self, problem: str) -> None:
        self.role.problem = self.role.problem or problem

    def _begin(self, private: bytes, now: int) -> None:
        self.is_connected = True
        try:
            self.role.begin(private, now)
        except Refused as refusal:
            self.fail(str(refusal))

    def _time_work(self, has_answered: bool, now: int) -> None:
        """On a server, time the client's work from the first payload to the last payload or answer."""
        totals = self.role.totals
        if (
            self.side == SERVER
            and totals.payload_bytes
            and (has_answered or totals.payload_bytes > self._timed_bytes)
        ):
            totals.first_time, totals.last_time = totals.first_time or self.heard_time, now
            self._timed_bytes = totals.payload_bytes

    def _stall_time(self) -> int:
        """Return when a client that is only waiting for its server gives up."""
        work = self.role.application.work
        return (
            self.heard_time + PATIENCE_NS
            if self.side == CLIENT and work.expects_more and not work.peek()
            else NEVER
        )


class RoceSession(Session):
    """A RoCE connection. With a `service` it is set up by CM, and without one it is ready at once."""

    def __init__(
        self,
        role: Role,
        side: int,
        path: Path,
        settings: Settings,
        faults: Faults,
        service: cm.Service | None,
        now: int,
    ) -> None:
        super().__init__(role, side, peer_name(path), now)
        self.path, route = path, Route(path)
        self.manager = (
            cm.ConnectionManager(Route(path), settings, service, None if side else now) if service else None
        )
        self.end = QueuePair(route, settings, role.application, self.pacer, self.manager)
        self.end.burst, self.end.on_discard = _BURST, self.discard
        self._discards = Discards()
        self._paused_until = 0
        self.due = 0  # `deadline`, as of the last frame in or out
        self._outward = faults.gate(side, route)
        self._inward = faults.gate(1 - side, Route(path.reversed()._replace(vlan=None)))
        self._classifier = FrameClassifier()
        self._closing_time = NEVER
        self.ends_when_done = False  # True if neither CM nor a bootstrap will end the session.
        if not service:
            self._begin(b"", now)

    @property
    def is_done(self) -> bool:
        """Whether this end's own work is done."""
        return self.end.requester.is_done

    def close(self, now: int, linger_ns: int = 0) -> None:
        """Disconnect. The session goes on answering for `linger_ns`, or while CM says goodbye."""
        if self.manager and not self.manager.is_closed:
            self.manager.disconnect(now)
            linger_ns = _GOODBYE_NS
        self._closing_time, self.due = min(self._closing_time, now + linger_ns), 0

    def abandon(self, now: int) -> None:
        """Send one disconnect request, and wait for no answer."""
        self.close(now)
        self._closing_time = now

    def discard(self, frame: bytes) -> None:
        """Note a frame from the peer that was not taken, in case it explains a failure."""
        self._discards.add(frame, self.end.route, self.end.settings)

    def pause(self, until: int) -> None:
        """Send nothing before this time. A later call replaces it, as a later pause frame does."""
        if self.role.job.flow.obey_pause:
            self._paused_until, self.due = until, 0

    def receive(self, frame: bytes, bth: int, now: int) -> None:
        self.heard_time, self.due = now, 0
        self.role.totals.packets_received += 1
        if self._inward:
            self._inward.put(self._classifier.roce(frame, bth), now)
        else:
            self._deliver(frame, now)

    def receive_all(self, frames: list[bytes], bth: int, now: int) -> None:
        if self._inward or not self.is_connected:
            for frame in frames:
                self.receive(frame, bth, now)
            return
        self.heard_time, self.due = now, 0
        self.role.totals.packets_received += len(frames)
        receive = self.end.receive
        for frame in frames:
            receive(frame, now)

    def _deliver(self, frame: bytes, now: int) -> None:
        self.end.receive(frame, now)
        if not self.is_connected and self.manager and self.end.is_ready:
            self._begin(self.manager.private_data, now)

    def transmit(self, now: int) -> list[bytes]:
        for frame in self._inward.take(now) if self._inward else ():
            self._deliver(frame, now)
        outgoing = self.end.transmit(now) if now >= self._paused_until else []
        if self._outward:
            for out in outgoing:
                self._outward.put(out, now)
            frames = self._outward.take(now)
        else:
            frames = [out.frame for out in outgoing]
        totals = self.role.totals
        totals.packets += len(frames)
        totals.bytes += sum(map(len, frames))
        totals.repeats, totals.naks = self.end.requester.repeats, self.end.responder.naks
        totals.messages_received = self.end.responder.messages
        self._time_work(bool(outgoing) and outgoing[-1].purpose == DATA, now)
        self._review(now)
        gates = (gate.deadline() for gate in (self._inward, self._outward) if gate)
        waiting = self.manager.expires if self.manager and self.manager.expires > now else NEVER
        ready = max(self.end.deadline(), self._paused_until)
        self.due = min(ready, self._closing_time, self._stall_time(), waiting, *gates)
        return frames

    def _review(self, now: int) -> None:
        manager = self.manager
        if self._closing_time == NEVER:
            if problem := self._trouble(now):
                self.fail(problem)
            if (self.role.problem and (self.side == CLIENT or not self.end.responder.failure)) or (
                self.ends_when_done and self.is_done
            ):
                self.close(now)
            elif manager and manager.is_closed:
                self._closing_time = now + _GOODBYE_NS
        is_waiting = manager and manager.is_waiting and now < manager.expires
        is_quiet = manager and not is_waiting and (manager.is_closed or not self.is_connected)
        is_held = self._outward and self._outward.deadline() < NEVER
        is_moot = self.role.problem and self.side == CLIENT and not self.is_connected
        self.is_over = bool(
            now >= self._closing_time or is_moot or (is_quiet and not is_held and self._closing_time < NEVER)
        )

    def _trouble(self, now: int) -> str | None:
        manager, failure = self.manager, self.end.requester.failure
        if manager and manager.rejection is not None:
            reason = names.REJECT_REASONS.get(manager.rejection, "unknown")
            return f"{self.peer} rejected the connection: {reason} (reason {manager.rejection})"
        is_unheard = failure == "retries exceeded" or now >= min(
            self._stall_time(), manager.expires if manager else NEVER
        )
        if is_unheard and (discarded := str(self._discards)):
            return f"{self.peer} answers, but {discarded}"
        if manager and now >= manager.expires:
            return f"{self.peer} did not answer CM's {'REP' if self.side else 'REQ'}"
        if failure == "retries exceeded" and self.end.requester.is_answered:
            return f"{self.peer} answers, but the same packet was lost on every try: {failure}"
        if failure:
            cause = "stopped answering" if self.role.totals.messages else "never answered"
            words = (
                f"{self.peer} {cause}" if failure == "retries exceeded" else f"{self.peer} refused a request"
            )
            return f"{words}: {failure}"
        if syndrome := self.end.responder.failure:
            return f"a request of {self.peer} was refused: {names.NAK_CODES.get(syndrome & 31)}"
        if manager and manager.is_closed and self.side == CLIENT and not self.is_done:
            return f"{self.peer} disconnected before the work was done"
        if now >= self._stall_time():
            return f"{self.peer} sent nothing for {units.duration(PATIENCE_NS)}"
        return None


def peer_name(path: Path) -> str:
    address = ip_address(path.destination)
    return str(getattr(address, "ipv4_mapped", None) or address)
