import numpy as np
import pytest

import ibscope
from support import sample
from support.craft import opened


def test_a_packet_gives_its_fields_as_python_values():
    [packet] = ibscope.open(sample("rocev2")).packets('frame contains "hello"')
    assert (packet.number, packet.time_ns, packet.length) == (4, 1_700_000_000_000_015_000, 74)
    assert [packet[name] for name in ("qp", "bth.ackreq", "ip.src", "data.data", "icrc.status")] == [
        18,
        True,
        "192.0.2.1",
        b"hello, fabric",
        "good",
    ]
    assert (packet.values("ip.addr"), packet.get("aeth.msn", -1)) == (["192.0.2.1", "192.0.2.2"], -1)
    with pytest.raises(KeyError):
        packet["aeth.msn"]
    with pytest.raises(ibscope.IbscopeError, match=r"did you mean bth\.psn"):
        packet["bth.pns"]


def test_columns_have_an_entry_per_frame_masked_where_there_is_none():
    columns = ibscope.open(sample("rocev2")).columns(
        ["psn", "aeth.msn", "ip.src", "flow"], "psn in {100..101}"
    )
    assert {name: column.tolist() for name, column in columns.items()} == {
        "psn": [100, 100, 101],
        "aeth.msn": [None, 1, None],
        "ip.src": ["192.0.2.1", "192.0.2.2", "192.0.2.1"],
        "flow": [2, 2, 2],
    }
    assert columns["psn"].dtype == np.int64


def test_no_match_gives_empty_columns():
    assert len(ibscope.open(sample("rocev2")).columns(["psn"], "tcp")["psn"]) == 0


def test_an_unusable_file_fails_on_opening(tmp_path):
    with pytest.raises(ibscope.CaptureError, match="No such file"):
        ibscope.open(tmp_path / "gone.pcap")


def test_a_file_can_be_read_again_but_a_stream_cannot():
    capture = ibscope.open(sample("ipoib"))
    assert len(list(capture)) == len(list(capture)) == 5
    stream = opened(sample("ipoib").read_bytes())
    assert len(list(stream)) == 5
    with pytest.raises(ibscope.CaptureError, match="only once"):
        stream.flows()
