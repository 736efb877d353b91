"""Where a chunk ends never changes a result, and neither does reading a chunk again."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibscope.analysis.passes import Passes, compile_filter
from ibscope.capture import reader
from ibscope.capture.store import Store
from ibscope.decode import registry
from ibscope.decode.decode_as import PortRules
from ibscope.decode.index import CaptureIndex
from ibscope.report.packets import detailed, summary_lines
from ibscope.report.tables import Style, field_lines
from support import ROOT, every_capture

_NAMES = (
    "frame.number frame.time_delta flow psn data.data tcp.stream tcp.seq ddp.msn mpa.crc.status icrc.status"
)
_FIELDS = [registry.field(name) for name in _NAMES.split()]


def _results(path, chunk_bytes):
    passes = Passes(path, chunk_bytes=chunk_bytes)
    batches = list(passes.batches(fields=_FIELDS))
    matching = passes.batches(compile_filter("frame.len > 80 and (rdma or arp)"))
    return (
        b"".join(summary_lines(batch).data for batch in batches),
        b"".join(field_lines(batch, _FIELDS, Style()) for batch in batches),
        [number for batch in matching for number in batch.numbers.tolist()],
        passes.flows(),
    )


@pytest.mark.parametrize("path", every_capture())
@settings(max_examples=3)
@given(chunk_bytes=st.integers(37, 9000))
def test_chunk_size_never_changes_a_result(path, chunk_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_SNIFF_BYTES", 2000)  # or a small ERF file would be one chunk anyway
        assert _results(path, chunk_bytes) == _results(path, reader.CHUNK_BYTES)


@pytest.mark.parametrize("path", [each for each in every_capture() if "rxe" not in (each.id or "")])
def test_the_index_shows_chunks_in_any_order_as_the_first_pass_did(path):
    index = CaptureIndex(Store(path, 3000), PortRules())
    list(index.store.fill()), list(index.build())
    first = [detailed(batch, True, True).tolist() for batch in Passes(path, (), 3000).batches()]
    again = [detailed(index.scan(chunk), True, True).tolist() for chunk in reversed(range(index.chunk_count))]
    assert first == again[::-1] != []
    swept = [line for batch in index.sweep() for line in detailed(batch, True, True).tolist()]
    assert swept == [line for lines in first for line in lines]


@pytest.mark.parametrize("name", ["rocev2.pcap", "iwarp.pcap"])
def test_a_profiler_that_keeps_frames_changes_nothing(name):
    """Dask's does. A frame keeps its views of a buffer, which then cannot be resized."""
    expected, frames = _results(ROOT / "pcaps" / name, reader.CHUNK_BYTES), []
    sys.setprofile(lambda frame, *_: frames.append(frame))
    try:
        found = _results(ROOT / "pcaps" / name, reader.CHUNK_BYTES)
    finally:
        sys.setprofile(None)
    assert found == expected
