"""A scenario as perftest command lines, and perftest's report as numbers."""

import math
import re
from collections import Counter
from dataclasses import dataclass, fields
from decimal import Decimal

from ibscope.errors import PortError, ScenarioError
from ibscope.ports.sysfs import Gid, RdmaPort
from ibscope.traffic.scenario.schema import ATOMICS, Flow, Scenario, Sniffer
from ibscope.traffic.scenario.values import ENDLESS

# What perftest's parser accepts.
MESSAGES = range(5, 100_000_001)
SIZES = range(1, 1 << 31)
QPS = 16384
DEPTH = 15000
GID_INDEX = 64

_PROGRAMS = {
    "write": ("ib_write_bw",),
    "read": ("ib_read_bw",),
    "send": ("ib_send_bw",),
    "fetch-add": ("ib_atomic_bw", "-A", "FETCH_AND_ADD"),
    "compare-swap": ("ib_atomic_bw", "-A", "CMP_AND_SWAP"),
}
# The keys that reach perftest, or that the device and the peer's address stand in for.
_APPLIED = {"carrier", "src", "dst", "transport", "op", "size", "count", "qps", "mtu", "rate", "cm", "port"}
_APPLIED |= {"depth", "timeout", "priority", "dscp", "ecn", "grh"}
_REPORT = re.compile(
    r"BW average\[Gb/sec\].*?^ *(\d+) +\d+ +\S+ +(\d+\.\d+)\s+(\d+\.\d+)", re.MULTILINE | re.DOTALL | re.ASCII
)


@dataclass(frozen=True)
class Job:
    """One run of perftest. Both ends use the same command; the requester adds the peer's address."""

    flow: int
    op: str
    size: int
    qps: int
    count: int  # The number of messages for each QP.
    command: tuple[str, ...]


def plan(
    scenario: Scenario,
    port: RdmaPort,
    rate: int | None = None,
    pps: float | None = None,
    listen: bool = False,
) -> list[Job]:
    if scenario.faults or scenario.capture != Sniffer():
        raise ScenarioError("perftest cannot make faults; remove [[fault]] and [capture], or use -w or -i")
    jobs = []
    for number, flow in enumerate(scenario.flows, 1):
        try:
            _check(flow, port)
            for (op, size), count in _shares(flow).items():
                options = [
                    *_options(flow, port, op, size, count, listen),
                    *_pacing(flow, op, size, rate, pps),
                ]
                jobs.append(Job(number, op, size, flow.qps, count, (*_PROGRAMS[op], *map(str, options))))
        except ScenarioError as error:
            raise ScenarioError(f"flow {number}: {error}") from None
    return jobs


def ignored_keys(flow: Flow) -> list[str]:
    """Return the keys that the flow sets, but that the adapter or perftest decides."""
    return [
        key.name
        for key in fields(flow)
        if key.metadata and key.name not in _APPLIED and getattr(flow, key.name) != key.default
    ]


def _uses_cm(flow: Flow, port: RdmaPort) -> bool:
    return flow.cm or port.protocol == "iwarp"  # iWARP can connect only by CM.


def _check(flow: Flow, port: RdmaPort) -> None:
    if flow.carrier == "ipoib":
        raise ScenarioError("perftest sends no IP; send IPoIB through its interface, such as with -i ib0")
    if unknown := [op for op in flow.op if op not in _PROGRAMS]:
        raise ScenarioError(f"perftest has no op {unknown[0]}; it has {', '.join(_PROGRAMS)}")
    if flow.pattern != "pair":
        raise ScenarioError(f"perftest joins two hosts, so it cannot make the {flow.pattern} pattern")
    if flow.count == ENDLESS:
        raise ScenarioError("perftest reports only at its end; give a count instead of endless")
    if flow.qps > QPS:
        raise ScenarioError(f"perftest takes at most {QPS:,} qps")
    if port.protocol == "iwarp" and flow.transport != "rc":
        raise ScenarioError(f"{port.name} is an iWARP device, which has only the rc transport")
    if _uses_cm(flow, port) and flow.transport in ("uc", "xrc"):
        raise ScenarioError(f"perftest cannot set up {flow.transport} with CM; leave out cm")
    if any(low != high for low, high, _ in flow.size.choices):
        raise ScenarioError("perftest cannot draw sizes from a range; give one size, or a list")


