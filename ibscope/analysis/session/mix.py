"""Counts packets by protocol and operation."""

from collections import Counter

import numpy as np

from ibscope.analysis.arrays import RecordTable
from ibscope.analysis.messages import signs as sign
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch

_CARRIERS = ("", "Omni-Path", "IB", "IB", "RoCE v1", "RoCE v2", "RoCE v2")
_VERBS = ("other", "SEND", "WRITE", "READ", "atomic", "other", "READ response", "ACK", "CNP", "NAK", "MAD")
_NAK, _MAD = 9, 10
_NAMES = [f"{carrier} {verb}" for carrier in _CARRIERS for verb in _VERBS]
_NAMES[:4] = ["Not RDMA", "iWARP", "IPoIB", "Pause"]  # in place of those without a carrier
_NAMES[4:7] = ["IB link", "MRC", "Ultra Ethernet"]


def protocol_mix(batch: Batch, entries: RecordTable) -> Counter[str]:
    signs, has_bth = entries["signs"], batch.facts[:, slot.BTH] != 0
    verbs = sign.VERBS[entries["opcode"]]
    verbs[signs & sign.NAK != 0], verbs[signs & sign.SETUP != 0] = _NAK, _MAD
    codes = (batch.facts[:, slot.CARRIER] * len(_VERBS) + verbs) * has_bth
    if not has_bth.all():
        codes[~has_bth & (batch.facts[:, slot.TCP_NOTE] & slot.IS_MPA != 0)] = _NAMES.index("iWARP")
        codes[signs & sign.PAUSE != 0] = _NAMES.index("Pause")
        codes[signs & sign.UET != 0] = _NAMES.index("Ultra Ethernet")
        codes[registry.field("flowcontrol").rows(batch)] = _NAMES.index("IB link")
    if batch.kinds & {kinds.IPOIB, kinds.IPOIB_CAPTURE}:
        codes[registry.field("ipoib").rows(batch)] = _NAMES.index("IPoIB")
    if kinds.MRC_BTH in batch.kinds:
        codes[registry.field("mrc").rows(batch)] = _NAMES.index("MRC")
    if kinds.OPA_MANAGEMENT in batch.kinds:
        codes[registry.field("opa.16b.management").rows(batch)] = _NAMES.index("Omni-Path MAD")
    mix: Counter[str] = Counter()
    counts = np.bincount(codes)
    for code in np.flatnonzero(counts).tolist():
        mix[_NAMES[code]] += int(counts[code])
    return mix
