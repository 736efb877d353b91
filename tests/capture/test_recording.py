"""Recording from a source that needs no port."""

import time

import pytest

import ibscope
from ibscope.capture.destination import Destination
from ibscope.capture.live.recording import record
from ibscope.capture.live.stream import Drops, Live, Options
from ibscope.capture.series import Limits, Series
from ibscope.cli import tshark
from ibscope.errors import IbscopeError
from support.craft import pcap, quick


class _Endless(Live):
    def __init__(self):
        super().__init__("fake0", Options())
        self._parts = iter([pcap([])])

    def drops(self):
        return Drops(0, 0)

    def _receive(self, stopping):
        time.sleep(0.005)
        return None if stopping else next(self._parts, pcap([quick(1, 2, "RC SEND Only", 5, 0)])[24:])


def test_a_timed_file_that_cannot_be_begun_is_named_and_the_earlier_one_is_whole(tmp_path):
    with Series(Destination(str(tmp_path / "ring.pcapng")), Limits(file_ns=50_000_000)) as output:
        (tmp_path / "ring-00002.pcapng").write_text("somebody's notes")
        with pytest.raises(IbscopeError, match=r"ring-00002\.pcapng"):
            record(_Endless(), output)
    assert (tmp_path / "ring-00002.pcapng").read_text() == "somebody's notes"
    assert all(packet["psn"] == 0 for packet in ibscope.open(tmp_path / "ring-00001.pcapng"))


def test_two_file_sizes_are_refused():
    with pytest.raises(IbscopeError, match="not both"):
        tshark.file_limits({"filesize": 1}, ["filesize:100"])
