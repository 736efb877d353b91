"""A device under test, beyond one of this host's ports."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Self

from ibscope.errors import IbscopeError, PortError
from ibscope.traffic.conformance.live import LiveMedium
from ibscope.traffic.conformance.needs import CARRIERS, PROGRAMS
from ibscope.traffic.conformance.requests import PACKETS
from ibscope.traffic.conformance.suite import PATIENCE_NS, Suite
from ibscope.traffic.conformance.verdicts import Unreachable
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.peer import station
from ibscope.traffic.peer.roles import BY_HAND, Program, program_named
from ibscope.traffic.peer.sessions import CLIENT
from ibscope.traffic.peer.wire import rival
from ibscope.traffic.scenario.drafts import Draft, typed
from ibscope.traffic.scenario.schema import Scenario
from ibscope.traffic.sending.port import Port, next_hop

KEYS = ("src", "dst_mac", "vlan", "priority", "dscp", "ttl", "src_port", "pkey", "mtu")
MANUAL_KEYS = ("src_qp", "dst_qp", "psn", "rkey", "address", "op")
_SPELLINGS = {"dst_mac": "--set dst_mac=MAC", "src": "--set src=ADDRESS", "mtu": "--set mtu=N"}
_MESSAGES = 1000  # more than any case sends, for a server that counts them
_RESTART_SECONDS, _RETRY_SECONDS = 60, 0.2


def read_settings(words: Iterable[str]) -> dict[str, object]:
    settings = {}
    for setting in words:
        key, equals, value = setting.partition("=")
        if not equals:
            raise IbscopeError(f"write {setting[:40]!r} as KEY=VALUE, such as mtu=4096")
        settings[key.strip()] = typed(value.strip())
    return settings


def scenario_for(
    program: Program, carrier: str, port: int | None, settings: Mapping[str, object]
) -> Scenario:
    """Return a scenario of one flow, which holds the settings that all cases share."""
    if carrier not in CARRIERS:
        raise IbscopeError(f"the carrier is one of {', '.join(CARRIERS)}; not {carrier[:40]!r}")
    allowed = KEYS + MANUAL_KEYS * (program.connects == BY_HAND)
    if unknown := [key for key in settings if key not in allowed]:
        raise IbscopeError(
            f"a test of {program.name} takes no {unknown[0][:40]!r}; it takes {', '.join(allowed)}"
        )
    keys = {key: value for key, value in settings.items() if key != "src"}
    scenario = load_scenario(
        Draft({"flow": [{"carrier": carrier, "op": (*program.ops, "write")[0], **keys}]})
    )
    [flow] = scenario.flows
    flow = replace(flow, size=flow.size.fixed(PACKETS * flow.mtu), port=port or program.port, count=_MESSAGES)
    if program.shares_bootstrap and "size" in program.defaults:  # Match a stock perftest server's size.
        flow = replace(flow, size=flow.size.fixed(int(str(program.defaults["size"]))))
    scenario = replace(scenario, flows=(flow,))
    station.check_scenario(scenario)
    station.usable(program, flow)
    return scenario


def _run_command(command: str, case: str) -> None:
    """Run the restart command. Its errors go to a file, since its server would hold a pipe open."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=os.environ | {"IBSCOPE_CASE": case},
            start_new_session=True,
        )
        try:
            status = process.wait(_RESTART_SECONDS)
        except subprocess.TimeoutExpired:
            raise IbscopeError(
                f"the restart command ran for {_RESTART_SECONDS} s; it must leave the server in the"
                " background"
            ) from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if status:
            errors.seek(0)
            said = errors.read(1 << 16).decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise IbscopeError(f"the restart command ended with status {status}" + f": {said}" * bool(said))


class Target(Suite):
    """Holds the port open until it is closed. `warning` says what on this host may spoil the test."""

    def __init__(
        self,
        interface: str,
        address: str,
        *,
        program: str = "ibscope",
        carrier: str = "rocev2",
        port: int | None = None,
        restart: str | Callable[[str], object] | None = None,
        timeout_ns: int = PATIENCE_NS,
        strict: bool = False,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if program not in PROGRAMS:
            raise IbscopeError(f"there is no test for {program[:40]!r}; choose from {', '.join(PROGRAMS)}")
        if not 10**7 <= timeout_ns <= 60 * 10**9:
            raise IbscopeError("the time to wait for an answer is from 10 ms to 60 s")
        server, target, settings = program_named(program), station.parse_address(address), settings or {}
        scenario, uses_roce = scenario_for(server, carrier, port, settings), carrier != "iwarp"
        given = station.parse_address(str(settings["src"])) if "src" in settings else None
        [flow], vlan = scenario.flows, scenario.flows[0].vlan
        # A device may answer ARP only once the restart command has run.
        self._unresolved = target if uses_roce and not flow.dst_mac else None
        scenario = replace(scenario, flows=(replace(flow, dst_mac=flow.dst_mac or bytes(6)),))
        with station.advising(**_SPELLINGS), contextlib.ExitStack() as cleanup:
            self._port = opened = cleanup.enter_context(Port(interface))
            source = station.source_for(opened, target, given)
            if source == target:
                raise IbscopeError(f"{target} is this host's own address; name the device's")
            own = cleanup.enter_context(station.station(opened, [source], uses_roce, vlan))
            [connection] = own.planned(scenario, source, target, CLIENT)
            self.warning = rival(opened.name) if uses_roce else None
            self._cleanup = cleanup.pop_all()
        super().__init__(
            LiveMedium(own, source, target, vlan),
            server,
            connection,
            restart=partial(_run_command, restart) if isinstance(restart, str) else restart,
            patience_ns=timeout_ns,
            strict=strict,
        )

    def _find_target(self, start_up_ns: int) -> None:
        until, (forth, back) = self._medium.now() + start_up_ns, self._connection.paths
        while self._unresolved:
            try:
                with station.advising(**_SPELLINGS):
                    mac = next_hop(self._port, self._unresolved, self._connection.flow.vlan)
            except PortError as error:
                if self._medium.now() >= until:
                    raise Unreachable(str(error)) from None
                time.sleep(_RETRY_SECONDS)
            else:
                self._connection.paths = forth._replace(destination_mac=mac), back._replace(source_mac=mac)
                self._unresolved = None

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
