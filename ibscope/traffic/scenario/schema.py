"""What a scenario says. Each key is declared once here, with its reader, default and meaning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Any

from ibscope import limits
from ibscope.codes import TITLES
from ibscope.traffic.scenario import values as v
from ibscope.traffic.scenario.values import Address, Ranges, Sizes

if TYPE_CHECKING:
    from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator

VERSION = 1
MEMORY_SLOTS = 16  # A connection's messages go to this many places in the responder's memory, in turn.
CARRIERS = ("rocev2", "rocev1", "ib", "iwarp", "ipoib")
LIVE_CARRIERS = ("rocev2", "rocev1", "iwarp")  # A software peer speaks these on an Ethernet port.
ATOMICS = ("fetch-add", "compare-swap")
VERBS = ("write", "write-imm", "send", "send-imm", "send-inv", "read", *ATOMICS, "flush", "atomic-write")
STREAMS = ("cnp", "pfc", "pause", "arp")  # frames that no endpoint answers
LINK_FAULTS = (
    *("drop", "duplicate", "reorder", "delay", "corrupt", "bad-icrc", "bad-vcrc", "ce", "mtu-limit"),
    *("dead-peer", "wrong-pkey", "wrong-qkey", "override"),
)
VERB_FAULTS = ("rnr", "wrong-rkey", "responder-error", "psn-reuse")
PROTOCOL_FAULTS = ("error-status", "slow-answer", "no-answer", "port-errors")  # of a flow's `protocol`
MESSAGE_FAULTS = (*VERB_FAULTS, *PROTOCOL_FAULTS)

_OP_ALIASES = {
    "rdmawrite": "write",
    "rdmaread": "read",
    "atomic": "fetch-add",
    "fetchandadd": "fetch-add",
    "cmpswap": "compare-swap",
    "cas": "compare-swap",
    "compareandswap": "compare-swap",
    "writewithimm": "write-imm",
    "writewithimmediate": "write-imm",
    "sendwithimm": "send-imm",
    "sendwithimmediate": "send-imm",
    "sendinvalidate": "send-inv",
    "sendwithinvalidate": "send-inv",
}
FAULT_ALIASES = {
    "loss": "drop",
    "dup": "duplicate",
    "badcrc": "bad-icrc",
    "cemark": "ce",
    "ecn": "ce",
    "mark": "ce",
    "mtu": "mtu-limit",
    "receivernotready": "rnr",
    "set": "override",
    "field": "override",
    "mpareject": "cm-reject",
    "reject": "cm-reject",
}


def key(read: Callable[[Any], Any], default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"read": read, "meaning": meaning})


def _priorities(value: Any) -> tuple[int, ...]:
    return () if value == [] or str(value).strip().lower() == "none" else v.several(v.bits(3))(value)


_MODE = v.choice("datagram", "connected")


@dataclass(frozen=True)
class Flow:
    """The keys of a [[flow]]. validation.py fills in the defaults that depend on other keys."""

    carrier: str = key(
        v.choice(*CARRIERS, aliases={"roce": "rocev2", "roce2": "rocev2", "infiniband": "ib"}),
        "rocev2",
        "What carries it",
    )
    src: Address = key(v.address, IPv4Address("192.0.2.1"), "The requester: IPv4, IPv6 or GID; a LID for ib")
    dst: Address = key(v.address, IPv4Address("192.0.2.2"), "The responder")
    src_mac: bytes | None = key(v.mac, None, "By default the port's, or one made from the address")
    dst_mac: bytes | None = key(v.mac, None, "By default the next hop's, or one made from the address")
    transport: str = key(v.choice("rc", "uc", "ud", "xrc"), "rc", "The transport service")
    op: tuple[str, ...] = key(
        v.several(v.choice(*VERBS, *STREAMS, "ping", aliases=_OP_ALIASES)),
        ("write",),
        "The operation; several take turns",
    )
    size: Sizes = key(v.sizes, Sizes.fixed(4096), "Of each message: one, a list, a range, or weights")
    count: int = key(v.count, 10, "Messages for each QP, or endless")
    qps: int = key(v.integer(1, limits.SCENARIO_CONNECTIONS), 1, "Connections for each pair of hosts")
    mtu: int = key(v.path_mtu, 1024, "The path MTU; on iWARP, the payload of an FPDU")
    payload: str = key(v.text, "counter", "counter, zero, random, or any text to repeat")

    protocol: str | None = key(v.text, None, "What rides on it, such as nvme; --keys lists them")
    service_time: int = key(v.duration, 20_000, "What that protocol's responder takes for a request")

    pattern: str = key(v.choice("pair", "incast", "ring", "all-to-all"), "pair", "Who sends to whom")
    hosts: int | tuple[Address, ...] = key(v.hosts, 4, "A pattern's hosts: so many from src up, or a list")
    rate: int | None = key(v.rate, None, "For each pair of hosts; by default a fair share of the link")
    start: int = key(v.duration, 0, "When it begins")
    burst: int = key(v.positive, 1, "Messages that are posted together")
    interval: int = key(v.duration, 0, "From one burst to the next")
    compute: tuple[int, ...] = key(
        v.several(v.duration), (), "A ring's hosts await each burst, then work so long; a list is by host"
    )
    jitter: int = key(v.duration, 0, "The most that is added to compute at random")
    speeds: tuple[int, ...] = key(v.several(v.rate), (), "Of a ring's ports, by host, in place of the link's")

    cm: bool = key(v.flag, False, "Set up and tear down with CM")
    port: int = key(v.integer(1, 0xFFFF), 7471, "The listener's RDMA-CM or TCP port")
    src_qp: int | None = key(v.integer(2, 0xFFFFFE), None, "The first QP number; the rest count up")
    dst_qp: int | None = key(v.integer(2, 0xFFFFFF), None, "Likewise")
    psn: int | None = key(v.bits(24), None, "The first PSN; by default seeded, and different for each QP")
    pkey: int = key(v.bits(16), 0xFFFF, "The partition key")
    qkey: int = key(v.bits(32), 0x01234567, "The queue key of UD")
    rkey: int = key(v.bits(32), 0x1234, "The responder's memory key")
    address: int = key(v.bits(64), 0x7F00_0000_0000, "Where that memory starts")

    window: int = key(v.integer(1, 1 << 15), 1024, "Unacknowledged packets at most")
    depth: int | None = key(v.positive, None, "Unacknowledged messages at most")
    ack_every: int = key(v.positive, 1, "Messages for each ACK")
    timeout: int | None = key(v.duration, None, "Before a retry; 67 ms, on iWARP 200 ms, more if slow")
    retries: int = key(v.bits(3), 7, "Retries before giving up")
    rnr_retries: int = key(v.bits(3), 7, "Likewise after RNR NAKs; 7 is unlimited")
    rnr_timer: int = key(v.bits(5), 12, "The RNR NAK's timer code; 12 is 0.64 ms")
    receives: int | None = key(v.integer(1, 1 << 15), None, "Receive buffers; by default always enough")
    repost: int = key(v.duration, 0, "Until a used receive buffer is posted again")
    credits: bool = key(v.flag, False, "ACKs count the receive buffers, and the requester obeys")

    vlan: int | None = key(v.bits(12), None, "The VLAN ID")
    priority: int | None = key(v.bits(4), None, "The PCP, InfiniBand's SL, or those that PFC pauses")
    dscp: int = key(v.bits(6), 26, "The DSCP; 48 for cnp")
    reply_dscp: int | None = key(v.bits(6), None, "The responder's, if it differs")
    ecn: int = key(v.ecn, 2, "not-ect, ect0, ect1 or ce")
    ttl: int = key(v.integer(1, 255), 64, "The TTL or hop limit")
    src_port: Ranges | None = key(v.ranges(v.bits(16)), None, "Source ports that the QPs take in turn")
    grh: bool = key(v.flag, False, "Give InfiniBand packets a GRH")
    send_cnps: bool = key(v.flag, True, "The responder answers congestion marks")
    obey_cnps: bool = key(v.flag, True, "A CNP halves the requester's rate for a while")
    obey_pause: bool = key(v.flag, True, "Senders wait while a pfc or pause flow pauses them")
    quanta: int = key(v.bits(16), 0xFFFF, "The length of a pause, in 512 bit times")

    dcbx: str = key(v.choice("ieee", "cee"), "ieee", "The form of protocol dcbx")
    pfc: tuple[int, ...] | None = key(
        _priorities, None, "Its priorities with PFC, or none; by default priority"
    )
    dst_pfc: tuple[int, ...] | None = key(_priorities, None, "The responder's, if they differ")
    willing: str = key(v.choice("neither", "src", "dst"), "neither", "The end that takes the other's PFC")

    mode: str = key(_MODE, "datagram", "IPoIB's mode")
    dst_mode: str | None = key(_MODE, None, "The responder's, if it differs")
    join: bool = key(v.flag, False, "IPoIB joins its groups and asks for the path; dst runs the SM")
    group_mtu: int | None = key(v.path_mtu, None, "The MTU of those groups; by default mtu")
    mpa_revision: int = key(v.integer(1, 2), 2, "MPA's revision")
    markers: bool = key(v.flag, False, "MPA markers")
    crc: bool = key(v.flag, True, "The MPA CRC")
    peer_to_peer: bool = key(v.flag, False, "MPA 2's ready-to-receive Write")
    mss: int = key(v.integer(64, 65000), 1440, "TCP's largest segment")
    # This is not a key: loading fills it in with the generator that `protocol` names.
    generator: "ProtocolGenerator | None" = field(default=None, compare=False, repr=False)

    def pause_ns(self, link_speed: int) -> int:
        """Return how long a pause of this flow lasts. A quantum is 512 bit times."""
        return self.quanta * 512 * 10**9 // link_speed

    @property
    def paused_priorities(self) -> tuple[int, ...]:
        """The priorities that a pfc flow pauses. If it names several, loading puts them in `pfc`."""
        return self.pfc or (self.priority or 0,)

    @property
    def is_stream(self) -> bool:
        return self.op[0] in STREAMS

    @property
    def is_background(self) -> bool:
        """Whether the flow is left out when the link's speed is shared among the flows."""
        return self.is_stream or self.protocol == "dcbx"

    @property
    def modes(self) -> tuple[str, str]:
        return self.mode, self.dst_mode or self.mode

    @property
    def is_endless(self) -> bool:
        return self.count == v.ENDLESS

    @property
    def is_ethernet(self) -> bool:
        return self.carrier not in ("ib", "ipoib")

    @property
    def is_multicast(self) -> bool:
        return self.is_ethernet and not isinstance(self.dst, int) and self.dst.is_multicast


