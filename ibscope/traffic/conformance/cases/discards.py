"""Packets that must be dropped without a word."""

from collections.abc import Callable

from ibscope.traffic.conformance.catalog import case
from ibscope.traffic.conformance.link import described
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.verdicts import require
from ibscope.traffic.endpoints import packets
from ibscope.wire import offsets


def _dropped(probe: Probe, what: str, spoil: Callable[[bytearray, int], None], reseals: bool = True) -> None:
    """`spoil` gets a valid request's frame, and where its BTH is."""
    link = probe.connect()
    request, route = link.request(), link.channel.route
    spoil(frame := bytearray(link.channel.frame(request)), route.bth)
    route.reseal(frame, keeps_icrc=not reseals)
    discarded = probe.discards.replies
    link.send(frame)
    if answers := link.responses(request.psn):
        raise AssertionError(f"{what} got {described(answers[0])}")
    require(probe.discards.replies == discarded, f"{what} was answered")
    request.payload = link.noise(len(request.payload))
    link.do([request], f"the valid request after {what}")
    if Need.READ_BACK in probe.offered:
        require(link.read(8, link.buffers["write"]) == request.payload, f"{what} was executed")


@case(Need.ROCE)
def bad_icrc(probe: Probe) -> None:
    """A packet with a wrong ICRC is dropped silently, and the connection goes on."""

    def spoil(frame: bytearray, bth: int) -> None:
        frame[-1] ^= 1

    _dropped(probe, "a request with a wrong ICRC", spoil, reseals=False)


@case(Need.ROCE)
def bad_pkey(probe: Probe) -> None:
    """A packet of another partition is dropped silently, and the connection goes on."""

    def spoil(frame: bytearray, bth: int) -> None:
        frame[bth + offsets.BTH_P_KEY] ^= 0x25

    _dropped(probe, "a request with another P_Key", spoil)


@case(Need.ROCE)
def bad_version(probe: Probe) -> None:
    """A packet of an unknown transport version is dropped silently, and the connection goes on."""

    def spoil(frame: bytearray, bth: int) -> None:
        frame[bth + 1] |= 0x0F

    _dropped(probe, "a request of transport version 15", spoil)


@case(Need.ROCE, Need.ACKS)
def bad_transport(probe: Probe) -> None:
    """A UC packet for an RC QP is dropped silently, and the connection goes on."""

    def spoil(frame: bytearray, bth: int) -> None:
        frame[bth] |= packets.BASES["uc"]

    _dropped(probe, "a UC request", spoil)
