"""What replay would send. No socket is opened here; test_sending.py puts it on a wire."""

import io
import ipaddress
import struct
import zlib

import pytest
from scapy.contrib.roce import BTH as TheirBTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.errors import IbscopeError
from ibscope.traffic.replay import constants
from ibscope.traffic.replay.playback import Options, Replay
from ibscope.traffic.sending.pace import Pace, Pause
from ibscope.traffic.sending.port import Port
from ibscope.traffic.sending.sent import Sent
from support import every_public, made, public, run, sample, tshark_fields
from support.craft import ether, opened, packets_of, pcap, quick, route, saved, segment, transport
from support.dialogue import MTU, Dialogue

MAC_1, MAC_2 = bytes.fromhex("02000000f001"), bytes.fromhex("02000000f002")


class DryPort(Port):
    def __init__(self, name="dry0", mtu=9000, is_ipoib=False):
        self.name, self.mtu, self.is_ipoib, self.mac = name, mtu, is_ipoib, b"\2" + name.encode()[:5].ljust(5)


ONE = (DryPort(),) * 2
TWO = DryPort("dry0"), DryPort("dry1")
IPOIB = (DryPort("ib0", 65520, is_ipoib=True),) * 2


def replay_of(source, **options):
    return Replay(io.BytesIO(source) if isinstance(source, bytes) else source, Options(**options))


def played(source, ports=ONE, **options):
    batches = replay_of(source, **options).batches(ports)
    return [frame for batch in batches if isinstance(batch, Frames) for frame in batch.each()]


def recorded(frames):
    times = [frame.time_ns for frame in frames]
    return pcap([frame.data for frame in frames], nanoseconds=True, times=times)


def column(frames, name):
    return [packet.get(name) for packet in opened(recorded(frames))]


def codes(data):
    return {finding.code for finding in opened(data).diagnose().findings}


def mixed_talk(talk, length=3 * MTU):
    """Both ends ask. It ends on a READ, whose range only its responses show."""
    talk.ask("WRITE First", 0, MTU, va=0, r_key=7, dmalen=MTU + 8)
    talk.ask("WRITE Last", 1, 8)
    talk.ack(1, msn=1)
    talk.answer("SEND Only", 7000, 16)
    talk.ask("Acknowledge", 7000, syndrome=0x1F, msn=1)
    talk.ask("READ Request", 2, va=0, r_key=7, dmalen=length)
    talk.answer("READ Response First", 2, MTU, syndrome=0x1F, msn=2)
    talk.answer("READ Response Middle", 3, MTU)
    talk.answer("READ Response Last", 4, MTU, syndrome=0x1F, msn=2)
    return talk.data()


@pytest.mark.parametrize("path", every_public("roce", "iwarp", "lldp", "erspan", "vxlan"))
def test_one_loop_is_the_capture_unchanged(path):
    assert [frame.data for frame in played(path)] == packets_of(path)


def test_loops_continue_each_sequence(roce):
    frames = played(mixed_talk(roce), loops=3)
    psns = [(psn - roce.base) % 2**24 for psn in column(frames, "bth.psn")]
    assert psns[9:18] == [5, 6, 6, 7001, 7001, 7, 7, 8, 9]
    assert psns[18:] == [10, 11, 11, 7002, 7002, 12, 12, 13, 14]
    assert [msn for msn in column(frames, "aeth.msn") if msn][8:] == [5, 3, 6, 6]
    assert set(column(frames, "icrc.status")) == {"good"}
    assert not codes(recorded(frames)) - codes(roce.data())


def test_loops_can_stay_unchanged():
    talk = Dialogue()
    assert [frame.data for frame in played(mixed_talk(talk), loops=3, advances=False)] == talk.frames * 3


@pytest.mark.parametrize("path", every_public("rocev2-rxe"))
def test_a_looped_real_capture_gains_no_finding(path):
    frames = played(path, loops=4, display_filter="bth")
    assert len(frames) == 4 * sum("bth" in packet for packet in opened(path.read_bytes()))
    assert "bad" not in column(frames, "icrc.status")
    assert not codes(recorded(frames)) - codes(path.read_bytes())


