import pytest
from scapy.layers.l2 import Dot1Q, Ether

import ibscope
from ibscope import layers as ib
from ibscope.analysis.passes import Passes
from support import public
from support.craft import opened, pcap
from support.dialogue import MS, US, Dialogue

_ECT, _CE = 26 << 2 | 2, 26 << 2 | 3
_SWITCH, _HOST_2 = "02:00:00:00:00:99", "02:00:00:00:00:02"
_100G = {"link_speed": "100G"}


def _stream(talk, psns, tos=_ECT, cnp_every=0):
    for psn in psns:
        talk.write(psn, tos=tos)
        if psn % 4 == 3:
            talk.ack(psn, tos=_ECT)
        if cnp_every and psn % cnp_every == 0:
            talk.answer("RoCE CNP", -talk.base, tos=48 << 2)


def test_congestion_control_that_works(roce):
    _stream(roce, range(40))
    assert roce.codes() == set()
    roce.gap *= 2
    first_mark = len(roce.frames) + 1
    _stream(roce, range(40, 80), _CE, cnp_every=8)
    found = roce.only("congestion", "warning")
    assert (found.frames[0], found.details) == (first_mark, {"ce": 40, "cnps": 5})
    assert "rate fell" in found.summary
    diagnosis = roce.diagnose()
    assert (diagnosis.ect, diagnosis.ce, diagnosis.cnps) == (100, 40, 5)


@pytest.mark.parametrize(("tos", "step"), [(0, "not ECN-capable"), (_ECT, "none was marked")])
def test_loss_names_the_missing_step_of_congestion_control_and_says_if_the_fabric_is_lossy(roce, tos, step):
    roce.defaults = {"tos": tos}
    roce.write(0, 2)
    roce.ack(1, 0x60)
    advice = roce.only("packet-loss").advice
    assert (step in advice, "may be lossy" in advice) == (True, True)


def test_fecn_and_becn_on_infiniband():
    talk = Dialogue("ib")
    for psn in range(6):
        talk.write(psn, fecn=1)
        talk.ack(psn, becn=1)
    assert talk.only("congestion").details == {"ce": 6, "cnps": 6}


def test_marks_that_draw_no_cnp(roce):
    _stream(roce, range(8))
    _stream(roce, range(8, 20), _CE)
    found = roce.only("ecn-without-cnp", "warning")
    assert (found.count, found.frames[0]) == (12, 11)
    roce.answer("RoCE CNP", 0)  # they are rate-limited, so one will do
    assert "ecn-without-cnp" not in roce.codes()


def test_marks_in_a_one_way_capture_prove_no_missing_cnp(roce):
    roce.write(*range(8), tos=_CE)
    assert roce.codes() == {"congestion", "capture-one-way"}


def test_a_sender_that_ignores_cnps(roce):
    _stream(roce, range(40))
    _stream(roce, range(40, 100), _CE, cnp_every=20)
    found = roce.only("cnp-ignored", "warning")
    assert (found.count, found.frames[0]) == (3, 52)


def test_scattered_marks_come_from_a_queue_that_hides_the_senders_rate(roce):
    _stream(roce, range(40))
    for psn in range(40, 100):
        _stream(roce, [psn], _ECT if psn % 20 else _CE, cnp_every=20)
    assert roce.codes() == {"congestion"}


def test_a_sender_whose_rate_rises_was_not_free_before(roce):
    roce.gap *= 2
    _stream(roce, range(40))
    roce.gap //= 2
    _stream(roce, range(40, 100), _CE, cnp_every=20)
    assert roce.codes() == {"congestion"}


def test_a_sender_that_was_already_held_back_is_not_ignoring_them(roce):
    _stream(roce, range(1, 100), _CE, cnp_every=20)
    assert "cnp-ignored" not in roce.codes()


def _pause(talk, quanta=0xFFFF, source=_HOST_2, priority=3):
    return talk.add(Ether(src=source) / ib.PFC(**{f"quanta{priority}": quanta}))