@dataclass(frozen=True)
class Fault:
    kind: str = key(
        v.choice(*LINK_FAULTS, *MESSAGE_FAULTS, "cm-reject", aliases=FAULT_ALIASES), "", "What goes wrong"
    )
    packet: Ranges | None = key(v.ranges(v.positive), None, "Which packets, from 1; repeats do not count")
    psn: Ranges | None = key(v.ranges(v.bits(24)), None, "Which PSNs, as on the wire")
    message: Ranges | None = key(v.ranges(v.positive), None, "Which messages, from 1")
    every: int | None = key(v.positive, None, "Every nth")
    probability: float | None = key(v.probability, None, "Each with this seeded chance")
    at: int = key(v.duration, 0, "Not before this time")
    until: int | None = key(v.duration, None, "Not after this time")
    times: int = key(v.count, 1, "How many transmissions of a chosen packet it hits, or always")
    on: str = key(
        v.choice(
            *("request", "response", "setup", "setup-reply"),
            aliases={"requests": "request", "responses": "response", "ack": "response", "cm": "setup"},
        ),
        "request",
        "Which packets count",
    )
    flow: Ranges | None = key(v.ranges(v.positive), None, "Which flows, from 1")
    qp: Ranges | None = key(v.ranges(v.positive), None, "Which of a flow's connections, from 1")
    where: str | None = key(v.choice("before", "after"), None, "On which side of the capture point")
    delay: int = key(v.duration, 100_000, "For delay and slow-answer: how long")
    by: int = key(v.integer(1, 1 << 15), 1, "For reorder: how many packets overtake")
    mtu: int = key(v.path_mtu, 1500, "For mtu-limit: the largest packet, without Ethernet's header")
    reason: int = key(v.bits(16), 8, "For cm-reject: the reason's number")
    field: str | None = key(v.text, None, "For override: a field's name; for port-errors: a counter's")
    value: str | None = key(v.text, None, "For override, the wrong keys, error-status and port-errors")

    @property
    def is_positional(self) -> bool:
        return bool(self.packet or self.psn or self.message)


