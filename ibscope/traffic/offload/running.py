"""Has an RDMA adapter carry out a scenario's operations, by running perftest."""

import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ibscope.capture.port_hints import state_hint
from ibscope.errors import IbscopeError, PortError
from ibscope.ports.sysfs import RdmaPort, discover, unknown_port
from ibscope.traffic.offload import perftest
from ibscope.traffic.scenario.schema import Flow, Scenario

CONNECT_SECONDS = 10  # the listener needs a moment between its runs
_RETRY_SECONDS = 0.2
_NOBODY_LISTENS = re.compile("Couldn't connect to|Unable to perform rdma_client function")
_IPV6 = "--ipv6-addr"
_PROTOCOLS = {"rocev2": "roce", "rocev1": "roce"}
_PROTOCOL_NAMES = {"ib": "InfiniBand", "roce": "RoCE", "iwarp": "iWARP"}


@dataclass(frozen=True)
class Run:
    flow: int
    op: str
    size: int
    qps: int
    messages: int
    bytes: int  # Payload only, since perftest counts neither packets nor headers.
    duration_ns: int
    throughput_bps: int
    command: str


@dataclass(frozen=True)
class Offloaded:
    """The totals of the runs that finished. Their set-up is not in the duration."""

    device: str
    messages: int
    bytes: int
    duration_ns: int
    throughput_bps: int
    interrupted: bool
    runs: tuple[Run, ...]


def offload(
    scenario: Scenario,
    device: str,
    *,
    peer: str | None = None,
    listen: bool = False,
    rate: int | None = None,
    pps: float | None = None,
    notice: Callable[[str], None] = lambda _: None,
) -> Offloaded:
    """Run a scenario on an adapter.

    One host listens, and the other names it as `peer`. `rate` is in payload bits a second.
    """
    port = _active_port(device)
    if listen == (peer is not None):
        raise IbscopeError(
            "--device needs two hosts: run this with --listen on one, and with --connect ADDRESS on the other"
        )
    if peer is not None and not re.fullmatch(r"[\w:][\w.:%-]*", peer, re.ASCII):
        raise IbscopeError(f"{peer[:60]!r} is not an address or a host name")
    jobs = perftest.plan(scenario, port, rate, pps, listen)
    for job in jobs:
        if not shutil.which(job.command[0]):
            raise PortError(f"--device needs {job.command[0]}; install the perftest package")
    jobs = [_for_family(job, scenario.flows[job.flow - 1], peer) for job in jobs]
    for caveat in _caveats(scenario, port, len(jobs)):
        notice(caveat)
    runs, interrupted = [], False
    try:
        for job in jobs:
            command = [*job.command, *([peer] if peer else [])]
            notice(f"{'running' if peer else 'waiting for the other host in'}: {shlex.join(command)}")
            runs.append(_run(job, command, peer))
    except KeyboardInterrupt:
        interrupted = True
    size, duration = sum(run.bytes for run in runs), sum(run.duration_ns for run in runs)
    messages = sum(run.messages for run in runs)
    return Offloaded(
        port.name, messages, size, duration, _bandwidth(size, duration), interrupted, tuple(runs)
    )


def _for_family(job: perftest.Job, flow: Flow, peer: str | None) -> perftest.Job:
    """Add perftest's IPv6 flag if the peer needs it. A listener on IPv6 takes IPv4 clients too."""
    if ":" not in (peer or str(flow.dst)):
        return job
    if _IPV6 in _execute([job.command[0], "--help"]).stdout:
        return replace(job, command=(*job.command, _IPV6))
    if peer:
        raise PortError(
            f"this {job.command[0]} sets up only over IPv4; install perftest 23.07 or later, or give"
            " --connect the other host's IPv4 address, where an IPv6 --src still makes the RDMA traffic IPv6"
        )
    return job


def _active_port(device: str) -> RdmaPort:
    ports = discover()
    if (port := ports.rdma_port(device)) is None:
        if owner := next((port for port in ports.rdma if device in port.netdevs), None):
            raise PortError(f"{device}: is an interface; its RDMA device is {owner.name}")
        raise unknown_port(device, "RDMA device", [port.name for port in ports.rdma])
    if hint := state_hint(port):
        raise PortError(f"{port.name}: the port is not active. {hint}")
    return port


def _caveats(scenario: Scenario, port: RdmaPort, runs: int) -> Iterator[str]:
    if any(_PROTOCOLS.get(flow.carrier, flow.carrier) != port.protocol for flow in scenario.flows):
        yield (
            f"{port.name} carries it as {_PROTOCOL_NAMES.get(port.protocol, 'it can')}, not as the scenario's"
            " carrier"
        )
    if keys := dict.fromkeys(key for flow in scenario.flows for key in perftest.ignored_keys(flow)):
        yield f"perftest has no setting for {', '.join(keys)}; the adapter's own applies"
    if runs > 1:
        yield f"perftest has one operation and size in a run, so {runs} runs follow one another"


def _bandwidth(size: int, duration_ns: int) -> int:
    return size * 8_000_000_000 // duration_ns if duration_ns else 0


def _run(job: perftest.Job, command: list[str], peer: str | None) -> Run:
    give_up = time.monotonic() + CONNECT_SECONDS
    while (
        (done := _execute(command)).returncode and peer and _NOBODY_LISTENS.search(done.stderr + done.stdout)
    ):
        if time.monotonic() > give_up:
            how = "--listen" + " and IPv6 addresses in it" * (":" in peer)
            raise PortError(
                f"nothing listens on {peer}; run the same scenario there with {how}, "
                f"or with that host's own device: {shlex.join(job.command)}"
            )
        time.sleep(_RETRY_SECONDS)
    if done.returncode:
        raise PortError(f"{command[0]} failed: {_complaint(done)}")
    # Whether its own count is for one QP or for all depends on its version. Success means that all were done.
    messages = job.count * job.qps
    if (found := perftest.measured(done.stdout, messages)) is None:
        raise PortError(
            f"{command[0]} ended without a result that ibscope can read; run it by hand to see why"
        )
    size, duration = found
    total = messages * size
    return Run(
        job.flow,
        job.op,
        size,
        job.qps,
        messages,
        total,
        duration,
        _bandwidth(total, duration),
        shlex.join(command),
    )


def _execute(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise PortError(f"cannot run {command[0]}: {error.strerror}") from None


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    """Return why perftest failed: its first errors, or else the last line of its output."""
    errors, output = (
        [line.strip() for line in text.splitlines() if line.strip(" -\t")]
        for text in (done.stderr, done.stdout)
    )
    return "; ".join(errors[:3] or output[-1:])[:300] or f"status {done.returncode}"
