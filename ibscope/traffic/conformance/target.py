"""A device under test, beyond one of this host's ports."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Self

from ibscope.errors import IbscopeError, PortError
from ibscope.traffic.conformance.live import LiveMedium
from ibscope.traffic.conformance.settings import gathered, scenario_for, tested_program
from ibscope.traffic.conformance.suite import PATIENCE_NS, Suite
from ibscope.traffic.conformance.verdicts import Unreachable
from ibscope.traffic.peer import station
from ibscope.traffic.peer.sessions import CLIENT
from ibscope.traffic.peer.wire import rival
from ibscope.traffic.scenario import library
from ibscope.traffic.sending.port import Port, next_hop

_SPELLINGS = {"dst_mac": "--set dst_mac=MAC", "src": "--set src=ADDRESS", "mtu": "--set mtu=N"}
_RESTART_SECONDS, _RETRY_SECONDS = 60, 0.2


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
        address: str | None = None,
        *,
        scenario: library.Source | None = None,
        program: str = "ibscope",
        carrier: str | None = None,
        port: int | None = None,
        restart: str | Callable[[str], object] | None = None,
        timeout_ns: int = PATIENCE_NS,
        strict: bool = False,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if not 10**7 <= timeout_ns <= 60 * 10**9:
            raise IbscopeError("the time to wait for an answer is from 10 ms to 60 s")
        settings = gathered(server := tested_program(program), scenario, settings or {})
        if not (address := address or str(settings.get("dst", ""))):
            raise IbscopeError("name the device, as in --target 192.0.2.2")
        target = station.parse_address(address)
        self.address = str(target)
        given = station.parse_address(str(settings["src"])) if "src" in settings else None
        keys = {key: value for key, value in settings.items() if key not in ("src", "dst")}
        shared = scenario_for(server, carrier, port, keys)
        [flow] = shared.flows
        vlan, uses_roce = flow.vlan, flow.carrier != "iwarp"
        # A device may answer ARP only once the restart command has run.
        self._unresolved = target if uses_roce and not flow.dst_mac else None
        shared = replace(shared, flows=(replace(flow, dst_mac=flow.dst_mac or bytes(6)),))
        with station.advising(**_SPELLINGS), contextlib.ExitStack() as cleanup:
            self._port = opened = cleanup.enter_context(Port(interface))
            source = station.source_for(opened, target, given)
            if source == target:
                raise IbscopeError(f"{target} is this host's own address; name the device's")
            own = cleanup.enter_context(station.station(opened, [source], uses_roce, vlan))
            [connection] = own.planned(shared, source, target, CLIENT)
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
