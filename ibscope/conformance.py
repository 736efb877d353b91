"""The public API for testing a device, and for writing cases; see docs/reference/conformance.md."""

from ibscope.traffic.conformance.catalog import Case, case, cases
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.target import Target
from ibscope.traffic.conformance.verdicts import NotApplicable, Result, Unreachable

__all__ = ["Case", "Need", "NotApplicable", "Probe", "Result", "Target", "Unreachable", "case", "cases"]
