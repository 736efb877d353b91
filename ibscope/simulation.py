"""The public API for simulators; see docs/reference/simulators.md."""

from ibscope.traffic.conformance.medium import Line
from ibscope.traffic.conformance.simulated import Device, SimulatedTarget
from ibscope.traffic.peer.results import Conversation
from ibscope.traffic.peer.simulated import Peer

__all__ = ["Conversation", "Device", "Line", "Peer", "SimulatedTarget"]
