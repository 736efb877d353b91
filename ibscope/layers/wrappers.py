"""The fields of the tags, tunnels and mirror headers that ibscope opens but does not build."""

from ibscope.layers.declaration import DECLARATIONS, SAME, Declaration, Spec, View, When
from ibscope.wire import names, sflow
from ibscope.wire import numbers as n


def _declare(kind: str, title: str, prefix: str, *views: View) -> None:
    DECLARATIONS.append(Declaration(kind, title, prefix, None, prefix, [prefix], views))


def _at(name: str, skip: int, bits: int, spec: Spec, *when: When) -> View:
    return View(name, None, spec, skip, bits, when, shown=True)


def _ethertype(wireshark: str | None = SAME) -> Spec:
    return Spec("Type", wireshark, hex=4, enum=names.ETHERTYPES)


def _is(skip: int, bits: int, value: int) -> When:
    return When(None, [value], skip=skip, bits=bits)


_declare("IP_FRAGMENT", "IP Fragment", "fragment")
_declare("NVIDIA_MIRROR", "NVIDIA Mirror Header", "nvidia_mirror")
_LONG, _SHORT = _is(24, 4, 1), _is(24, 4, 2)
_declare(
    "ARISTA",
    "Arista Timestamp",
    "arista",
    _at("version", 16, 16, Spec("Version", None, hex=4)),
    _at("seconds", 32, 32, Spec("Seconds", None), _LONG),
    _at("nanoseconds", 64, 32, Spec("Nanoseconds", None), _LONG),
    _at("seconds", 32, 16, Spec("Seconds", None), _SHORT),
    _at("nanoseconds", 48, 32, Spec("Nanoseconds", None), _SHORT),
)
_declare(
    "VNTAG",
    "VN-Tag",
    "vntag",
    _at("dir", 0, 1, Spec("From the bridge", type="bool")),
    _at("dst", 2, 14, Spec("Destination interface")),
    _at("src", 20, 12, Spec("Source interface")),
    _at("etype", 32, 16, _ethertype()),
)
_declare(
    "MPLS",
    "MPLS Label",
    "mpls",
    _at("label", 0, 20, Spec("Label")),
    _at("exp", 20, 3, Spec("Traffic class")),
    _at("bottom", 23, 1, Spec("Bottom of the stack")),
    _at("ttl", 24, 8, Spec("Time to live")),
)
_declare(
    "GENEVE",
    "Geneve",
    "geneve",
    _at("flags", 8, 8, Spec("Flags", hex=2)),
    _at("proto_type", 16, 16, _ethertype()),
    _at("vni", 32, 24, Spec("Network identifier", hex=6)),
)
_declare(
    "SFLOW",
    "sFlow",
    "sflow",
    _at("agent", 64, 32, Spec("Agent", "sflow_245.agent", type="ipv4"), _is(32, 32, 1)),
    _at("agent_v6", 64, 128, Spec("Agent", "sflow_245.agent.v6", type="ipv6"), _is(32, 32, 2)),
)
_FLOW, _EXPANDED, _DROP = (_is(0, 32, kind) for kind in (n.SFLOW_FLOW, n.SFLOW_EXPANDED_FLOW, n.SFLOW_DROP))
_RATE, _INPUT, _OUTPUT = Spec("Sampling rate", None), Spec("Input port", None), Spec("Output port", None)
_REASON = Spec("Drop reason", None, enum=sflow.DROP_REASONS)
_declare(
    "SFLOW_SAMPLE",
    "sFlow Sample",
    "sflow_sample",
    _at("rate", 128, 32, _RATE, _FLOW),
    _at("input", 226, 30, _INPUT, _FLOW),
    _at("output", 258, 30, _OUTPUT, _FLOW, _is(256, 2, 0)),
    _at("drop_reason", 258, 30, _REASON, _FLOW, _is(256, 2, 1)),
    _at("rate", 160, 32, _RATE, _EXPANDED),
    _at("input", 288, 32, _INPUT, _EXPANDED),
    _at("output", 352, 32, _OUTPUT, _EXPANDED, _is(320, 32, 0)),
    _at("drop_reason", 352, 32, _REASON, _EXPANDED, _is(320, 32, 1)),
    _at("input", 192, 32, _INPUT, _DROP),
    _at("output", 224, 32, _OUTPUT, _DROP),
    _at("drop_reason", 256, 32, _REASON, _DROP),
)
