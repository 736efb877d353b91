"""Mooncake's transfer engine."""

from collections.abc import Sequence

from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, address, found


class Mooncake(Format):
    NAME = "Mooncake"
    CUES = ("Process failed for slice", "context async event", "Failed to modify QP", "RDMA device: ")

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        if event := found("context async event (.*)", text):
            return statuses.async_event(event, device=found(r"for context (\w+)", text))
        if "Failed to modify QP" in text:
            return [statuses.failed_transition(text)]
        if "RDMA device: " in text:
            return [] if "GID_Index" in text else None
        # The peer is named by the address of its handshake, which need not be the adapter's.
        peer = found(r"peer_nic: \[?([\w.:-]+?)\]?(?::\d+)?@", text)
        return statuses.completion(
            Failure(
                statuses.status_in(text.partition("for slice")[2]),
                device=found(r"local_nic: (\w+)", text),
                operation={"0": "RDMA READ", "1": "RDMA WRITE"}.get(found(r"opcode: (\d+)", text), ""),
                peer=address(peer) or peer,
                peer_device=found(r"peer_nic: [^@ ]{1,300}@(\w+)", text),
            )
        )


FORMATS = [Mooncake]
