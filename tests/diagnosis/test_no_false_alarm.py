"""Healthy traffic stays healthy, however badly it is captured."""

import pytest

import ibscope
from ibscope import engine
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader
from support import every_capture
from support.craft import opened, pcap
from support.dialogue import faults

_FAULTY = ("iwarp-mpa-connect-reject", "iwarp-read-write-long-markers")
_OURS = ("ib-", "infiniband", "ipoib", "iwarp", "roce")
_HEALTHY = [
    each
    for each in every_capture()
    if not each.id or (each.id.startswith(_OURS) and not each.id.startswith(_FAULTY))
]


class Recording:
    def __init__(self, path):
        self.packets = list(ibscope.open(path))
        with Reader(path) as reader:
            self.link = next(iter(reader)).table[0, record.LINK]

    def diagnose(self, numbers, snap=None):
        chosen = [self.packets[number] for number in numbers]
        return opened(
            pcap(
                [each.data for each in chosen],
                self.link,
                snap,
                times=[each.time_ns for each in chosen],
                nanoseconds=True,
            )
        ).diagnose()

    def check(self, numbers, snap=None):
        diagnosis = self.diagnose(numbers, snap)
        holds_rdma = any(
            "bth" in each or "iwarp" in each or "ipoib" in each
            for each in map(self.packets.__getitem__, numbers)
        )
        assert faults(diagnosis.findings) == [] or not holds_rdma, numbers
        return {finding.code for finding in diagnosis.findings}


@pytest.mark.parametrize("path", _HEALTHY)
def test_whole_doubled_snapped_and_in_one_direction(path):
    recording = Recording(path)
    everything = range(len(recording.packets))
    assert faults(ibscope.open(path).diagnose().findings) == []
    has_connection = any(flow.payload_bytes for flow in ibscope.open(path).flows())
    assert "capture-duplicate" not in recording.check(everything)
    assert "capture-duplicate" in recording.check(sorted([*everything] * 2)) or not has_connection
    recording.check(everything, snap=128)
    recording.check(sorted([*everything] * 2), snap=128)
    sources = [packet["summary.source"] for packet in recording.packets]
    for source in set(sources):
        recording.check([number for number in everything if sources[number] == source])
        recording.check([number for number in everything if sources[number] != source])


@pytest.mark.parametrize("path", _HEALTHY)
def test_every_prefix_and_suffix_and_any_single_packet_deleted(path, request):
    recording = Recording(path)
    everything = range(len(recording.packets))
    cuts = 30 if engine.name() == "compiled" else 6
    step = 1 if request.config.getoption("--exhaustive") else 1 + len(everything) // cuts
    for number in everything[::step]:
        recording.check(everything[: number + 1])
        recording.check(everything[number:])
        recording.check([*everything[:number], *everything[number + 1 :]])


@pytest.mark.parametrize("path", _HEALTHY)
def test_every_nth_packet_only(path):
    recording = Recording(path)
    for stride in (2, 3, 7):
        for start in range(stride):
            findings = recording.diagnose(range(start, len(recording.packets), stride)).findings
            assert {each.code for each in faults(findings)} <= {"capture-no-rdma"}
