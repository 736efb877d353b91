"""What a capture shows around its RoCE packets: their hop limits, ICMP errors about them, and ARP and ND."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ibscope.analysis.tracking.tables import keep_latest
from ibscope.analysis.tracking.tallies import Tally
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, text
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses
from ibscope.wire import icmp
from ibscope.wire import numbers as n

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.context import RuleContext

_MOST_ENTRIES = 1 << 14  # of ICMP errors, and of addresses; the oldest are forgotten
_MOST_MACS = 8  # for one address
_ETHERNET_ARP = b"\x08\x00\x06\x04"  # IPv4, with addresses of 6 and 4 bytes
_NEIGHBOUR_ADVERTISEMENT = 136
_TARGET_MAC_OPTION = b"\x02\x01"


@dataclass(slots=True)
class Bounced:
    """The ICMP errors about one connection's packets, with the words of the last."""

    error: icmp.Error
    reporter: str
    last_frame: int = 0
    tally: Tally = field(default_factory=Tally)


class Claim(NamedTuple):
    """The last time that a MAC was given for an address."""

    frame: int
    told: bytes  # the address that it was given to


def _ends(serial: int, context: "RuleContext") -> tuple[bytes, bytes]:
    """Return a RoCE v2 direction's source and destination address; on other carriers, no address matches."""
    direction = context.directions[serial]
    size = {n.ROCE_V2_IPV4: 4, n.ROCE_V2_IPV6: 16}.get(int(direction["carrier"]), 0)
    source, destination = (
        (int(direction[f"{end}_high"]) << 64 | int(direction[f"{end}_low"])).to_bytes(16)[16 - size :]
        for end in ("source", "destination")
    )
    return source, destination


class Surroundings:
    def __init__(self) -> None:
        self._bounced: dict[tuple[bytes, bytes, str, int], Bounced] = {}
        self._claims: dict[bytes, dict[int, Claim]] = {}  # by address, and then by MAC

    @property
    def has_icmp_errors(self) -> bool:
        return bool(self._bounced)

    def bounced(self, serial: int, context: "RuleContext") -> Bounced | None:
        """The errors that quote a direction's QP, or else, if the quotation ends sooner, its source port."""
        ends, qp, port = (
            _ends(serial, context),
            context.directions["qp"][serial],
            context.tracks["port"][serial],
        )
        return self._bounced.get((*ends, "qp", int(qp))) or self._bounced.get((*ends, "port", int(port)))

    def macs_of_receiver(self, serial: int, context: "RuleContext") -> dict[int, int]:
        """The MACs that ARP or ND gave for a direction's destination, each with its last frame.

        It is empty if a router may be between the ends, because the packets then carry the router's MAC.
        """
        source, destination = _ends(serial, context)
        claims = self._claims.get(destination, {})
        is_neighbour = int(context.directions["destination_mac"][serial]) in claims or any(
            claim.told == source for claim in claims.values()
        )
        return {mac: claim.frame for mac, claim in claims.items() if is_neighbour}

    def observe(self, batch: Batch) -> None:
        for row, message in _messages(batch, kinds.ICMP, icmp.ERRORS_V4):
            self._error(batch, row, message)
        for row, message in _messages(batch, kinds.ICMPV6, (*icmp.ERRORS_V6, _NEIGHBOUR_ADVERTISEMENT)):
            if message[0] != _NEIGHBOUR_ADVERTISEMENT:
                self._error(batch, row, message)
            elif message[24:26] == _TARGET_MAC_OPTION and len(message) >= 32:
                self._claim(message[8:24], message[26:32], addresses(batch, row)[1], int(batch.numbers[row]))
        for row, message in _messages(batch, kinds.ARP, (0,)):
            if message[2:6] == _ETHERNET_ARP and len(message) >= 28:
                self._claim(message[14:18], message[8:14], message[24:28], int(batch.numbers[row]))

    def _error(self, batch: Batch, row: int, message: bytes) -> None:
        reporter = addresses(batch, row)[0]
        if not (error := icmp.about_roce(message, is_ipv6=len(reporter) == 16)):
            return
        quoted = ("port", error.source_port) if error.qp is None else ("qp", error.qp)
        key, frame = (error.source, error.destination, *quoted), int(batch.numbers[row])
        tally = self._bounced[key].tally if key in self._bounced else Tally()
        tally.add([frame])
        keep_latest(self._bounced, key, Bounced(error, text.address(reporter), frame, tally), _MOST_ENTRIES)

    def _claim(self, address: bytes, mac: bytes, told: bytes, frame: int) -> None:
        claims = self._claims.get(address, {})
        keep_latest(claims, int.from_bytes(mac), Claim(frame, told), _MOST_MACS)
        keep_latest(self._claims, address, claims, _MOST_ENTRIES)


def _messages(batch: Batch, kind: int, first_bytes: tuple[int, ...]) -> list[tuple[int, bytes]]:
    """Return the row and the bytes of each message of a kind that begins with one of these bytes."""
    if kind not in batch.kinds:
        return []
    spans = batch.spans[gather.find(batch.spans, kind, 1)]
    spans = spans[np.isin(np.frombuffer(batch.data, np.uint8)[spans[:, slot.START]], first_bytes)]
    places = spans[:, [slot.ROW, slot.START, slot.LIMIT]].tolist()
    return [(row, bytes(batch.data[start:limit])) for row, start, limit in places]
