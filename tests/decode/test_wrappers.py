"""Mirrors, tunnels, tags, IP fragments and sFlow: what is inside reads as it does bare."""

import bz2
import struct
from dataclasses import asdict
from random import Random

import lz4.frame
import pytest
from scapy.layers.inet import fragment
from scapy.layers.l2 import GRE, Ether

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.capture.reader import Reader
from ibscope.capture.writer import open_writer
from ibscope.decode import registry
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder
from support import PUBLIC, run, tshark, tshark_fields
from support.craft import block, enhanced, interface, option, pcap, quick, saved, section
from support.differential import compare
from support.wrapping import (
    AGENT,
    MACS,
    OUTER,
    OUTER_6,
    WRAPPERS,
    erspan_3,
    fragmented,
    over_udp,
    sample,
    sflow,
    tagged,
    write,
)

SECRETS = (MACS[:6], MACS[6:], bytes([10, 77, 88, 1]), bytes([10, 77, 88, 2]), AGENT)
FRAMES = [write(psn) for psn in range(4)]


def output(*arguments):
    result = run(*map(str, arguments))
    assert result.returncode == 0, result.stderr
    return result.stdout


def psns(path):
    psn, batches = registry.field("bth.psn"), Passes(path).batches()
    columns = [(batch.numbers, *psn.column(batch)) for batch in batches]
    return [pair for numbers, rows, values in columns for pair in zip(numbers[rows], values, strict=True)]


def findings(path):
    return {each.code: asdict(each) for each in ibscope.open(path).diagnose().findings}


def stored(path):
    with Reader(path) as reader:
        return [records.packet(row) for records in reader for row in range(len(records))]


@pytest.fixture
def wrapped(tmp_path):
    return saved(tmp_path, pcap([wrap(frame) for wrap in WRAPPERS.values() for frame in FRAMES]))


def test_every_wrapper_opens_and_unwraps_to_the_frame_inside(wrapped, tmp_path):
    assert [psn for _, psn in psns(wrapped)] == [0, 1, 2, 3] * len(WRAPPERS)
    output("rewrite", wrapped, "--unwrap", "-w", tmp_path / "bare.pcap")
    assert stored(tmp_path / "bare.pcap") == FRAMES * (len(WRAPPERS) - 1) + [each[:128] for each in FRAMES]


def test_wrapper_fields_equal_tsharks(wrapped):
    equal, differences = compare(wrapped, prefixes=("geneve", "mpls", "vntag", "sflow"))
    assert not differences
    assert {"geneve.vni", "mpls.label", "vntag.src", "sflow_245.agent"} <= set(equal)


def test_anonymizing_leaves_no_address_in_any_wrapper(tmp_path):
    packets = [wrap(FRAMES[0]) for wrap in WRAPPERS.values()]
    packets += [sflow(*(sample(frame, kind) for frame, kind in zip(FRAMES[1:], (1, 3, 5), strict=True)))]
    packets += fragmented(write(4, 4096), 1) + fragmented(write(5, 4096), 2)[:-1]
    source, hidden = saved(tmp_path, pcap(packets)), tmp_path / "hidden.pcap"
    output("rewrite", source, "--anonymize", "-w", hidden)
    assert [secret for secret in SECRETS if secret in hidden.read_bytes()] == []
    assert [psn for _, psn in psns(hidden)] == [0] * len(WRAPPERS) + [1, 2, 3, 4]
    output(
        "rewrite",
        source,
        "--map-ip",
        "10.77.88.1=10.0.0.1",
        "-Y",
        "not bth.psn == 2",
        "-w",
        tmp_path / "m.pcap",
    )
    assert SECRETS[2] not in (tmp_path / "m.pcap").read_bytes()


@pytest.mark.parametrize("outer", [OUTER, OUTER_6], ids=["ipv4", "ipv6"])
def test_fragments_join_in_any_order_and_a_copy_keeps_them_apart(outer, tmp_path):
    first, second, third = (fragmented(write(psn, 4096), psn, outer) for psn in range(3))
    packets = [*first[:-1], *reversed(second), first[-1], *third[:-1]]
    path = saved(tmp_path, pcap(packets))
    assert psns(path) == [(2 * len(first) - 1, 1), (2 * len(first), 0)]
    assert "1 tunnelled packet could not" in findings(path)["capture-wrapped"]["summary"]
    output("read", path, "-w", tmp_path / "copy.pcap")
    assert stored(tmp_path / "copy.pcap") == packets
    output("rewrite", path, "--unwrap", "-w", tmp_path / "bare.pcap")
    assert stored(tmp_path / "bare.pcap") == [write(1, 4096), write(0, 4096)]


