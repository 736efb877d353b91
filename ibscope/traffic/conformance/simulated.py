"""A device under test that lives in a simulator, and keeps its own time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ibscope.errors import IbscopeError
from ibscope.traffic.conformance.live import network_of
from ibscope.traffic.conformance.medium import MOST_FRAMES, Line
from ibscope.traffic.conformance.needs import REQUESTER
from ibscope.traffic.conformance.settings import gathered, scenario_for, tested_program
from ibscope.traffic.conformance.suite import PATIENCE_NS, Suite
from ibscope.traffic.peer import neighbour_responder
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.plan import Planner
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

_LEAST_PATIENCE_NS = 100


class Device(Protocol):
    """What a simulator supplies. Frames are Ethernet's, without preamble or FCS."""

    def now(self) -> int:
        """Return the simulated time in nanoseconds."""

    def send(self, frame: bytes) -> None:
        """Give the device a frame."""

    def receive(self, until: int) -> Sequence[bytes]:
        """Run until the device has sent a frame or the time has come, and return its frames so far."""


class _Medium:
    def __init__(self, device: Device, path: Path, dial: Callable[[int], Line] | None) -> None:
        self.frames: list[tuple[int, bytes]] = []
        self._device, self._path, self._dial = device, path, dial

    def now(self) -> int:
        return int(self._device.now())

    def _record(self, frame: bytes) -> None:
        if len(self.frames) < MOST_FRAMES:
            self.frames.append((self.now(), frame))

    def send(self, frame: bytes) -> None:
        self._record(frame)
        self._device.send(frame)

    def receive(self, until: int) -> list[bytes]:
        before, path, found = self.now(), self._path, []
        frames = [bytes(each) for each in self._device.receive(max(until, before))]
        if not frames and self.now() == before < until:
            raise IbscopeError("the device's receive() must let time pass when it has no frame")
        for frame in frames:
            self._record(frame)
            if reply := neighbour_responder.answer(frame, path.source_mac, [path.source], path.vlan):
                self.send(reply)
            elif network_of(frame)[0] in (n.IP_UDP, n.IP_BTH):
                found.append(frame)
        return found

    def dial(self, port: int) -> Line:
        if not self._dial:
            raise IbscopeError("this program connects by TCP, so the simulated target needs `dial`")
        return self._dial(port)


class SimulatedTarget(Suite):
    """Runs the cases in the device's time. `timeout_ns` is simulated time too."""

    def __init__(
        self,
        device: Device,
        scenario: library.Source | None = None,
        *,
        program: str = "manual",
        restart: Callable[[str], object] | None = None,
        timeout_ns: int = PATIENCE_NS,
        strict: bool = False,
        settings: Mapping[str, object] | None = None,
        dial: Callable[[int], Line] | None = None,
        seed: int = 0,
    ) -> None:
        if timeout_ns < _LEAST_PATIENCE_NS:
            raise IbscopeError(f"the time to wait for an answer is at least {_LEAST_PATIENCE_NS} ns")
        server = tested_program(program)
        ends = {"src": str(Flow.dst), "dst": str(Flow.src)} if server is REQUESTER else {}
        shared = scenario_for(server, None, None, ends | gathered(server, scenario, settings or {}))
        [connection] = Planner(shared).connections()
        super().__init__(
            _Medium(device, connection.paths[0], dial),
            server,
            connection,
            restart=restart,
            patience_ns=int(timeout_ns),
            strict=strict,
            seed=seed,
        )