@dataclass(frozen=True)
class Link:
    speed: int = key(v.rate, 10 * 10**9, "Of each host's port")
    delay: int = key(v.duration, 2000, "One way; the capture point is in the middle")


@dataclass(frozen=True)
class Sniffer:
    drop: float = key(v.probability, 0, "The chance that it misses a frame")
    miss: Ranges | None = key(v.ranges(v.positive), None, "Frames that it misses, from 1")
    sample: int = key(v.positive, 1, "It keeps one frame in so many, at random")
    snaplen: int | None = key(v.integer(14, 1 << 18), None, "Bytes that it keeps of each")
    side: str = key(v.choice("both", "a", "b"), "both", "Whose frames it sees; a is the first src")
    duplicate: bool = key(v.flag, False, "It has each frame twice, as a mirror of two ports does")
    damaged: bool = key(v.flag, False, "The file ends inside a record")


def _codes(value: Any) -> tuple[str, ...]:
    return v.several(v.choice(*TITLES))(value) if value not in ([], "") else ()


@dataclass(frozen=True)
class Expect:
    findings: tuple[str, ...] | None = key(_codes, None, "Every code that diagnose reports, notes too")


_PACKETS = v.integer(0, 10**15)


@dataclass(frozen=True)
class Limits:
    """What `measure` allows of each flow."""

    flow: Ranges | None = key(v.ranges(v.positive), None, "Which flows measure judges, from 1")
    loss: float | None = key(v.probability, None, "The most that may be lost, such as 0 or 0.1%")
    duplicated: int | None = key(_PACKETS, None, "Duplicated packets at most")
    reordered: int | None = key(_PACKETS, None, "Reordered packets at most")
    corrupted: int | None = key(_PACKETS, None, "Corrupted packets at most")
    ce: int | None = key(_PACKETS, None, "CE-marked packets at most")
    remarked: int | None = key(_PACKETS, None, "Packets with another DSCP or PCP at most")
    latency_p50: int | None = key(v.duration, None, "The median latency at most")
    latency_p99: int | None = key(v.duration, None, "The 99th percentile at most")
    latency_max: int | None = key(v.duration, None, "The longest latency at most")
    rate: int | None = key(v.rate, None, "The received rate at least")


@dataclass(frozen=True)
class Scenario:
    version: int = key(v.positive, VERSION, "The format's version")
    title: str = key(v.text, "", "A line that says what it shows")
    seed: int = key(v.bits(64), 0, "The same seed gives the same bytes")
    flows: tuple[Flow, ...] = ()
    faults: tuple[Fault, ...] = ()
    link: Link = Link()
    capture: Sniffer = Sniffer()
    expect: Expect = Expect()
    limits: Limits = Limits()
    has_target: bool = False  # every flow names the hosts that it sends to
    remarks: tuple[str, ...] = field(default=(), compare=False)  # about keys that have no effect

    @property
    def is_endless(self) -> bool:
        return any(flow.is_endless for flow in self.flows)
