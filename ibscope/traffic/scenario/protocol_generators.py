"""What the two hosts of a flow do when it names a `protocol`."""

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
    """Either `applications` runs on the usual endpoints, or `ends` replaces them."""

    name = ""
    meaning = ""
    carriers: Sequence[str] = ("rocev2", "rocev1", "ib", "iwarp")
    ops: Sequence[str] = ("send",)
    faults: Sequence[str] = ()  # those of PROTOCOL_FAULTS that it has
    link = 0  # its link type, if not the carrier's

    def defaults(self, flow: Flow) -> dict[str, Any]:
        """For the keys that the scenario leaves out."""
        return {"op": tuple(self.ops[:1]), "cm": flow.carrier != "iwarp"}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        """A key that cannot work, and why."""
        return None if flow.transport == "rc" else ("transport", f"{self.name} needs rc")

    def service_id(self, connection: "Connection") -> int | None:
        """None for RDMA-CM's, from the flow's port."""
        return None

    def private_data(self, connection: "Connection") -> tuple[bytes, bytes]:
        """Of the request, and of the reply."""
        return b"", b""

    def applications(
        self, connection: "Connection", triggers: Sequence["Trigger"]
    ) -> tuple[Application, Application]:
        raise NotImplementedError

    def ends(
        self, connection: "Connection", triggers: Sequence["Trigger"]
    ) -> "Sequence[tuple[Endpoint, Route | None]]":
        """Each with the route that seals its frames again after a fault, if any does."""
        return ()
