"""Finds keys that a flow accepts but cannot use. They are no mistake, since a flag changes every flow."""

from collections.abc import Collection, Iterator, Sequence

from ibscope.traffic.scenario.schema import ATOMICS, Flow

_ANSWERED = "window depth ack_every timeout rnr_retries rnr_timer"
_MESSAGES = f"{_ANSWERED} size mtu payload psn qkey rkey address retries receives repost credits reply_dscp"


def _cases(flow: Flow) -> tuple[tuple[bool, str, str], ...]:
    """Return rows of a condition, the keys that have no effect under it, and the words that say so."""
    op, on_carrier = f"on op {flow.op[0]}", f"on carrier {flow.carrier}"
    is_pause = flow.op[0] in ("pfc", "pause")
    return (
        (flow.is_stream, "rate", f"{op}; set interval"),
        (flow.is_stream, _MESSAGES, op),
        (is_pause, "dst_mac vlan dscp ecn ttl src_port pkey src_qp dst_qp", op),
        (flow.op == ("pause",), "priority", f"{op}; use pfc"),
        (not is_pause, "quanta", "without op pfc or pause"),
        ({*ATOMICS, "atomic-write"} >= set(flow.op), "size", f"{op}, which is always 8 bytes"),
        (flow.pattern in ("ring", "all-to-all"), "dst", f"in pattern {flow.pattern}; set src or hosts"),
        (not flow.is_ethernet, "src_mac dst_mac", on_carrier),
        (flow.carrier in ("ib", "rocev1") and not flow.cm, "src_port", on_carrier),
        (
            flow.carrier == "ib" and isinstance(flow.src, int) and not (flow.grh or flow.cm),
            "dscp reply_dscp ecn ttl",
            "without grh = true",
        ),
        (flow.carrier == "iwarp", "ack_every rnr_retries rnr_timer", on_carrier),
        (flow.carrier == "ipoib", "cm port qkey rkey address", on_carrier),
        (flow.transport in ("uc", "ud"), _ANSWERED, f"on transport {flow.transport}"),
        (flow.transport != "ud", "qkey", f"on transport {flow.transport}"),
        (not flow.cm and flow.carrier != "iwarp", "port", "without cm = true; the UDP port is src_port"),
        (flow.receives is None, "repost", "without receives"),
    )


def idle_keys(flows: Sequence[Flow], rows: Sequence[Collection[str]]) -> Iterator[tuple[int, str, str]]:
    """Yield each key without effect, as its flow's index, its name, and the words that say why."""
    for index, (flow, given) in enumerate(zip(flows, rows, strict=True)):
        cases = reversed(_cases(flow))  # the first reason wins
        reasons = {key: where for holds, keys, where in cases if holds for key in keys.split()}
        yield from ((index, key, reasons[key]) for key in given if key in reasons)