def _shares(flow: Flow) -> Counter[tuple[str, int]]:
    """Count a QP's messages by operation and size, since a run of perftest has only one of each."""
    ops, choices = flow.op, flow.size.choices
    total = sum(weight for _, _, weight in choices)
    if total:
        turns = [(op, size, weight) for size, _, weight in choices for op in ops]
    else:
        period = math.lcm(len(ops), len(choices))
        turns = [(ops[turn % len(ops)], choices[turn % len(choices)][0], 1) for turn in range(period)]
    whole = sum(weight for _, _, weight in turns)
    counts = [flow.count * weight // whole for _, _, weight in turns]
    left = flow.count - sum(counts)
    shares: Counter[tuple[str, int]] = Counter()
    for turn, (op, size, _) in enumerate(turns):
        shares[op, 8 if op in ATOMICS else size] += counts[turn] + (turn < left)
    for (op, size), count in (+shares).items():
        if size not in SIZES:
            raise ScenarioError(f"perftest takes sizes from {SIZES[0]} to {SIZES[-1]:,} bytes")
        if count not in MESSAGES:
            raise ScenarioError(
                f"perftest sends from {MESSAGES[0]} to {MESSAGES[-1]:,} messages of a kind, "
                f"and the count gives {count:,} of {op} with size {size:,}; change it with --count"
            )
    return +shares


def _options(flow: Flow, port: RdmaPort, op: str, size: int, count: int, listen: bool) -> list[object]:
    options: list[object] = ["-d", port.device, "-i", port.number, "-c", flow.transport.upper()]
    options += ["-n", count, "-q", flow.qps]
    # -F: a CPU that changes speed is no error. -N: finding the peak takes time quadratic in the count.
    options += ["-F", "-N", "--report_gbits"]
    traffic_class = flow.dscp << 2 | flow.ecn
    if op not in ATOMICS:
        options += ["-s", size]
    if port.protocol != "iwarp":
        options += ["-m", flow.mtu]
    if _uses_cm(flow, port):
        options += ["-R"] if port.protocol == "ib" else ["-R", "-T", traffic_class]
    elif port.protocol == "roce" or flow.grh:
        options += [
            "-x",
            _gid(flow, port, listen).index if port.protocol == "roce" else 0,
            f"--tclass={traffic_class}",
        ]
    if flow.priority is not None:
        options += ["-S", flow.priority]
    if flow.depth is not None:
        options += ["-t", min(flow.depth, DEPTH)]
    if flow.timeout is not None:  # 4.096 µs times a power of two
        options += ["-u", min(max(round(math.log2(max(flow.timeout, 1) / 4096)), 1), 31)]
    if flow.port != Flow.port:  # Otherwise perftest keeps its own port, to suit a plain perftest.
        options += ["-p", flow.port]
    return options


def _gid(flow: Flow, port: RdmaPort, listen: bool) -> Gid:
    """Choose the port's GID that the flow names, or else a routable one of the same address family."""
    version = 1 if flow.carrier == "rocev1" else 2
    own, other = map(str, (flow.dst, flow.src) if listen else (flow.src, flow.dst))
    usable = [gid for gid in port.gids if gid.roce_version == version and gid.index <= GID_INDEX]
    if not usable:
        raise PortError(
            f"{port.name}: it has no RoCE v{version} GID that perftest can use; see `ibscope ports`"
        )
    return max(
        usable,
        key=lambda gid: (
            own in (gid.ipv4, gid.gid),
            listen and other in (gid.ipv4, gid.gid),
            not gid.gid.startswith("fe80:"),
            (":" in own) == (not gid.ipv4),
        ),
    )


def _pacing(flow: Flow, op: str, size: int, rate: int | None, pps: float | None) -> list[str]:
    """Return the flags of perftest's software rate limiter, since adapters offer only a few fixed rates."""
    if pps:
        messages = round(pps / math.ceil(size / flow.mtu))
    elif bits := rate or flow.rate:
        messages = round(bits / (8 * size))
    else:
        return []
    if op in ATOMICS:
        raise ScenarioError("perftest cannot pace atomics; leave out the rate")
    if not 1 <= messages < 1 << 31:
        raise ScenarioError(
            f"perftest cannot pace {messages:,} messages a second; change the rate or the size"
        )
    burst = min(max(messages // 1000, 1), DEPTH)  # about a millisecond's worth
    return ["--rate_limit_type=SW", "--rate_units=p", f"--rate_limit={messages}", f"--burst_size={burst}"]


def measured(output: str, messages: int) -> tuple[int, int] | None:
    """Return the size that perftest really used, and the nanoseconds that so many messages took."""
    if not (row := _REPORT.search(output)):
        return None
    size, gigabits, millions = int(row[1]), Decimal(row[2]), Decimal(row[3])
    # It prints no time, only two rounded rates. The one with more digits gives the better time.
    if millions and len(millions.as_tuple().digits) >= len(gigabits.as_tuple().digits):
        return size, round(messages * 1000 / millions)
    return (size, round(messages * size * 8 / gigabits)) if gigabits else None
