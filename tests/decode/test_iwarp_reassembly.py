"""However TCP cuts the stream, each FPDU is found once, and none is made up."""

from itertools import pairwise
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibscope import layers as ib
from ibscope import limits
from ibscope.analysis.passes import Passes
from ibscope.capture.reader import Reader
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from support.craft import conversation, decoded, opened, pcap, saved, segment
from support.fpdu_stream import FIRST_SEQUENCE, Stream

_OPENING = 4  # frames before the first FPDU
_options = pytest.mark.parametrize(
    ("crc", "markers"), [(1, 0), (1, 1), (0, 0), (0, 1)], ids=["crc", "crc+markers", "plain", "markers"]
)
_seeded = given(random=st.integers(0, 2**32).map(Random))


_ALL = list(range(1, 31))


@_options
@settings(max_examples=8)
@_seeded
def test_split_merged_repeated_and_reordered_segments_give_every_message_once(crc, markers, random):
    stream = Stream(random, crc, markers)
    cuts = stream.cuts(random)
    assert stream.check(decoded(stream.opening + stream.frames(cuts))) == _ALL
    cuts += [(start, min(stop + 300, len(stream.data))) for start, stop in random.sample(cuts, 3)]
    cuts.sort(key=lambda cut: cut[0] + random.randrange(3000))
    assert stream.check(decoded(stream.opening + stream.frames(cuts))) == _ALL


