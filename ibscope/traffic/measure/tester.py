"""The tester's ports, and one trial on them."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Self

from ibscope import units
from ibscope.errors import IbscopeError, PortError, ScenarioError
from ibscope.ports.packet_socket import PROMISCUOUS, PacketSocket
from ibscope.traffic.generate.transmission import for_ports
from ibscope.traffic.measure import constants as c
from ibscope.traffic.measure.receiver import Arrivals, Receiver, trial_of
from ibscope.traffic.measure.remote import MOST_FLOWS, Remote
from ibscope.traffic.measure.results import Trial
from ibscope.traffic.measure.tables import Load, Tables
from ibscope.traffic.measure.templates import OPS, is_pause, with_frame_size
from ibscope.traffic.measure.transmitter import Transmitter
from ibscope.traffic.scenario.plan import Connection, Planner, host_pairs
from ibscope.traffic.scenario.schema import Scenario
from ibscope.traffic.sending import constants as sending
from ibscope.traffic.sending.port import Port
from ibscope.wire import inet
from ibscope.wire import numbers as n

_MOST_FLOWS, _MOST_STREAMS = 256, 4096
_TICK_SECONDS = 0.1
_NICENESS = -15
_EXPERIMENTAL_ETHERTYPE = 0x88B5


def check_flows(scenario: Scenario, has_two_hosts: bool) -> None:
    """Refuse what cannot be measured."""
    for number, flow in enumerate(scenario.flows, 1):
        if flow.carrier not in ("rocev2", "rocev1") or flow.protocol:
            raise ScenarioError(
                f"flow {number}: measure sends plain RoCE, not {flow.protocol or flow.carrier}"
            )
        if is_pause(flow) and has_two_hosts:
            raise ScenarioError(
                f"flow {number}: pauses leave by the receiving port, so it must be on this host"
            )
        if not is_pause(flow) and (others := [op for op in flow.op if op not in OPS]):
            raise ScenarioError(
                f"flow {number}: measure cannot send {others[0]}; use {', '.join(OPS)} or pfc"
            )
    if all(map(is_pause, scenario.flows)):
        raise ScenarioError("the scenario has only pauses; add a flow to measure")
    if len(scenario.flows) > (most := MOST_FLOWS if has_two_hosts else _MOST_FLOWS):
        raise ScenarioError(f"measure takes at most {most} flows{' between two hosts' * has_two_hosts}")
    if sum(flow.qps * len(host_pairs(flow)) for flow in scenario.flows) > _MOST_STREAMS:
        raise ScenarioError(f"measure takes at most {_MOST_STREAMS:,} QPs")


def ethernet_port(name: str) -> Port:
    port = Port(name)
    if port.is_ipoib:
        port.close()
        raise PortError(f"{name} is not an Ethernet port, so it carries no RoCE")
    return port


def _transmit(transmitter: Transmitter) -> None:
    with contextlib.suppress(PermissionError):  # Without the right, other work may make it fall behind.
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
    transmitter.run()


class Tester:
    """Sends on the first port, and receives on the second or, with only one, on a listening host."""

    def __init__(
        self,
        names: Sequence[str],
        scenario: Scenario,
        line_rate: int | None,
        settle_ns: int,
        notice: Callable[[str], None],
    ) -> None:
        if not 1 <= len(names) <= 2:
            raise IbscopeError("name two ports: the first sends and the second receives")
        check_flows(scenario, len(names) == 1)
        self.stop = threading.Event()
        self.tables: Tables  # of the latest trial
        self.origin_ns = 0  # when that trial's timeline begins, on the monotonic clock
        self._settle_ns, self._psn_offset = settle_ns, 0
        self._remote = self._far = None
        with contextlib.ExitStack() as cleanup:
            self._near = cleanup.enter_context(ethernet_port(names[0]))
            self.line_rate = line_rate or self._near.speed or scenario.link.speed
            if names[1:]:
                self._far = cleanup.enter_context(ethernet_port(names[1]))
                self._next_hop = self._far.mac
            else:
                small = with_frame_size(scenario, 256)
                self._remote = Remote(
                    self._near, for_ports(small, (self._near, None), lambda _: None).connections[0].ip
                )
                cleanup.callback(self._remote.close)
                self._remote.ask("hello")
                cleanup.callback(self._say_goodbye, self._remote)
                self._next_hop = self._remote.next_hop
                notice("latency is not measured between two hosts, since their clocks differ")
            self._cleanup = cleanup.pop_all()

    @staticmethod
    def _say_goodbye(remote: Remote) -> None:
        with contextlib.suppress(PortError):  # The listener may have ended before its answer got through.
            remote.ask("goodbye", attempts=4)

    def _connections(self, scenario: Scenario) -> list[Connection]:
        near, far = self._near.mac, self._next_hop
        flows = tuple(
            replace(
                flow, src_mac=flow.src_mac or (far if is_pause(flow) else near), dst_mac=flow.dst_mac or far
            )
            for flow in scenario.flows
        )
        return Planner(replace(scenario, flows=flows)).connections()

    def prepare(self, scenario: Scenario, frame_size: int | None) -> Tables:
        """Return a trial's tables, or raise if its frames do not fit the ports."""
        sized = with_frame_size(scenario, frame_size) if frame_size else scenario
        tables = Tables(self._connections(sized), frame_size, self._psn_offset)
        for size, ip in {(size, ip) for size, ip in tables.templates[:, [c.SIZE, c.IP]].tolist()}:
            for port in filter(None, (self._near, self._far)):
                port.check_frame(size, ip > inet.ETHERNET_SIZE)
        return tables

    def trial(
        self, scenario: Scenario, frame_size: int | None, load: Load, duration_ns: int | None
    ) -> Generator[Trial, None, Trial]:
        """Yield the results so far ten times a second, and return the final ones."""
        self.tables = tables = self.prepare(scenario, frame_size)
        tables.pace(load, self.line_rate, duration_ns)
        with contextlib.ExitStack() as cleanup:
            receiver: Receiver | Remote
            if self._remote:
                (receiver := self._remote).begin(tables, frame_size, self._psn_offset)
            else:
                assert self._far
                cleanup.callback((receiver := Receiver(self._far.name, tables)).close)
                self._teach_the_switch(self._far, tables)
            pauses = cleanup.enter_context(PacketSocket())
            pauses.join(self._near.index, PROMISCUOUS)
            pauses.attach_for_traffic(self._near.name, n.ETHERTYPE_MAC_CONTROL)
            backward = self._far.descriptors[0] if self._far else -1
            transmitter = Transmitter(tables, self._near.descriptors[0], backward, pauses.fileno())
            thread = threading.Thread(target=_transmit, args=(transmitter,), daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(setattr, transmitter, "halted", True)
            is_final = yield from self._watch(transmitter, thread, receiver.arrivals)
        self._raise_failure(transmitter.failure)
        outcome = self.line_rate, transmitter.overrun_ns, is_final
        arrivals = self._remote.end(tables, *outcome) if self._remote else receiver.arrivals()
        self.origin_ns = arrivals.counter.origin_ns if arrivals.counter else 0
        self._psn_offset += int((tables.lanes[:, c.QUEUED] // tables.lanes[:, c.STREAMS]).max()) + 1
        return trial_of(tables, arrivals, *outcome)

    def _watch(
        self, transmitter: Transmitter, thread: threading.Thread, arrivals: Callable[[], Arrivals]
    ) -> Generator[Trial, None, bool]:
        """Follow a trial until every packet has arrived or no more do. Return False if it was cut short."""
        received, progress_ns = -1, 0
        while not transmitter.failure:
            is_sending, transmitter.halted = thread.is_alive(), self.stop.is_set()
            now = trial_of(self.tables, arrivals(), self.line_rate, transmitter.overrun_ns, False)
            yield now
            for port in filter(None, (self._near, self._far)):
                port.check_link()
            total = sum(flow.received for flow in now.flows)
            if is_sending or total != received:
                received, progress_ns = total, time.monotonic_ns()
            elif not now.unaccounted or time.monotonic_ns() - progress_ns >= self._settle_ns:
                return True
            elif self.stop.is_set():
                break
            time.sleep(_TICK_SECONDS)
        return False

    def _teach_the_switch(self, far: Port, tables: Tables) -> None:
        """Send a frame from the receiving port on each VLAN, so that a switch need not flood the flows."""
        with PacketSocket() as link, contextlib.suppress(OSError):  # Flooded flows still arrive.
            link.attach(far.name, 0)
            for vlan in {path.vlan for path in tables.paths}:
                path = inet.Path(0, b"", b"", far.mac, self._near.mac, vlan=vlan)
                link.send(inet.ethernet(path, _EXPERIMENTAL_ETHERTYPE).ljust(inet.SHORTEST_FRAME, b"\0"))

    def _raise_failure(self, failure: int) -> None:
        name, patience = self._near.name, units.duration(sending.PATIENCE_NS)
        if failure == c.STAYED_PAUSED:
            raise PortError(f"the device kept {name} paused for {patience}; obey_pause = false sends anyway")
        if failure == sending.QUEUE_STAYED_FULL:
            raise PortError(f"{name} took no frame for {patience}: it is paused, or it drops this frame")
        if failure:
            self._near.check_link()
            raise PortError(f"cannot send on {name}: {os.strerror(failure)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
