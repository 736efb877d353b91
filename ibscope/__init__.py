"""Read and generate InfiniBand, IPoIB, RoCE and iWARP captures.

The names in `__all__`, and those of `ibscope.layers`, are the public API; see docs/reference/python.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ibscope import engine
from ibscope.errors import CaptureError, DamagedCaptureError, FilterError, IbscopeError, ScenarioError

if TYPE_CHECKING:
    from ibscope.analysis.comparison.differences import Comparison, Difference
    from ibscope.analysis.diagnosis.findings import Diagnosis, Finding, Paused, Unjudged
    from ibscope.analysis.extract.extractor import Extract
    from ibscope.analysis.fleet.results import Fleet
    from ibscope.analysis.joining.results import JoinedDiagnosis
    from ibscope.analysis.reports import Report
    from ibscope.analysis.tracking.flows import Endpoint, Flow, Latency, Marking, Messages
    from ibscope.api import Capture, Message, Packet, fleet, generate, join, open, write

__version__ = "0.1.0"
__all__ = [
    "Capture",
    "CaptureError",
    "Comparison",
    "DamagedCaptureError",
    "Diagnosis",
    "Difference",
    "Endpoint",
    "Extract",
    "FilterError",
    "Finding",
    "Fleet",
    "Flow",
    "IbscopeError",
    "JoinedDiagnosis",
    "Latency",
    "Marking",
    "Message",
    "Messages",
    "Packet",
    "Paused",
    "Report",
    "ScenarioError",
    "Unjudged",
    "fleet",
    "generate",
    "join",
    "open",
    "write",
]

engine.honour_request()


def __getattr__(name: str) -> Any:
    # Lazy, so that `ibscope --help` does not wait for NumPy.
    if name in __all__:
        return getattr(import_module("ibscope.api"), name)
    raise AttributeError(f"module 'ibscope' has no attribute {name!r}")