@pytest.mark.parametrize(("interval", "code"), [(200 * US, "pfc-storm"), (400 * US, "congestion")])
def test_a_storm_is_a_pause_that_never_lapses(interval, code):
    """At 100 Gb/s the longest pause lasts 335 µs."""
    talk = Dialogue()
    _stream(talk, range(4))
    talk.gap = 0
    frames = talk.retry(lambda: _pause(talk), 100, interval)
    found = talk.only(code, **_100G)
    [paused] = talk.diagnose(**_100G).pauses
    assert (found.frames[0], paused.priority, paused.frames) == (frames[0], 3, 100)
    assert paused.paused_ns == pytest.approx(99 * min(interval, 335_539) + 335_539, rel=1e-4)


def test_the_link_speed_is_assumed_from_the_traffic_and_said_to_be():
    talk = Dialogue()
    talk.gap = 300  # 1,100 bytes in that time is 29 Gb/s
    talk.write(*range(300), tos=_ECT)
    talk.retry(lambda: _pause(talk), 20, 500 * US)
    assert "at 40 Gb/s (assumed" in talk.only("pfc-storm").summary


def test_pauses_that_are_lifted_are_no_storm():
    talk = Dialogue()
    _stream(talk, range(4))
    for _ in range(200):
        _pause(talk)
        _pause(talk, 0)
    assert talk.faults() == []
    assert talk.diagnose().pauses[0].paused_ns == 200 * talk.gap


@pytest.mark.parametrize("source", [_HOST_2, _SWITCH])
@pytest.mark.parametrize("options", [_100G, {}], ids=["given", "assumed"])
@pytest.mark.parametrize("obeys", [False, True])
def test_data_during_a_pause(roce, source, options, obeys):
    _stream(roce, range(4))
    pause = _pause(roce, source=source)
    _stream(roce, [4])  # it was on its way already
    roce.wait(340 * US * obeys)
    _stream(roce, range(5, 100))
    if obeys:
        assert roce.faults(**options) == []
    else:
        found = roce.only("pause-ignored", "warning", **options)
        assert (found.flow, found.frames[0]) == (1, pause)


def test_a_port_may_send_while_it_pauses_its_neighbour():
    talk = Dialogue()
    _pause(talk, source="02:00:00:00:00:01")
    _stream(talk, range(40))
    assert talk.faults(**_100G) == []


def test_chunk_size_does_not_change_what_pauses_give(tmp_path):
    talk = Dialogue()
    for start in range(0, 200, 10):
        _pause(talk, 0xFFFF if start % 70 else 0)
        _stream(talk, range(start, start + 10))
    (tmp_path / "pauses").write_bytes(talk.data())
    whole, pieces = (Passes(tmp_path / "pauses", chunk_bytes=size).diagnose() for size in (1 << 20, 3000))
    assert (whole, whole.findings[0].code) == (pieces, "pause-ignored")


def test_global_pause():
    talk = Dialogue()
    talk.exchange(0)
    talk.add(Ether(src=_HOST_2) / ib.Pause(quanta=0))
    assert talk.codes() == set()
    frame = talk.add(Ether(src=_HOST_2) / ib.Pause(quanta=100))
    assert talk.only("global-pause", "warning").frames == (frame,)


def test_the_class_holds_in_one_direction_only(roce):
    roce.write(0, tos=106)
    roce.ack(0)
    found = roce.only("qos-mismatch", "warning")
    assert found.frames == (1, 2)
    assert "DSCP 26 (TOS 106, ECT)" in found.summary
    assert "DSCP 0 (TOS 0, Not-ECT)" in found.summary


@pytest.mark.parametrize(("back", "codes"), [(3, []), (None, []), (0, ["qos-mismatch"])])
def test_vlan_priorities_are_compared_where_both_directions_have_a_tag(back, codes):
    talk = Dialogue()
    for frame, priority in ((talk.build(0, "SEND Only", 0, 8), 3), (talk.build(1, "Acknowledge", 0), back)):
        talk.add(
            frame
            if priority is None
            else frame[:12] + b"\x81\x00" + bytes(Dot1Q(prio=priority))[:2] + frame[12:]
        )
    assert talk.faults() == codes
    [flow] = opened(talk.data()).flows()
    assert (flow.from_a.pcp, flow.from_b.pcp) == (3, back)


