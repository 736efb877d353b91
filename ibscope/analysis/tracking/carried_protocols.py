"""Which protocol each direction, or iWARP stream, carries."""

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch


class Carried:
    def __init__(self) -> None:
        self.by_direction: dict[int, str] = {}
        self.by_stream: dict[int, str] = {}

    def observe(self, batch: Batch, serials: Integers) -> None:
        facts = batch.facts
        for kind, name in ((kinds.MAD, "mad"), (kinds.IPOIB, "ipoib")):
            if kind in batch.kinds:
                self.by_direction |= dict.fromkeys(serials[registry.field(name).rows(batch)].tolist(), name)
        if not batch.has_upper_layers:
            return
        from ibscope.decode.dispatch.catalog import protocols

        numbers = batch.upper_protocols
        sources = [(self.by_direction, serials, np.flatnonzero(numbers))]
        if batch.has_tcp:
            in_stream = np.flatnonzero(numbers * (facts[:, slot.TCP_NOTE] & slot.IS_MPA))
            sources.append((self.by_stream, facts[:, slot.TCP_STREAM], in_stream))
        for known, owners, rows in sources:
            firsts = np.zeros(owners.max() + 1, np.int32)
            firsts[owners[rows[::-1]]] = numbers[rows[::-1]]  # of several, the last assigned stays
            distinct = np.flatnonzero(firsts)
            for owner, number in zip(distinct.tolist(), firsts[distinct].tolist(), strict=True):
                known.setdefault(owner, protocols()[number].name)

    def by_flow(self, of_direction: Integers, of_stream: Integers) -> dict[int, str]:
        return {
            int(flow_of[owner]): name
            for flow_of, known in ((of_direction, self.by_direction), (of_stream, self.by_stream))
            for owner, name in sorted(known.items(), reverse=True)
        }
