"""The public API for traffic on ports; see docs/reference/python.md."""

from ibscope.capture.live.recording import Recorded
from ibscope.lab.conversations import connect, serve
from ibscope.lab.measuring import measure
from ibscope.lab.ports import capture, impair, send
from ibscope.lab.running import Running
from ibscope.traffic.impair.forwarding import Forwarded
from ibscope.traffic.measure.results import Measurement
from ibscope.traffic.peer.results import Conversation
from ibscope.traffic.sending.sent import Sent

__all__ = [
    "Conversation",
    "Forwarded",
    "Measurement",
    "Recorded",
    "Running",
    "Sent",
    "capture",
    "connect",
    "impair",
    "measure",
    "send",
    "serve",
]
