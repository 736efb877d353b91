"""tshark's live options, between network namespaces."""

import ibscope
from support import command
from support.craft import pcap, quick, saved


def test_the_kernel_filters_what_is_printed_and_written(lab, tmp_path):
    frames = [bytes(quick(1 + psn % 2, 3, 0x0A, 17, psn, 1000)) for psn in range(20)]
    common = "-i", lab.b.port, "-f", "udp dst port 4791 and udp[19] & 1 = 1", "-a", "duration:30", "-c", 10
    printer = lab.b.start(*command(*common, "-l", "-T", "fields", "-e", "infiniband.bth.psn"))
    writer = lab.b.start(*command(*common, "-b", "filesize:4", "-b", "files:2", "-w", tmp_path / "ring.pcap"))
    assert all("listening on" in each.stderr.readline() for each in (printer, writer))
    lab.a.run("tcpreplay", "-i", lab.a.port, "--topspeed", saved(tmp_path, pcap(frames), "sent.pcap"))
    assert printer.communicate(timeout=40)[0].split() == [str(psn) for psn in range(1, 20, 2)]
    assert writer.wait(40) == 0
    kept = [packet.data for path in sorted(tmp_path.glob("ring-*")) for packet in ibscope.open(path)]
    assert kept == frames[1::2][-4:]


def test_a_size_ends_the_capture_and_a_duration_begins_the_next_file(lab, tmp_path):
    frames = [bytes(quick(1, 3, 0x0A, 17, psn, 1000)) for psn in range(20)]
    common = "-i", lab.b.port, "-f", "udp port 4791", "-a", "duration:30"
    sized = lab.b.start(*command(*common, "-a", "filesize:5", "-w", tmp_path / "sized.pcap"))
    assert "listening on" in sized.stderr.readline()
    lab.a.run("tcpreplay", "-i", lab.a.port, "--topspeed", saved(tmp_path, pcap(frames), "sent.pcap"))
    timed = lab.b.start(
        *command(*common, "-b", "duration:0.1", "-a", "files:3", "-w", tmp_path / "timed.pcap")
    )
    assert (sized.wait(20), timed.wait(20)) == (0, 0)
    assert [packet.data for packet in ibscope.open(tmp_path / "sized.pcap")] == frames[:4]
    assert [list(ibscope.open(path)) for path in sorted(tmp_path.glob("timed-*"))] == [[], [], []]
