"""Keeps Ultra Ethernet's delivery headers and its CRC true through a rewrite."""

from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.layouts import KINDS
from ibscope.decode.ultra_ethernet import crc_places, has_good_crc
from ibscope.traffic.rewrite.draft import Draft
from ibscope.wire import uet

# They have only flags, counts and the numbers of packets and contexts.
_PDS_KINDS = frozenset(KINDS[name] for names in uet.PDS_HEADERS.values() for name in names)


def finish(draft: Draft, fixes: bool) -> None:
    """Call this after the other edits, since the CRC covers the IP addresses."""
    if kinds.UET not in draft.batch.kinds:
        return
    if draft.hides:
        _keep_delivery_headers(draft)
    for _, start, at in crc_places(draft.batch):
        if fixes or has_good_crc(draft.old, start, at):
            draft.new[at : at + uet.CRC_SIZE] = uet.crc(draft.new[start:at])


def _keep_delivery_headers(draft: Draft) -> None:
    for packet in draft.headers(kinds.UET, slot.LIMIT):
        if packet.number(0) >> 3 not in uet.PDS_HEADERS:
            packet.keep(0, 1)  # Its type alone marks it as Ultra Ethernet.
    for kind in _PDS_KINDS & draft.decoded.kinds:
        for header in draft.headers(kind):
            header.keep(0, len(header))
