"""Gives a row to each packet in an sFlow datagram. The rows of one datagram share its frame number."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Table
from ibscope.wire import numbers as n
from ibscope.wire import sflow


def datagrams(data: bytearray, spans: Table) -> Iterator[tuple[int, list[sflow.Sample]]]:
    """Yields the row of each sFlow datagram that has packets, and its samples."""
    opened = np.flatnonzero(spans[:, slot.KIND] == kinds.SFLOW_SAMPLE)
    rows, outermost = np.unique(spans[opened, slot.ROW], return_index=True)
    bounds = spans[opened[outermost] - 1][:, [slot.START, slot.LIMIT]]
    for row, (start, limit) in zip(rows.tolist(), bounds.tolist(), strict=True):
        yield row, list(sflow.samples(data, start, limit))


def with_every_sample(records: Records, spans: Table) -> tuple[Records, NDArray[np.int64]]:
    """Returns records with a row for each sample after a datagram's first, and each row's former place.

    The new rows point into the datagram's own bytes, so an edit to a sample changes the datagram.
    """
    further = [(row, each) for row, samples in datagrams(records.data, spans) for each in samples[1:]]
    rows = np.array([row for row, _ in further], np.int64)
    former = np.sort(np.concatenate([np.arange(len(records)), rows]))
    if not further:
        return records, former
    table, added = records.table[former], rows + np.arange(len(rows)) + 1
    table[added, : record.LENGTH + 1] = [(each.start, each.captured, each.length) for _, each in further]
    table[added, record.LINK] = [
        record.LINK_ETHERNET if each.protocol == n.SFLOW_ETHERNET else record.LINK_RAW for _, each in further
    ]
    is_stored = table[added, record.ERF] == record.REASSEMBLED
    stored = np.where(is_stored, table[added, record.OPTIONS], len(records.data) + rows * table[0].nbytes)
    table[added, record.OPTIONS] = table[added, record.OPTIONS_END] = stored
    table[added, record.ERF] = record.SAMPLE
    return replace(records, data=records.data + records.table.tobytes(), table=table), former