def test_traffic_outside_the_paused_priorities(roce):
    roce.exchange(0)
    _pause(roce)
    assert "priority 0; PFC pauses only priority 3" in roce.only("qos-mismatch").summary


@pytest.mark.parametrize("carrier", ["ipv4", "ipv6"])
@pytest.mark.parametrize("spread", [False, True])
def test_many_qps_on_one_source_port(carrier, spread):
    talk = Dialogue(carrier)
    for qp in range(16):
        talk.qps, talk.base, talk.defaults = (100 + qp, 200 + qp), 10_000 * qp, {"sport": 65472 - qp * spread}
        talk.exchange(0)
    assert [(each.code, each.count) for each in talk.diagnose().findings] == [("low-entropy", 16)] * (
        not spread
    )


@pytest.mark.parametrize(("room", "sent", "stalls"), [(0, 900, True), (500, 900, False), (0, 0, False)])
def test_link_credits(room, sent, stalls):
    frames = []
    for _ in range(5):
        for port, fields in enumerate(({"fctbs": sent, "fccl": 2048}, {"fctbs": 7, "fccl": sent + room})):
            frames.append(ib.ERF(timestamp=0, flags=4 | port) / ib.FlowControl(vl=1, **fields))
    findings = opened(pcap(frames, 197, times=[MS * (1 + step) for step in range(10)])).diagnose().findings
    assert [(each.code, each.stalled_ns, each.frames[0]) for each in findings] == [
        ("credit-stall", 8 * MS, 2)
    ] * stalls


def test_a_real_cnp_is_a_note():
    [found] = ibscope.open(public("rocev2-connectx4lx")).diagnose().findings
    assert (found.code, found.severity) == ("congestion", "note")


@pytest.mark.parametrize(
    ("tag", "paused"), [(b"\x81\x00\x00\x05", 3), (b"", 4)], ids=["trusts DSCP", "another class"]
)
def test_a_pause_that_may_not_be_about_this_traffic(tag, paused):
    talk = Dialogue()
    frame = talk.build(0, "SEND Only", 0, 8, tos=_ECT)
    talk.add(frame[:12] + tag + frame[12:])
    _pause(talk, priority=paused)
    assert talk.faults() == []


def test_two_dscps_in_one_priority_are_a_note(roce):
    roce.write(0, tos=26 << 2)
    roce.ack(0, tos=24 << 2)
    assert "one priority" in roce.only("qos-mismatch", "note").summary


@pytest.mark.parametrize(
    ("data", "control", "severity"), [(26, 48, "note"), (48, 26, "warning"), (0, 26, "warning")]
)
def test_a_higher_class_for_acks_and_small_writes_is_a_note(roce, data, control, severity):
    roce.write(0, tos=data << 2)
    roce.ack(0, tos=control << 2)
    roce.answer("WRITE Only", 5000, 64, dmalen=64, tos=control << 2)
    roce.ask("Acknowledge", 5000, syndrome=0x1F, tos=data << 2)
    roce.only("qos-mismatch", severity)


def test_a_traffic_class_that_sets_both_ecn_bits(roce):
    roce.defaults = {"tos": _CE}
    roce.exchange(*range(20))
    assert "use 106" in roce.only("ecn-self-marked", "warning").advice


@pytest.mark.parametrize(
    ("between", "code", "severity"), [(2, "pfc-stall", "warning"), (60, "congestion", "note")]
)
def test_a_receiver_that_pauses_its_link_most_of_the_time(between, code, severity):
    talk = Dialogue()
    talk.defaults = {"tos": _ECT}
    for turn in range(12):
        talk.exchange(*range(turn * between, (turn + 1) * between))
        for quanta, wait in ((0xFFFF, 200 * US), (0, 0)):
            talk.add(Ether(src=_HOST_2) / ib.PFC(enable=1 << 3, quanta3=quanta))
            talk.wait(wait)
    found = talk.only(code, severity, **_100G)
    assert ("192.0.2.2" in found.summary, "PCIe" in found.advice) == (True, code == "pfc-stall")


def test_congestion_is_not_certain_if_the_sender_may_mark_its_own_packets(roce):
    _stream(roce, range(40), _CE, cnp_every=10)
    assert roce.only("congestion", "warning").confidence == "likely"