def test_cm_announces_the_advanced_psns():
    frames = played(public("rocev2-rxe-rping"), loops=2)
    packets = list(opened(recorded(frames[len(frames) // 2 :])))
    announced = {
        packet.get(f"infiniband.cm.{name}.startpsn") for packet in packets for name in ("req", "rep")
    }
    firsts = {}
    for packet in packets:
        if packet.get("bth.opcode") in (0x04, 0x0A, 0x0C):
            firsts.setdefault(packet["ip.src"], packet["bth.psn"])
    assert len(firsts) == 2
    assert set(firsts.values()) == announced - {None}


def test_qps_in_step_keep_their_answers():
    frames = []
    for psn, opcode, size in ((0, "RC SEND First", MTU), (1, "RC SEND Last", 8)):
        frames += [quick(1, 2, opcode, qp, psn, size) for qp in (0x21, 0x22)]
    frames += [quick(2, 1, "RC Acknowledge", qp, 1, syndrome=0x1F, msn=1) for qp in (0x11, 0x12)]
    assert [flow.paired_by for flow in opened(pcap(frames)).flows()] == [None] * 4
    assert column(played(pcap(frames), loops=2)[6:], "bth.psn") == [2, 2, 3, 3, 3, 3]


def test_an_unanswered_read_keeps_its_range():
    talk = Dialogue(base=0)
    talk.ask("SEND First", 0, MTU)
    talk.ask("SEND Last", 1, 4)
    talk.ask("READ Request", 2, va=0, r_key=7, dmalen=4 * MTU + 1)
    assert column(played(talk.data(), loops=2), "bth.psn") == [0, 1, 2, 7, 8, 9]


def test_datagrams_advance_and_cnps_do_not():
    frames = [quick(1, host, "UD SEND Only", 9, psn, 8, srcqp=5) for psn, host in enumerate((2, 3, 2))]
    frames.append(bytes(route("ipv4", 2, 1) / transport("RoCE CNP", destqp=5)))
    assert column(played(pcap(frames), loops=2), "bth.psn") == [0, 1, 2, 0, 3, 4, 5, 0]


def test_a_bad_icrc_stays_bad_and_scapy_agrees_on_the_good():
    good, bad = (bytearray(quick(1, 2, "RC SEND Only", 9, psn, 4096)) for psn in (0xFFFF, 0x10000))
    bad[-1] ^= 0x40
    frames = played(pcap([bytes(good), bytes(bad)]), loops=3)
    assert column(frames, "icrc.status") == ["good", "bad"] * 3
    for frame, wrong_bits in zip(frames, [0, 0x40] * 3, strict=True):
        theirs = IP(frame.data[14:42]) / TheirBTH(frame.data[42:])
        theirs[TheirBTH].icrc = None
        assert int.from_bytes(bytes(theirs)[-4:]) ^ int.from_bytes(frame.data[-4:]) == wrong_bits


@pytest.mark.parametrize("tunnelled", [False, True])
def test_udp_checksums_follow(tmp_path, tunnelled):
    talk = Dialogue("ipv4")
    mixed_talk(talk)
    if tunnelled:
        outer = ether() / IP(src="198.51.100.1", dst="198.51.100.2") / UDP(sport=50000, dport=4789) / VXLAN()
        packets = [bytes(outer / frame) for frame in talk.frames]
    else:
        packets = [
            frame[:34] + bytes(IP(frame[14:34]) / UDP(sport=49152, dport=4791) / frame[42:])[20:]
            for frame in talk.frames
        ]
    frames = played(pcap(packets), loops=40)
    assert len({frame.data for frame in frames}) == 9 * 40
    path = saved(tmp_path, recorded(frames))
    statuses = tshark_fields(
        path, ["udp.checksum.status"], "-o", "udp.check_checksum:TRUE", "-E", "occurrence=f"
    )
    assert statuses == [["1"]] * len(frames)


def test_a_streamed_capture_loops_as_a_kept_one(tmp_path, monkeypatch):
    data = mixed_talk(Dialogue())
    kept = played(data, loops=300)
    monkeypatch.setattr(constants, "KEPT_BYTES", 0)
    assert played(saved(tmp_path, data), loops=5) == played(data, loops=5) == kept[:45]
    assert column(kept[-1:], "bth.psn") == [100 + 5 * 300 - 1]


def test_loops_lie_end_to_end_with_pauses_between():
    data = pcap([quick(1, 2, "RC SEND Only", 9, psn) for psn in (0, 1)], times=[5000, 8000])
    times = [frame.time_ns for frame in played(data, loops=3)]
    assert [time - times[0] for time in times] == [0, 3000, 3000, 6000, 6000, 9000]
    batches = list(replay_of(data, loops=3, loop_delay_ns=7).batches(ONE))
    assert len(batches) == 5
    assert batches[1::2] == [Pause(7)] * 2


def test_an_endless_loop_of_nothing_ends():
    capture = replay_of(sample("rocev2"), loops=None, display_filter="tcp")
    assert list(capture.batches(ONE)) == []
    assert "no packet to send matches the filter" in capture.notices(Sent(Pace()))[0]


def test_a_filter_may_hide_tcp_streams_and_looped_iwarp_is_remarked_on():
    others = [bytes(segment(b"x", 1, ports=(50000 + port, 80))) for port in range(3)]
    capture = replay_of(pcap(others + packets_of(sample("iwarp"))), loops=2, display_filter="tcp.port != 80")
    assert [frame.data for batch in capture.batches(ONE) for frame in batch.each()] == packets_of(
        sample("iwarp")
    ) * 2
    assert "TCP retransmissions" in capture.notices(Sent(Pace(), 1))[0]


def test_whoever_sent_first_is_side_a_whatever_the_filter_hides():
    def arp(source, destination):
        return bytes(
            Ether(src=ether(source).src, dst=destination) / ARP(hwsrc=ether(source).src, psrc="0.0.0.0")
        )

    everyone = "ff:ff:ff:ff:ff:ff"
    frames = [arp(2, everyone), arp(1, ether(2).src)]
    frames += [quick(*hosts, "RC SEND Only", 9, 0) for hosts in ((2, 1), (1, 2), (3, 4), (4, 3), (2, 1))]
    frames.append(arp(4, everyone))
    assert [frame.interface for frame in played(pcap(frames), TWO)] == [0, 1, 0, 1, 0, 1, 0, 1]
    only_b = played(pcap(frames), (None, TWO[1]), display_filter="frame.number in {4, 7} && flow")
    assert [frame.data for frame in only_b] == [frames[3]]


def test_sides_within_one_host():
    frames = [quick(1, 1, "RC SEND Only", 9, 0), quick(1, 1, "RC Acknowledge", 8, 0)] * 2
    assert [frame.interface for frame in played(pcap(frames), TWO)] == [0, 1, 0, 1]


def test_macs_swap_on_the_second_port_and_groups_stay():
    frames = [quick(1, 2, "RC SEND Only", 9, 0), quick(2, 1, "RC Acknowledge", 8, 0)]
    frames.append(b"\xff" * 6 + frames[0][6:])
    macs = {"src_mac": MAC_1, "dst_mac": MAC_2}
    forth, back, to_all = MAC_2 + MAC_1, MAC_1 + MAC_2, b"\xff" * 6 + MAC_1
    for ports, expected in ((ONE, [forth, forth, to_all]), (TWO, [forth, back, to_all])):
        wanted = [head + frame[12:] for head, frame in zip(expected, frames, strict=True)]
        assert [frame.data for frame in played(pcap(frames), ports, **macs)] == wanted


def test_snapped_packets_go_as_captured_or_padded():
    frames = [quick(1, 2, "RC SEND Only", 9, psn, 4096) for psn in range(1200)]
    capture = replay_of(pcap(frames, snap=64), loops=2)
    sent = [frame for batch in capture.batches(ONE) for frame in batch.each()]
    assert [frame.data for frame in sent[:1200]] == [frame[:64] for frame in frames]
    assert column(sent, "bth.psn") == list(range(2400))
    assert "cut 1,200 packets short" in capture.notices(Sent(Pace(), 2400))[0]
    padded = played(pcap(frames, snap=64), pads=True, loops=2)
    assert [frame.data for frame in padded[:1200]] == [
        frame[:64].ljust(len(frame), b"\0") for frame in frames
    ]
    assert column(padded, "bth.psn") == list(range(2400))


def test_a_frame_above_the_mtu_is_named_before_any_is_given(tmp_path):
    fits = [bytes(ether() / Dot1Q() / bytes(1500)), bytes(ether() / bytes(1500))]
    path = saved(tmp_path, pcap([*fits, bytes(ether() / bytes(1501))]))
    ports = (DryPort(mtu=1500),) * 2
    with pytest.raises(IbscopeError, match=r"frame 3: .* 1,515 bytes .* ip link set dry0 mtu 1501$"):
        next(replay_of(path).batches(ports))
    assert len(next(replay_of(path).batches(ports, limit=2)).table) == 2


def test_a_capture_cards_fcs_is_left_off():
    path = public("erf-native-ethernet")
    assert [frame.data + struct.pack("<I", zlib.crc32(frame.data)) for frame in played(path)] == packets_of(
        path
    )


@pytest.mark.parametrize("carrier", ["ipv4", "ipv6"])
def test_a_cooked_capture_gives_its_ip_packets(carrier):
    talk = Dialogue(carrier)
    talk.exchange(0)
    cooked = [bytes(14) + frame[12:] + b"pad" for frame in talk.frames]
    data = pcap([*cooked, bytes(14) + b"\x08\x06" + bytes(28)], record.LINK_COOKED)
    assert [frame.data for frame in played(data, IPOIB)] == [frame[14:] for frame in talk.frames]
    frames = played(data, dst_mac=MAC_2, loops=2)
    assert [frame.data for frame in frames[:2]] == [MAC_2 + ONE[0].mac + frame[12:] for frame in talk.frames]
    assert column(frames, "bth.psn") == [100, 100, 101, 101]
    assert set(column(frames, "icrc.status")) == {"good"}


@pytest.mark.parametrize("name", ["ipoib-linktype242", "ib-erf-wireshark"])
def test_real_ipoib_captures_give_their_ip_packets(name):
    frames = played(public(name), IPOIB, loops=2)
    theirs = tshark_fields(public(name), ["ip.len", "ip.dst"], "-Y", "ip")
    ours = [frame.data for frame in frames if frame.data[0] >> 4 == 4]
    assert theirs
    assert [[str(len(data)), str(ipaddress.ip_address(data[16:20]))] for data in ours] == theirs * 2
    assert ours[: len(theirs)] == ours[len(theirs) :]


@pytest.mark.parametrize(
    ("source", "ports", "words"),
    [
        (sample("infiniband"), ONE, "rewrite FILE --to rocev2"),
        (sample("infiniband"), IPOIB, "no record holds"),
        (sample("rocev2"), IPOIB, "generate --device"),
        (sample("rocev2"), (ONE[0], IPOIB[0]), "both be Ethernet"),
        (pcap([quick(1, 2, "RC SEND Only", 9, 0)[14:]], record.LINK_RAW), ONE, "--dst-mac"),
        (pcap([b"runt"]), ONE, "no record holds"),
        (made("omni-path"), ONE, "holds Omni-Path packets"),
    ],
    ids=["native", "native on IPoIB", "Ethernet on IPoIB", "mixed ports", "bare IP", "runt", "Omni-Path"],
)
def test_what_cannot_be_sent_is_refused(source, ports, words):
    with pytest.raises(IbscopeError, match=words):
        played(source, ports)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "-i PORT"),
        ("-i nowhere0 --pps 10 --topspeed", "--pps and --topspeed"),
        ("-i nowhere0 --pps nan", "--pps: 'nan' is not a number"),
        ("-i nowhere0 --loop 0", "--forever"),
        ("-i nowhere0 --maxsleep 5 --rate 1G", "--maxsleep"),
        ("-i nowhere0 --dst-mac 02:00", "not a MAC address"),
        ("-i nowhere0", "nowhere0: no such port"),
    ],
)
def test_bad_usage_is_one_line(arguments, words):
    done = run("replay", sample("rocev2"), *arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
