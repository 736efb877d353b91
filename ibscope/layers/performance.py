"""Performance management: `MAD() / Perf() / PerfPortCounters()`."""

from typing import Any

from ibscope.layers.declaration import Uint, declare, reserved
from ibscope.layers.mad import Part, bind_class, unused
from ibscope.wire import mad

_CASTS = [f"Port{cast}cast{way}Pkts" for cast in ("Uni", "Multi") for way in ("Xmit", "Rcv")]


@declare("PERF", "perf", None, ["perf"])
class Perf(Part):
    name = "Performance Management"
    fields_desc = [*unused(40)]


bind_class(Perf, mad.PERFORMANCE, 1)


def _counter(name: str, bits: int, **spec: Any) -> Uint:
    return Uint(name.lower(), bits, name + ", in 4 bytes" * name.endswith("Data"), **spec)


def _selection() -> list[Uint]:
    return [
        reserved(8),
        Uint("portselect", 8, "Port", hex=2, enum={mad.ALL_PORTS: "All"}),
        Uint("counterselect", 16, "Counters to clear", hex=4),
    ]


_ERRORS = [_counter(*each) for each in mad.ERROR_COUNTERS.items()]


@declare("PERF_COUNTERS", "portcounters", "infiniband.portcounters", ["portcounters"])
class PerfPortCounters(Part):
    name = "PortCounters"
    fields_desc = [
        *_selection(),
        *_ERRORS[:9],
        Uint("counterselect2", 8, "More counters to clear", hex=2, wireshark=None),
        *_ERRORS[9:11],
        _counter("QP1Dropped", 16, wireshark=None),
        _ERRORS[11],
        *(_counter(name, 32) for name in mad.TRAFFIC_COUNTERS),
        _counter("PortXmitWait", 32, wireshark=None),
    ]


@declare("PERF_COUNTERS_EXTENDED", "portcounters_ext", "infiniband.portcounters_ext", ["portcounters_ext"])
class PerfPortCountersExtended(Part):
    """The 64-bit port counters. Those from SymbolErrorCounter on are valid only if ClassPortInfo says so."""

    name = "PortCountersExtended"
    fields_desc = [
        *_selection(),
        Uint("counterselect2", 32, "More counters to clear", hex=8, wireshark=None),
        *(_counter(name, 64) for name in (*mad.TRAFFIC_COUNTERS, *_CASTS)),
        *(_counter(name, 64, wireshark=None) for name in (*mad.ERROR_COUNTERS, "PortXmitWait", "QP1Dropped")),
    ]
