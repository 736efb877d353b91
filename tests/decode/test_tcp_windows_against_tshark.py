"""Compares TCP's duplicate-ACK and window flags with tshark's, on a transfer whose receiver falls behind."""

import threading

import pytest
from scapy.layers.inet import IP, TCP

import ibscope
from ibscope.analysis.session import running_columns
from support import tshark_fields, wait_until
from support.craft import ether, pcap, saved
from support.piloting import browsing, synchronous

_FLAGS = [
    f"tcp.analysis.{name}"
    for name in [
        "window_full",
        "zero_window",
        "zero_window_probe",
        "zero_window_probe_ack",
        "window_update",
        "duplicate_ack",
        "fast_retransmission",
    ]
]


def _transfer(port, sender_shift, receiver_shift, has_handshake=True):
    scale = 1 << receiver_shift if sender_shift and receiver_shift else 1

    def segment(is_back, seq, ack, size=0, window=800, flags="A", shift=0):
        hosts, ports = ["192.0.2.1", "192.0.2.2"], [port, 9]
        tcp = TCP(
            sport=ports[is_back], dport=ports[not is_back], seq=seq, ack=ack, flags=flags, window=window
        )
        tcp.options = [("MSS", 1460), ("NOP", None), ("WScale", shift)] if shift else []
        return ether() / IP(src=hosts[is_back], dst=hosts[not is_back]) / tcp / bytes(size)

    def data(seq, size=400):
        return segment(False, 1001 + seq, 5001, size)

    def ack(number, room):
        return segment(True, 5001, 1001 + number, window=room // scale)

    handshake = [
        segment(False, 1000, 0, flags="S", shift=sender_shift),
        segment(True, 5000, 1001, flags="SA", shift=receiver_shift),
        data(0, 0),
    ]
    filling = [data(0), data(400), ack(800, 800), data(800), data(1200), ack(1600, 0)]
    probing = [data(1600, 1), ack(1600, 0), ack(1600, 4000)]
    losing = [
        data(1600),
        data(2000),
        ack(1600, 4000),
        data(2400),
        ack(1600, 4000),
        data(1600),
        ack(2800, 4000),
    ]
    return handshake * has_handshake + filling + probing + losing


@pytest.fixture
def path(tmp_path):
    shifts = (7, 2), (0, 0), (7, 0), (0, 2), (7, 2, False)
    return saved(
        tmp_path, pcap([each for port, kind in enumerate(shifts, 50000) for each in _transfer(port, *kind)])
    )


def test_each_flag_is_on_the_frames_that_tshark_flags(path):
    theirs = tshark_fields(path, _FLAGS)
    for column, name in enumerate(_FLAGS):
        expected = [number for number, cells in enumerate(theirs, 1) if cells[column]]
        assert expected, name
        assert [packet.number for packet in ibscope.open(path).packets(name)] == expected, name


@pytest.mark.usefixtures("home")
@synchronous
async def test_the_ui_filters_on_them_and_fills_their_columns(path):
    async with browsing(path) as terminal:
        await terminal.filter("tcp.analysis.zero_window_probe")
        await terminal.shows("5 of 92 packets match")
        await terminal.filter("tcp.analysis.window_full and not flow")
        await terminal.shows("8 of 92 packets match")
        await terminal.press("C")
        await terminal.enter("number tcp.analysis.window_full length")
        await terminal.shows("5 1 454")


@pytest.mark.usefixtures("home")
@synchronous
async def test_a_column_fills_though_a_redraw_comes_between_its_values_and_the_next_poll(path, monkeypatch):
    may_start, has_filled, fill = threading.Event(), threading.Event(), running_columns._fill

    def held_back(*arguments):
        may_start.wait(60)
        yield from fill(*arguments)
        has_filled.set()

    monkeypatch.setattr(running_columns, "_fill", held_back)
    async with browsing(path) as terminal:
        await terminal.press("C")
        await terminal.enter("number tcp.analysis.window_full length")
        await terminal.shows("5 454")
        may_start.set()
        wait_until(has_filled.is_set)
        terminal.text()
        await terminal.shows("5 1 454")