def test_snapped_fragments_join_across_chunks_and_again_from_a_journal(tmp_path):
    packets = [each for psn in range(20) for each in fragmented(write(psn, 4096), psn)]
    decoder, lengths = Decoder(PortRules(), keeps_journal=True), []
    with Reader(saved(tmp_path, pcap(packets, snap=160)), 400) as reader:
        for records in reader:
            batch = decoder.decode(records)
            again = Decoder(PortRules(), journal=decoder.journal).decode(records)
            assert (again.facts == batch.facts).all()
            lengths += [each for each in batch.inner_lengths.tolist() if each > 4096]
    assert lengths == [len(write(0, 4096))] * 20


def test_fragments_of_roce_itself_stay_apart(tmp_path):
    assert psns(saved(tmp_path, pcap(fragment(Ether(write(0, 4096)), 1400)))) == []


def test_every_sample_of_a_datagram_counts_with_its_rate_ports_and_drop_reason(tmp_path):
    samples = [sample(write(512 * each, tos=3), kind) for each, kind in enumerate((1, 3, 5))]
    packets = [sflow(*samples), sflow(sample(write(2000)))]
    path = saved(tmp_path, pcap(packets))
    assert psns(path) == [(1, 0), (1, 512), (1, 1024), (2, 2000)]
    found = findings(path)
    assert found["capture-sampled"]["details"]["sampling_rates"] == [512]
    assert "203.0.113.77 ifIndex 9 (3)" in found["capture-sampled"]["summary"]
    assert "1 RDMA packet from ifIndex 7 to ifIndex 9: no buffer space" in found["switch-drop"]["summary"]
    output("read", path, "-Y", "bth.psn >= 512", "-w", tmp_path / "copy.pcap")
    assert stored(tmp_path / "copy.pcap") == packets


def test_sflow_that_sampled_no_request_is_called_sampled(tmp_path):
    path = saved(tmp_path, pcap([sflow(sample(quick(2, 1, "RC Acknowledge", 0x11, 7)))]))
    assert list(findings(path)) == ["capture-sampled"]


def test_real_sflow_has_the_packets_that_tshark_finds(tmp_path):
    folder = PUBLIC.parents[1] / "cases/evidence/public"
    if not folder.exists():
        pytest.skip("the real sFlow datagrams are absent")
    packets = [over_udp(6343, (folder / "sflow-flow-samples.bin").read_bytes())]
    for path in (saved(tmp_path, pcap(packets)), folder / "sflow-expanded.pcap"):
        ours = output("read", path, "-T", "fields", "-e", "ip.id").replace(",", " ").split()
        assert ours == tshark(path, "-T", "fields", "-e", "ip.id").replace(",", " ").split()
        assert len(ours) > 1
    path = saved(tmp_path, pcap([over_udp(6343, (folder / "sflow-drop-notification.bin").read_bytes())]))
    assert output("read", path, "-T", "fields", "-e", "sflow_sample.drop_reason").split() == ["289"]


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda frame: bytes(OUTER / GRE(proto=0x1234) / frame), "GRE type 0x1234"),
        (lambda frame: over_udp(9999, bytes(8) + frame), "UDP port 9999"),
        (tagged("abcd 0000"), "ethertype 0xabcd"),
    ],
)
def test_a_closed_wrapper_is_named_with_its_number(wrap, name, tmp_path):
    closed = [*map(wrap, FRAMES), over_udp(53, bytes(40))]
    summary = findings(saved(tmp_path, pcap(closed)))["capture-no-rdma"]["summary"]
    assert summary == f"4 packets cannot be read beyond {name}, though RoCE shows inside."
    assert name in findings(saved(tmp_path, pcap(closed + FRAMES)))["capture-wrapped"]["summary"]


