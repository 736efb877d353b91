"""What a scenario's keys mean together: defaults that depend on others, and combinations that cannot work."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from ipaddress import IPv6Address, ip_address
from typing import Any

from ibscope import limits, units
from ibscope.decode.kinds import COUNT
from ibscope.errors import IbscopeError
from ibscope.traffic.endpoints import ipoib
from ibscope.traffic.endpoints.settings import CNP_DSCP
from ibscope.traffic.endpoints.verbs import PATTERN_SIZE
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import (
    ATOMICS,
    MEMORY_SLOTS,
    MESSAGE_FAULTS,
    STREAMS,
    VERBS,
    Fault,
    Flow,
    Link,
)
from ibscope.traffic.scenario.triggers import unfit
from ibscope.traffic.scenario.values import Address, Sizes
from ibscope.wire import inet

_PATH_MTUS = (256, 512, 1024, 2048, 4096)
_OPERATIONS = {
    "rc": VERBS,
    "xrc": tuple(op for op in VERBS if op not in ("flush", "atomic-write")),
    "uc": ("send", "send-imm", "write", "write-imm"),
    "ud": ("send", "send-imm"),
    "iwarp": ("send", "send-inv", "write", "write-imm", "read", *ATOMICS),
    "ipoib": ("send", "ping"),
}
_MOST_RING_MESSAGES = 1_000_000
_ONLY_ON = {
    **dict.fromkeys(("markers", "crc", "mpa_revision", "peer_to_peer", "mss"), ("iwarp",)),
    **dict.fromkeys(
        ("pkey", "qkey", "psn", "src_qp", "dst_qp", "credits"), ("rocev2", "rocev1", "ib", "ipoib")
    ),
    **dict.fromkeys(("mode", "dst_mode", "join", "group_mtu"), ("ipoib",)),
    "grh": ("ib", "ipoib"),
    "vlan": ("rocev2", "rocev1", "iwarp"),
}
_FAULT_KEYS = {
    "delay": ("delay", "slow-answer"),
    "by": ("reorder",),
    "mtu": ("mtu-limit",),
    "reason": ("cm-reject",),
    "field": ("override", "port-errors"),
    "value": ("override", "wrong-rkey", "wrong-pkey", "wrong-qkey", "error-status", "port-errors"),
}
_HOSTS = {4: ("192.0.2.1", "192.0.2.2"), 6: ("2001:db8::1", "2001:db8::2")}


class Mistake(Exception):
    """A wrong key. Loading adds the line or flag where the key was set."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(reason)
        self.key = key


def _require(condition: object, key: str, reason: str) -> None:
    if not condition:
        raise Mistake(key, reason)


