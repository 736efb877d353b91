"""Joined captures of traffic that nothing answers."""

import pytest

import ibscope
from ibscope.capture.blocks import statistics_block


def captures(folder, flows, lost, drops=None, swapped=(), sides="a"):
    """Write tx.pcapng, and rx.pcapng without the frames that `lost` picks. Return their paths."""
    ibscope.generate({"flow": flows, "capture": {"side": sides}}, tx := folder / "tx.pcapng")
    kept = [each.scapy() for each in ibscope.open(tx) if not lost(each)]
    for at in swapped:
        kept[at], kept[at + 2] = kept[at + 2], kept[at]
        kept[at].time, kept[at + 2].time = kept[at + 2].time, kept[at].time
    ibscope.write(rx := folder / "rx.pcapng", kept)
    for path in (tx, rx) if drops is not None else ():
        path.write_bytes(path.read_bytes() + statistics_block(0, 0, drops))
    return tx, rx


def flow(**keys):
    return {"op": "send", "size": 64, "count": 200, **keys}


def lost_of(diagnosis):
    by_findings = sum(each.count for each in diagnosis.findings if each.code == "packet-loss")
    assert by_findings == sum(each.lost for each in diagnosis.segments)
    return by_findings


@pytest.mark.parametrize("transport", ["rc", "uc", "ud"])
def test_loss_counts_once_the_captures_are_known_to_be_complete(tmp_path, transport):
    def lost(packet):
        return packet.number % 20 == 7

    files = captures(tmp_path, [flow(transport=transport)], lost)
    unknown = ibscope.join(*files)
    assert lost_of(unknown) == 0
    assert [each.packets for each in unknown.unjudged if "--complete" in each.advice] == [10]
    told = ibscope.join(*files, complete=True)
    stated = ibscope.join(*captures(tmp_path, [flow(transport=transport)], lost, drops=0))
    for each in (told, stated):
        assert (lost_of(each), each.verdict) == (10, "faulty")
        assert "capture-drop" not in {finding.code for finding in each.findings}
    assert lost_of(ibscope.join(*captures(tmp_path, [flow(transport=transport)], lost, drops=10))) == 0


def test_the_first_and_last_packets_and_a_whole_flow_count_only_on_the_users_word(tmp_path):
    def lost(packet):
        return packet["ip.dsfield.dscp"] == 8 or packet.number in (1, 2, 399, 400)

    files = captures(tmp_path, [flow(), flow(dscp=8)], lost, drops=0)
    assert lost_of(ibscope.join(*files, complete=True)) == 202
    assert (lost_of(unsure := ibscope.join(*files)), unsure.verdict) == (0, "inconclusive")


def test_an_acknowledged_packet_is_a_mirrors_drop_whatever_the_file_says(tmp_path):
    def lost(packet):
        return packet["bth.opcode"] == 4 and packet["bth.psn"] % 20 == 7

    files = captures(tmp_path, [flow(psn=0)], lost, drops=0, sides="both")
    assert lost_of(ibscope.join(*files)) == 0
    assert lost_of(ibscope.join(*files, complete=True)) == 10


def test_loss_in_one_flow_does_not_hide_reordering_in_another(tmp_path):
    def lost(packet):
        return packet["ip.dsfield.dscp"] == 8 and packet.number > 200 and packet["bth.psn"] % 10 == 3

    flows = [flow(), flow(dscp=8)]
    [alone] = ibscope.join(*captures(tmp_path, flows, lambda _: False, swapped=[20, 40, 60])).segments
    [both] = ibscope.join(*captures(tmp_path, flows, lost, swapped=[20, 40, 60])).segments
    assert both.reordered == alone.reordered > 0


def test_packets_that_arrive_very_late_are_not_counted_as_lost(tmp_path):
    tx, rx = captures(tmp_path, [flow(transport="ud")], lambda packet: packet.number % 20 == 7)
    kept = [each.scapy() for each in ibscope.open(rx)]
    for packet in kept[-5:]:
        packet.time += 1
    ibscope.write(rx, kept)
    assert lost_of(ibscope.join(tx, rx, complete=True)) == 10
