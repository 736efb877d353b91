"""The capture is judged first. Faults are also made here from real traffic."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import GRE

import ibscope
from ibscope import layers as ib
from support import public
from support.craft import ether, opened, pcap
from support.dialogue import MS, Dialogue, faults


def test_mirror_copies_need_not_be_adjacent_or_alike_on_the_outside():
    talk = Dialogue("ipv6")
    talk.gap = 300
    packets = [talk.build(0, "SEND Only", psn, 64) for psn in range(6)]
    for position in (0, 1, 0, 2, 1, 3, 2, 4, 3, 5, 4, 5):
        talk.add(packets[position])
        packets[position]["IPv6"].hlim -= 1
    talk.ack(5)
    found = talk.only("capture-duplicate", "note")
    assert (found.count, found.frames[:2], talk.codes()) == (6, (1, 2), {"capture-duplicate"})


@pytest.mark.parametrize("dies", [False, True])
def test_identical_copies_a_few_packets_behind(talk, dies):
    talk.gap = 300
    talk.exchange(0)
    for _ in range(8 if dies else 1):
        talk.write(1, 2, 3, 1, 4, 2, 5, 3, 6, 4, 5, 6)
        talk.wait(67 * MS * dies)
    if not dies:
        talk.ack(6)
    assert talk.codes() == {"capture-duplicate", *["stopped-answering"] * dies}


def test_uc_never_retries_so_a_repeat_is_a_copy(talk):
    talk.retry(lambda: talk.ask("UC SEND Only", 0, 8), 8)
    assert talk.codes() == {"capture-duplicate"}


def test_a_nak_is_a_loss_even_in_a_sampled_capture(talk):
    for psn in range(0, 256 * 40, 256):
        talk.write(psn)
    talk.ack(256 * 39 - 5, 0x60)
    found = {each.code: each for each in talk.diagnose().findings}
    assert "1 packet in 250" in found["capture-sampled"].summary
    assert (set(found), found["packet-loss"].details["toward"]) == ({"capture-sampled", "packet-loss"}, [])


def test_a_few_drops_are_not_sampling(talk):
    talk.exchange(*(psn for psn in range(60) if psn % 10 != 5))
    assert (talk.only("capture-drop").count, talk.codes()) == (6, {"capture-drop"})


def test_a_sampled_and_truncated_ingress_mirror():
    talk = Dialogue()
    outer = ether(8, 9) / IP(src="198.51.100.1", dst="198.51.100.2") / GRE(proto=0x88BE)
    for psn in range(0, 256 * 20, 256):
        talk.add(outer / talk.build(0, "WRITE Only", psn, 1024)[:128])
    assert (talk.codes(), talk.faults()) == ({"capture-sampled", "capture-truncated", "capture-one-way"}, [])


def test_snapped_packets_are_noted_and_their_icrc_is_not_judged(talk):
    talk.exchange(0, 1)
    [found] = opened(talk.data(snap=128)).diagnose().findings
    assert (found.code, found.count, found.frames) == ("capture-truncated", 2, (1, 3))
    assert talk.codes() == set()


@pytest.mark.parametrize("side", [0, 1])
def test_one_direction_only(talk, side):
    for psn in range(4):
        (talk.write, talk.ack)[side](psn)
    assert talk.only("capture-one-way", "note").frames == (1, 4)


def test_one_direction_withholds_timeouts_but_not_a_dead_peer(talk):
    talk.write(0, 1)
    talk.retry(lambda: talk.write(1), 1)
    talk.write(2, 3)
    assert talk.codes() == {"capture-one-way"}
    talk.ask("SEND Only", 4, 8)
    talk.retry(lambda: talk.ask("SEND Only", 4, 8), 3)
    assert talk.codes() == {"capture-one-way"}  # those may be RNR waits that ended well
    talk.retry(lambda: talk.ask("SEND Only", 4, 8), 4)
    talk.only("stopped-answering")


def test_connections_too_alike_to_pair_are_not_called_one_way():
    talk = Dialogue()
    for psn in range(100):
        for send in (talk.write, talk.ack):
            for talk.qps in ((1000, 2000), (1001, 2001)):
                send(psn)
    assert talk.codes() == set()


def test_no_rdma_says_how_to_capture_it():
    [found] = opened(pcap([ether() / IP(dst="192.0.2.2", src="192.0.2.1") / UDP()])).diagnose().findings
    assert (found.code, found.severity, found.flow) == ("capture-no-rdma", "warning", None)
    assert "bypasses" in found.summary
    assert "mlx5_0" in found.advice
    assert "ibdump" in found.advice


def test_a_damaged_file_is_diagnosed_up_to_the_damage(talk):
    talk.exchange(0)
    talk.write(1)
    talk.ack(1, 0x62)
    talk.write(2)
    codes = [(each.code, each.frames[-1]) for each in opened(talk.data()[:-9]).diagnose().findings]
    assert codes == [("nak-remote-access", 4), ("capture-damaged", 4)]


class Real:
    """The RoCE packets of a real capture of five WRITEs, each First, Middle and Last with an ACK."""

    def __init__(self):
        self.packets = [
            each.scapy() for each in ibscope.open(public("rocev2-rxe-write-multipacket")).packets("bth")
        ]
        self.first, self.middle, self.last, self.ack = self.packets[4:8]
        assert [each[ib.BTH].opcode for each in self.packets[4:8]] == [6, 7, 8, 17]

    def nak(self, packet, syndrome):
        nak = self.ack.copy()
        nak[ib.BTH].psn, nak[ib.AETH].syndrome = packet[ib.BTH].psn, syndrome
        return nak

    def faults(self, *story, ends=False):
        """The second message is replaced by the story, in which a number is a wait."""
        talk = Dialogue()
        for part in (*self.packets[:4], *story, *(() if ends else self.packets[8:])):
            (talk.wait if isinstance(part, int) else talk.add)(part)
        return [(each.code, each.details.get("side")) for each in faults(talk.diagnose().findings)]


def test_faults_made_from_real_traffic():
    real = Real()
    first, middle, last, ack = real.first, real.middle, real.last, real.ack
    nak = real.nak(middle, 0x60)
    assert real.faults(first, middle, last, ack) == real.faults(first, last, middle, ack) == []
    assert real.faults(first, last, nak, middle, last, ack) == [("packet-loss", "before")]
    assert real.faults(first, middle, last, nak, middle, last, ack) == [("packet-loss", "after")]
    assert real.faults(first, middle, last, 67 * MS, first, middle, last, ack) == [("timeout-retry", "after")]
    assert real.faults(*(first, middle, last, 67 * MS) * 8, ends=True) == [("stopped-answering", None)]
    assert real.faults(first, real.nak(first, 0x62), ends=True) == [("nak-remote-access", None)]
    corrupt = bytearray(bytes(middle))
    corrupt[200] ^= 1
    assert real.faults(first, corrupt, last, nak, middle, last, ack) == [("bad-icrc", None)]