def _listed(words: Collection[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} or {last}" if first else last


def with_generator(flow: Flow, generators: Mapping[str, ProtocolGenerator]) -> Flow:
    """Return the flow with the generator that its `protocol` names."""
    try:
        name = values.choice(*generators)(flow.protocol)
    except IbscopeError as error:
        raise Mistake("protocol", str(error)) from None
    return replace(flow, protocol=name, generator=generators[name])


def settled_flow(flow: Flow, given: Collection[str], link: Link) -> Flow:
    """Fill in the defaults that depend on other keys, and raise Mistake if the keys do not go together."""
    _require(flow.protocol or "service_time" not in given, "service_time", "needs a protocol, such as nvme")
    for key in ("dcbx", "pfc", "dst_pfc", "willing"):
        _require(flow.protocol == "dcbx" or key not in given, key, 'needs protocol = "dcbx"')
    if generator := flow.generator:
        flow = replace(
            flow, **{key: value for key, value in generator.defaults(flow).items() if key not in given}
        )
        given = {*given, *generator.defaults(flow).keys() & {"op", "size", "mtu"}}
        _require(
            flow.carrier in generator.carriers,
            "carrier",
            f"{generator.name} needs {_listed(generator.carriers)}",
        )
        _require(
            set(flow.op) <= set(generator.ops), "op", f"{generator.name} has only {_listed(generator.ops)}"
        )
        if objection := generator.objection(flow):
            raise Mistake(*objection)
    for key, carriers in _ONLY_ON.items():
        _require(
            key not in given or flow.carrier in carriers,
            key,
            f"is for carrier {_listed(carriers)}; remove it",
        )
    flow = replace(flow, **_addresses(flow, given))
    defaults: dict[str, Any] = {}
    if flow.carrier == "ipoib":
        _require(flow.transport in ("rc", "ud"), "transport", "ipoib has only ud, and rc in connected mode")
        is_connected = flow.mode == "connected" or (
            "mode" not in given and flow.transport == "rc" and "transport" in given
        )
        flow = replace(flow, mode="connected" if is_connected else "datagram")
        is_connected = "datagram" not in flow.modes
        flow = replace(flow, transport="rc" if is_connected else "ud", cm=is_connected)
        if flow.group_mtu is not None:
            _require(flow.join, "group_mtu", "needs join = true")
            _require(flow.group_mtu in _PATH_MTUS, "group_mtu", "must be 256, 512, 1024, 2048 or 4096")
        defaults = {"op": ("send",), "mtu": 2048, "size": Sizes.fixed(1024), "dscp": 0, "ecn": 0}
    elif flow.transport == "ud":
        defaults = {"op": ("send",), "size": Sizes.fixed(flow.mtu)}
    if flow.is_stream:
        pause = flow.pause_ns(link.speed)
        defaults["interval"] = {"cnp": 50_000, "arp": 10**6}.get(flow.op[0]) or max(pause // 2, 1000)
        defaults["priority"] = 3 if flow.op == ("pfc",) else None
        if flow.op == ("cnp",) and flow.is_ethernet:
            defaults["dscp"] = CNP_DSCP
    elif flow.credits:
        _require(flow.transport in ("rc", "xrc"), "credits", "come in ACKs, so they need transport rc or xrc")
        defaults["receives"] = 16
    if flow.is_multicast and not flow.is_stream:
        _require(
            flow.transport == "ud" and not flow.cm,
            "dst",
            f'{flow.dst} is a multicast group; use transport = "ud", without cm',
        )
        defaults["dst_mac"] = inet.group_mac(ip_address(flow.dst).packed)
    flow = replace(flow, **{key: value for key, value in defaults.items() if key not in given})
    (_check_stream if flow.is_stream else _check_messages)(flow)
    _require(
        flow.burst == 1 or flow.interval or flow.compute,
        "burst",
        'needs an interval between bursts, like interval = "1ms"',
    )
    _check_ring(flow)
    _require(not flow.is_ethernet or (flow.priority or 0) < 8, "priority", "Ethernet has only 0 to 7")
    _require(flow.timeout != 0, "timeout", 'must be above 0, like "67ms"')
    _require(not flow.peer_to_peer or flow.mpa_revision == 2, "peer_to_peer", "needs mpa_revision = 2")
    for key, first in (("src_qp", flow.src_qp), ("dst_qp", flow.dst_qp)):
        _require(
            not first or first + connection_count(flow) <= 1 << 24,
            key,
            "leaves no room for the other QPs; lower it",
        )
    return flow


def _family(address: Address) -> int:
    return 0 if isinstance(address, int) else address.version


def _addresses(flow: Flow, given: Collection[str]) -> dict[str, Any]:
    hosts = () if isinstance(flow.hosts, int) else flow.hosts
    named = [(key, getattr(flow, key)) for key in ("src", "dst") if key in given] + [
        ("hosts", each) for each in hosts
    ]
    family = _family(named[0][1]) if named else {"ib": 0, "rocev1": 6}.get(flow.carrier, 4)
    for key, address in named:
        _require(
            _family(address) == family, key, f"{address} and {named[0][1]} are different kinds of address"
        )
        _require(
            family or flow.carrier == "ib",
            key,
            f'{address} is a LID; write an address like "192.0.2.1", or use carrier ib',
        )
    usual: list[Address] = [ip_address(each) for each in _HOSTS[family]] if family else [1, 2]
    if family == 6 and flow.carrier in ("rocev1", "ib"):
        usual = [IPv6Address("fe80::1"), IPv6Address("fe80::2")]
    src = flow.src if "src" in given else usual["dst" in given and flow.dst == usual[0]]
    dst = flow.dst if "dst" in given else usual[src != usual[1]]
    _require(
        "hosts" not in given or flow.pattern != "pair", "hosts", "needs a pattern: incast, ring or all-to-all"
    )
    if flow.pattern != "pair":
        _require(
            not hosts or len(set(hosts)) == len(hosts) > 1, "hosts", "needs two or more different addresses"
        )
        highest = {0: 0xBFFF, 4: 1 << 32, 6: 1 << 128}[family]
        _require(
            hosts or int(src) + host_count(flow) <= highest,
            "hosts",
            f"there are not so many addresses from {src} up",
        )
        dst = dst if "dst" in given else hosts[0] if hosts else src
    return {"src": src, "dst": dst}


def host_count(flow: Flow) -> int:
    return flow.hosts if isinstance(flow.hosts, int) else len(flow.hosts)


def connection_count(flow: Flow) -> int:
    """Return how many connections a flow makes. For an incast it may count one pair too many."""
    hosts = host_count(flow)
    return flow.qps * {"pair": 1, "all-to-all": hosts * (hosts - 1)}.get(flow.pattern, hosts)


def _check_ring(flow: Flow) -> None:
    for key in ("compute", "speeds"):
        _require(not getattr(flow, key) or flow.pattern == "ring", key, 'needs pattern = "ring"')
    _require(not flow.jitter or flow.compute, "jitter", 'needs compute, like compute = "5us"')
    _require(not (flow.speeds and flow.rate), "speeds", "and rate both set the pace; remove one")
    if flow.compute:
        _require(not flow.interval, "compute", "and interval both time the bursts; remove one")
        is_plain = not (flow.is_stream or flow.protocol or flow.carrier == "ipoib" or "read" in flow.op)
        _require(is_plain, "compute", "is for WRITEs and SENDs, without a protocol or IPoIB")
        _require(
            flow.count * host_count(flow) <= _MOST_RING_MESSAGES,
            "count",
            f"with compute, count times hosts may be at most {_MOST_RING_MESSAGES:,}",
        )


def _check_stream(flow: Flow) -> None:
    op = flow.op[0]
    _require(len(flow.op) == 1, "op", f"{op} cannot take turns with others; give it a [[flow]] of its own")
    carriers = ("rocev2", "rocev1", "ib") if op == "cnp" else ("rocev2", "rocev1", "iwarp")
    _require(flow.carrier in carriers, "op", f"{op} needs carrier {_listed(carriers)}")
    _require(
        op != "arp" or (_family(flow.src) == 4 and flow.carrier != "rocev1"), "op", "arp needs IPv4 addresses"
    )
    _require(flow.interval, "interval", 'must be above 0, like "100us"')
    _require(not flow.cm, "cm", f"{op} makes no connection; remove it")


def _check_messages(flow: Flow) -> None:
    kind = flow.carrier if flow.carrier in _OPERATIONS else flow.transport
    for op in flow.op:
        _require(
            op not in STREAMS, "op", f"{op} cannot take turns with others; give it a [[flow]] of its own"
        )
        _require(
            op in _OPERATIONS[kind], "op", f"{kind} has no {op}; choose from {', '.join(_OPERATIONS[kind])}"
        )
    if flow.carrier == "iwarp":
        _require(flow.transport == "rc", "transport", "iwarp has only rc")
        _require(not flow.cm, "cm", "iwarp connects with TCP and MPA; remove it")
    else:
        _require(
            flow.mtu in _PATH_MTUS, "mtu", f"{flow.mtu} is not a path MTU; use 256, 512, 1024, 2048 or 4096"
        )
    is_aligned = flow.address % 8 == 0 or not {*ATOMICS, "atomic-write"} & set(flow.op)
    _require(
        is_aligned, "address", "atomics need a multiple of 8; an override fault on the field can break that"
    )
    end = flow.address + MEMORY_SLOTS * (flow.size.largest + PATTERN_SIZE)
    _require(end < 1 << 64, "address", "leaves no room for the messages; lower it")
    largest = flow.mtu if flow.transport == "ud" else values.LARGEST_MESSAGE
    fix = "lower it, or raise mtu"
    if flow.carrier == "ipoib":
        _require(len(flow.op) == 1, "op", "ipoib takes one op for a flow")
        _require(flow.qps == 1, "qps", "ipoib has one QP for each peer; remove it")
        link_mtu = ipoib.CONNECTED_MTU if flow.cm else flow.mtu - ipoib.HEADER_SIZE
        largest, fix = (
            link_mtu - (28 if _family(flow.src) == 4 else 48),
            "lower it"
            + ', or use mode = "connected"' * (not flow.cm)
            + " on both ends" * (len(set(flow.modes)) > 1),
        )
    _require(flow.size.largest <= largest, "size", f"a datagram holds at most {largest:,} bytes here; {fix}")


def check_length(flow: Flow, link: Link, connections: int) -> None:
    """Refuse a flow that could last too long for times in 64-bit picoseconds."""
    bits = 8 * (flow.size.largest + 200 * (1 + flow.size.largest // flow.mtu))
    each = (
        bits * 1e9 * (flow.qps / flow.rate if flow.rate else connections / min(flow.speeds or [link.speed]))
    )
    each += max(flow.compute, default=0) + flow.jitter + link.delay * bool(flow.compute)
    count = 1 if flow.is_endless else flow.count
    nanoseconds = count * (each * (not flow.is_stream) + flow.interval / flow.burst)
    reason = (
        f"the flow could last {units.duration(nanoseconds)}, above the limit of {limits.SCENARIO_DAYS} days"
    )
    _require(nanoseconds < limits.SCENARIO_DAYS * 86400e9, "count", f"{reason}; lower it, or raise the rate")


def check_fault_alone(fault: Fault, given: Collection[str], has_usual_headers: bool = True) -> None:
    _require(fault.kind, "kind", 'is missing; add such as kind = "drop"')
    for key, kinds in _FAULT_KEYS.items():
        _require(key not in given or fault.kind in kinds, key, f"is for kind {_listed(kinds)}; remove it")
    if fault.kind in (*MESSAGE_FAULTS, "cm-reject"):
        for key in ("on", "where"):
            _require(key not in given, key, f"{fault.kind} happens in a host, not on the link; remove it")
    _require(fault.until is None or fault.until >= fault.at, "until", "is before at; swap them")
    _check_value(fault, given, has_usual_headers)


def check_fault(fault: Fault, given: Collection[str], flows: tuple[Flow, ...]) -> None:
    check_fault_alone(fault, given, not any(flow.generator and flow.generator.link for flow in flows))
    numbers = fault.flow or ((1, 1 if fault.is_positional else len(flows)),)
    _require(
        max(high for _, high in numbers) <= len(flows),
        "flow",
        f"there are only {units.several(len(flows), 'flow')}",
    )
    chosen = [flow for low, high in numbers for flow in flows[low - 1 : high]]
    most = max(map(connection_count, chosen))
    _require(
        not fault.qp or min(fault.qp)[0] <= most, "qp", f"counts the flow's connections, from 1 to {most:,}"
    )
    needs = [unfit(fault, flow) for flow in chosen]
    _require(not all(needs), "kind", f"{fault.kind} needs a flow with {needs[0]}")
    struck = [flow for flow, need in zip(chosen, needs, strict=True) if not need]
    if fault.kind == "error-status" and fault.value is not None:
        bits = min((flow.generator or ProtocolGenerator).status_bits for flow in struck)
        fits = values.bits(32)(fault.value) < 1 << bits
        _require(fits, "value", f"{fault.value} does not fit the status; use 1 to {(1 << bits) - 1:#x}")


def _check_value(fault: Fault, given: Collection[str], has_usual_headers: bool) -> None:
    key = "value"
    try:
        if fault.kind == "override":
            from ibscope.traffic.scenario.overrides import parse_override, settable_field

            _require("field" in given, "kind", 'override needs a field, like field = "bth.psn"')
            _require("value" in given, "field", "needs a value too, like value = 0")
            key = "field"
            is_upper = settable_field(fault.field or "").places[0].kind >= COUNT
            _require(not is_upper, key, "override reaches no header above the transport")
            key = "value"
            override = parse_override(fault.field or "", fault.value or "")
            if has_usual_headers:
                override.stored(override.field.places[0])
        elif fault.value is not None:
            values.bits(16 if fault.kind == "wrong-pkey" else 32)(fault.value)
    except IbscopeError as error:
        raise Mistake(key, str(error)) from None