@_options
@settings(max_examples=8)
@_seeded
def test_a_missing_segment_costs_only_the_messages_that_it_touches(crc, markers, random):
    stream = Stream(random, crc, markers)
    cuts = stream.cuts(random)
    start, stop = cuts.pop(random.randrange(len(cuts) // 2))
    intact = [number for number in _ALL if stream.edges[number] <= start or stream.edges[number - 1] >= stop]
    found = stream.check(decoded(stream.opening + stream.frames(cuts)))
    assert set(found) <= set(intact)
    assert len(found) >= len(intact) - (0 if crc else 1)  # with no CRC, one may go to finding the framing


@_options
@settings(max_examples=8)
@_seeded
def test_a_capture_that_starts_mid_stream_finds_the_framing(crc, markers, random):
    stream = Stream(random, crc, markers)
    cuts = [cut for cut in stream.cuts(random) if cut[1] > stream.edges[4]]
    whole = [number for number in _ALL if stream.edges[number - 1] + 4 * markers >= cuts[0][0]]
    found = stream.check(decoded(stream.frames(cuts)))
    assert found == whole[-len(found) :]
    assert len(found) >= len(whole) - (0 if crc and not markers else 3)


@pytest.mark.parametrize("with_opening", [True, False])
def test_snapped_segments_show_their_headers_and_are_not_malformed(with_opening):
    stream = Stream(Random(1))
    frames = stream.opening * with_opening + stream.frames(pairwise(stream.edges))
    assert stream.check(decoded(frames, snap=96)) == _ALL


def test_sequence_numbers_may_wrap():
    stream, base = Stream(Random(2)), 2**32 - 3000
    frames = [segment(stream.data[start:stop], base + start) for start, stop in stream.cuts(Random(3))]
    assert stream.check(decoded(frames)) == _ALL


@pytest.mark.parametrize("fill", ["random", "zeros", "text"])
def test_other_tcp_traffic_is_not_taken_for_iwarp(fill):
    data = {
        "random": Random(4).randbytes(400_000),
        "zeros": bytes(400_000),
        "text": b"AAAA MPA ID\n" * 30_000,
    }[fill]
    frames = [segment(data[at : at + 1460], 1 + at) for at in range(0, len(data), 1460)]
    capture = opened(pcap(frames))
    assert list(capture.packets("iwarp or malformed")) == []


def test_a_false_length_is_reported_and_the_framing_is_found_again():
    fpdus = [
        ib.FPDU(length=40 if msn == 2 else None) / ib.DDPUntagged(msn=msn) / bytes(99) for msn in range(1, 6)
    ]
    packets = decoded(conversation(fpdus))
    assert "bad" in packets[_OPENING + 1].values("mpa.crc.status")
    assert [packet.get("ddp.msn") for packet in packets[_OPENING + 2 :]] == [3, 4, 5]


def test_revision_2_start_up_shows_its_read_depths_and_private_data():
    request = ib.MPARequest() / ib.MPAEnhanced(peer_to_peer=1, ird=16, ord=32) / b"hello"
    packet = decoded(conversation([], request))[2]
    assert [packet[f"mpa.{name}"] for name in ("revision", "ird", "ord", "private_length")] == [2, 16, 32, 9]


def test_more_holes_than_the_limit_lose_nothing_that_is_whole():
    fpdu = bytes(ib.FPDU() / ib.DDPUntagged() / bytes(40))
    count = 3 * limits.TCP_HOLES
    frames = conversation([]) + [
        segment(fpdu, FIRST_SEQUENCE + 2 * len(fpdu) * step) for step in range(count)
    ]
    assert sum("ddp" in packet for packet in decoded(frames)) == count


def test_an_iwarp_connection_outlasts_any_number_of_others():
    *opening, fpdu = conversation([ib.FPDU() / ib.DDPUntagged() / b"data"])
    syn = opening[0]
    others = [syn[:26] + host.to_bytes(4) + syn[30:] for host in range(2 * limits.TCP_OTHER_CONNECTIONS)]
    [flow] = opened(pcap([*opening, *others, fpdu])).flows()
    assert (flow.packets, flow.messages.send) == (5, 1)


def test_decode_as_can_switch_iwarp_off():
    frames = conversation([ib.FPDU() / ib.DDPUntagged() / b"data"])
    assert not any("iwarp" in packet for packet in decoded(frames, decode_as=["tcp.port==7471,data"]))


def _interleaved(random):
    """Six connections take turns. Most segments are whole FPDUs, and a few are cut, repeated or damaged."""
    queues = []
    for port in range(40000, 40006):
        stream, ports = Stream(random), (port, 7471)
        edges = sorted({*stream.edges, *random.sample(range(len(stream.data)), 3)})
        data = bytearray(stream.data)
        data[random.randrange(len(data))] ^= 1
        cuts = [cut for cut in pairwise(edges) for _ in range(random.choice((1,) * 20 + (0, 2)))]
        frames = [segment(bytes(ib.MPARequest()), 1, ports=ports)]
        frames.append(segment(bytes(ib.MPAReply()), 1, reverse=True, ack=FIRST_SEQUENCE, ports=ports))
        for start, stop in cuts:
            frames.append(segment(data[start:stop], FIRST_SEQUENCE + start, ack=21, ports=ports))
            if random.random() < 0.3:
                frames.append(segment(b"", 21, "A", reverse=True, ack=FIRST_SEQUENCE + stop, ports=ports))
        queues.append(frames[::-1])
    turns = [queue for queue in queues for _ in queue]
    random.shuffle(turns)
    return pcap([queue.pop() for queue in turns])


def _tables(path, **options):
    with Reader(path, 4000) as reader:
        batches = Decoder(parse_rules(()), **options).batches(reader)
        return [(batch.spans.tolist(), batch.facts.tolist()) for batch in batches]


@settings(max_examples=6)
@_seeded
def test_neither_the_fast_path_nor_parking_changes_a_result(tmp_path_factory, random):
    path = saved(tmp_path_factory.getbasetemp(), _interleaved(random), "interleaved.pcap")
    slow = _tables(path, keeps_journal=True)  # which rules out the fast path
    assert _tables(path) == slow
    findings = Passes(path).diagnose().findings
    assert findings
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "IWARP_UNPARKED", 2)
        assert _tables(path) == slow
        assert Passes(path, chunk_bytes=4000).diagnose().findings == findings


def test_the_crc_is_right_for_every_length():
    random = Random(5)
    fpdus = [ib.FPDU() / ib.DDPTagged() / random.randbytes(size) for size in (*range(0, 540, 4), 8900)]
    statuses = [packet.values("mpa.crc.status") for packet in decoded(conversation(fpdus))[_OPENING:]]
    assert statuses == [["good"]] * len(fpdus)
