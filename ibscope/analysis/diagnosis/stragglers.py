"""Findings on the hosts that hold up a collective."""

from collections.abc import Iterable, Iterator

from ibscope.analysis.diagnosis.findings import LIKELY, POSSIBLE, WARNING, Finding
from ibscope.analysis.performance.collectives.results import SLOW_LINK, STRAGGLER, Steps
from ibscope.analysis.performance.collectives.timing import Timings

ADVICE = {
    SLOW_LINK: (
        "Check the speed and width at which that host's port trained (ethtool, ibstat, mlxlink), its PCIe"
        " link (LnkSta in lspci -vv), and any rate limit on its NIC or switch port."
    ),
    STRAGGLER: (
        "The network delivered its data, so look inside that host: GPU clocks and throttling (nvidia-smi"
        " -q), other processes on its cores, NUMA binding, and a larger share of the work."
    ),
}
_CONFIRM = " To confirm it, give `ibscope fleet` a capture from each host."


def findings(collectives: Iterable[Steps], capture: Timings) -> Iterator[Finding]:
    """`capture` is the one whose frames are the evidence."""
    for steps in collectives:
        for culprit in steps.culprits:
            yield Finding(
                code=culprit.code,
                severity=WARNING,
                flow=None,
                count=steps.count,
                frames=tuple(next((hop.frames for hop in capture.hops if hop.sender == culprit.address), ())),
                summary=culprit.summary,
                advice=ADVICE[culprit.code] + _CONFIRM * (not culprit.is_compared),
                confidence=LIKELY if culprit.is_compared else POSSIBLE,
                stalled_ns=culprit.cost_ns,
                details={"host": culprit.address, "steps": steps.count, "step_ns": steps.duration_ns.p50},
            )
