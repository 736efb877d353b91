"""Declares what an upper-layer protocol's generator offers. The generators are in generate/protocols/."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ibscope.traffic.endpoints import Endpoint
from ibscope.traffic.endpoints.verbs import Application
from ibscope.traffic.scenario.schema import Flow

if TYPE_CHECKING:
    from ibscope.traffic.endpoints.routes import Route
    from ibscope.traffic.scenario.plan import Connection
    from ibscope.traffic.scenario.triggers import Trigger


class ProtocolGenerator:
    """Makes one protocol's traffic, by `applications` on the usual endpoints or by its own `ends`."""

    name = ""
    meaning = ""
    carriers: Sequence[str] = ("rocev2", "rocev1", "ib", "iwarp")
    ops: Sequence[str] = ("send",)
    faults: Sequence[str] = ()  # The PROTOCOL_FAULTS that this protocol supports.
    status_bits = 16  # The width of the status that an error-status fault sets.
    link = 0  # its link type, if not the carrier's

    def defaults(self, flow: Flow) -> dict[str, Any]:
        """Return values for the keys that the scenario leaves out."""
        return {"op": tuple(self.ops[:1]), "cm": flow.carrier != "iwarp"}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        """Return a key of the flow that cannot work and the reason, or None."""
        return None if flow.transport == "rc" else ("transport", f"{self.name} needs rc")

    def service_id(self, connection: "Connection") -> int | None:
        """Return CM's service ID, or None for the one that RDMA-CM makes from the flow's port."""
        return None

    def private_data(self, connection: "Connection") -> tuple[bytes, bytes]:
        """Return the private data of the connection request and of its reply."""
        return b"", b""

    def applications(
        self, connection: "Connection", triggers: Sequence["Trigger"]
    ) -> tuple[Application, Application]:
        raise NotImplementedError

    def ends(
        self, connection: "Connection", triggers: Sequence["Trigger"]
    ) -> "Sequence[tuple[Endpoint, Route | None]]":
        """Return both endpoints, each with the route that repairs its checksums after a fault, if any."""
        return ()