@pytest.mark.parametrize(
    ("stamp", "step_ns"),
    [
        (lambda frame, ns: erspan_3(frame, ns // 100 - 5, 1), 7_000_000),
        (lambda frame, ns: erspan_3(frame, ns - 5, 2), 7_000_000),
        (lambda frame, ns: erspan_3(frame, (ns - 5) % 10**9, 2), 7_000_000),
        (lambda frame, ns: tagged(f"d28b00010010{77:08x}{ns:08x}")(frame), 7_000_000),
        (lambda frame, ns: tagged(f"d28b00010020{77:04x}{ns:08x}")(frame), 7_000_000),
        (lambda frame, ns: erspan_3(frame, ns // 100_000, 0), 1000),
        (lambda frame, _: erspan_3(frame, 0, 1), 1000),
    ],
    ids=["100ns", "wraps-at-32-bits", "wraps-each-second", "arista", "arista-48", "coarse", "unused"],
)
def test_a_switchs_stamps_time_the_analysis(stamp, step_ns, tmp_path):
    path = tmp_path / "stamped.pcap"
    with open_writer(path) as writer:
        for index, frame in enumerate(FRAMES):
            writer.add(stamp(frame, 7_000_000 * index), 1, 10**18 + 1000 * index)
    assert ibscope.open(path).diagnose().duration_ns == 3 * step_ns


def test_a_files_own_drop_count_is_read(tmp_path):
    packets = b"".join(enhanced(frame, options=option(4, struct.pack("<Q", 3))) for frame in FRAMES)
    statistics = [block(5, bytes(12) + option(5, struct.pack("<Q", count))) for count in (20, 50)]
    erf = b"".join(
        struct.pack(">QBBHHHH", 1, 2, 4, len(each) + 18, 2, len(each), 0) + each for each in FRAMES
    )
    opening = section() + interface()
    for data, count in ((opening + packets, 12), (opening + packets + b"".join(statistics), 50), (erf, 8)):
        assert findings(saved(tmp_path, data))["capture-overrun"]["count"] == count


def test_a_written_drop_count_is_read_back_and_tshark_opens_the_file(tmp_path):
    with open_writer(path := tmp_path / "own.pcapng") as writer:
        writer.add(FRAMES[0], 1, 10**18)
        writer.add_drops(5, 6)
    assert findings(path)["capture-overrun"]["count"] == 11
    output("rewrite", path, "--anonymize", "-w", tmp_path / "copy.pcapng")
    assert findings(tmp_path / "copy.pcapng")["capture-overrun"]["count"] == 11
    assert len(tshark_fields(path, ["frame.number"])) == 1


@pytest.mark.parametrize("compress", [bz2.compress, lz4.frame.compress])
def test_bzip2_and_lz4_open_and_a_cut_file_is_called_so(compress, tmp_path):
    data = compress(pcap(FRAMES))
    assert len(psns(saved(tmp_path, data))) == len(FRAMES)
    result = run("read", str(saved(tmp_path, data[:-12])))
    assert result.returncode == 2
    assert "data is cut short" in result.stderr


def test_hex_that_starts_at_the_bth(tmp_path):
    lines = [
        FRAMES[3][42:].hex(" "),
        "81 40 ff ff 40 00 01 a1" + " 00" * 24,
        "04 00 ff ff 00 00 00 12" + " 00" * 40,
    ]
    path = saved(tmp_path, "\n\n".join(lines).encode(), "bytes.txt")
    assert psns(path) == [(1, 3), (2, 0), (3, 0)]
    assert "CNP" in output("read", path)
    assert set(findings(path)) == {"capture-wrapped"}


def test_cut_and_damaged_wrappers_are_diagnosed_without_an_exception(tmp_path):
    random = Random(1)
    seeds = [wrap(FRAMES[0]) for wrap in WRAPPERS.values()] + [
        sflow(*map(sample, FRAMES)),
        erspan_3(FRAMES[0], 9, 1),
    ]
    seeds += fragmented(write(0, 2048), 1) + fragmented(write(0, 2048), 1, OUTER_6)
    packets = [seed[:size] for seed in seeds for size in range(14, 200, 3)]
    for _ in range(3000):
        packet = bytearray(random.choice(seeds))
        packet[random.randrange(12, min(len(packet), 200))] = random.choice(
            (0, 1, 255, random.randrange(256))
        )
        packets.append(bytes(packet))
    path = saved(tmp_path, pcap(packets))
    assert ibscope.open(path).diagnose().packets >= len(packets)
    output("read", path)
    output("rewrite", path, "--anonymize", "-w", tmp_path / "hidden.pcap")
    output("rewrite", path, "--unwrap", "-w", tmp_path / "bare.pcap")
