"""The compiled packer against the plain one, and against other readers."""

import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibscope.capture import constants as slot
from ibscope.capture.frames import Frame, gathered
from ibscope.capture.reader import Reader
from ibscope.capture.writer import Writer, open_writer
from ibscope.errors import CaptureError
from support import tshark_fields

_ACK = bytes.fromhex("0002000400070001 1140ffff0087040800d40a55 1f000001 a8035550 3081")
_FRAMES = st.lists(
    st.builds(Frame, st.binary(max_size=40), st.integers(-1, 2**63 - 1), st.integers(0, 70_000), st.just(0)),
    min_size=1,
)
_LINKS = st.sampled_from([slot.LINK_ETHERNET, slot.LINK_INFINIBAND, slot.LINK_IB_FLOW_CONTROL])


@given(_FRAMES, _LINKS, st.booleans(), st.booleans())
def test_bulk_and_single_packets_give_the_same_bytes(frames, link, classic, microseconds):
    bulk, single = io.BytesIO(), io.BytesIO()
    Writer(bulk, "", classic, microseconds).add_frames(gathered(frames, link))
    writer = Writer(single, "", classic, microseconds)
    for frame in frames:
        writer.add(frame.data, link, frame.time_ns, frame.length)
    assert bulk.getvalue() == single.getvalue()


def test_infiniband_in_microseconds_has_the_headers_of_ibdump(tmp_path):
    path = tmp_path / "ib.pcap"
    with open_writer(path, microseconds=True) as writer:
        writer.add_frames(gathered([Frame(_ACK, 7_000_123_999, 0)], slot.LINK_INFINIBAND))
    written = path.read_bytes()
    assert struct.unpack_from("<I16xI4I", written) == (0xA1B2C3D4, 197, 7, 123, 46, 46)
    assert struct.unpack_from(">BBHHH", written, 48) == (21, 4, 46, 0, 30)
    assert tshark_fields(path, ["frame.time_epoch", "infiniband.bth.opcode"]) == [["7.000123000", "17"]]


def test_records_keep_their_interfaces_and_erf_headers(tmp_path):
    first, second = tmp_path / "first.pcapng", tmp_path / "second.pcapng"
    sources = [(slot.LINK_INFINIBAND, "z"), (slot.LINK_ETHERNET, "y"), (slot.LINK_ETHERNET, "x")] * 10
    with open_writer(first) as writer:
        for number, (link, name) in enumerate(sources):
            writer.add(_ACK, link, 10**9 + number, 30 + number, name)
    with Reader(first) as reader, open_writer(second) as writer:
        for records in reader:
            writer.add_records(records)
    names = ["frame.interface_name", "frame.time_epoch", "frame.len", "frame.cap_len", "erf.wlen"]
    assert tshark_fields(second, names) == tshark_fields(first, names)


def test_a_pcap_refuses_two_link_types_in_one_table():
    frames = gathered([Frame(_ACK, 0, 0)] * 2, slot.LINK_ETHERNET)
    frames.table[1, slot.LINK] = slot.LINK_RAW
    with pytest.raises(CaptureError, match="one link type"):
        Writer(io.BytesIO(), "", classic=True).add_frames(frames)


@pytest.mark.parametrize(
    ("column", "value"), [(slot.START, -1), (slot.START, 1), (slot.CAPTURED, 31), (slot.ERF, 1)]
)
def test_a_row_outside_the_buffer_is_refused(column, value):
    frames = gathered([Frame(_ACK, 0, 0)], slot.LINK_ETHERNET)
    frames.table[0, column] = value
    with pytest.raises(ValueError, match="outside"):
        Writer(io.BytesIO(), "", classic=True).add_frames(frames)
