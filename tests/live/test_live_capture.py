"""`capture` on interfaces between network namespaces."""

import contextlib
import json
import signal
import socket
import struct
import sys
import time

import dpkt
import pytest

import ibscope
from ibscope.errors import CaptureError
from support import command, tshark_fields, wait_until
from support.craft import pcap, quick, saved
from support.fake_host import ROCE_GIDS, FakeHost

WRITES = [bytes(quick(1, 2, 0x0A, 17, psn, 1000)) for psn in range(40)]


def tagged(frame, tags):
    return frame[:12] + bytes.fromhex(tags) + frame[12:]


def listening(host, *arguments, port=None, prefix=()):
    bound = () if "--duration" in arguments else ("--duration", 60)
    process = host.start(*prefix, *command("capture", "-i", port or host.port, *bound, *arguments))
    process.first_line = process.stderr.readline()
    assert "listening on" in process.first_line
    return process


def replay(host, folder, frames, *options, port=None):
    host.run(
        "tcpreplay", "-i", port or host.port, "--topspeed", *options, saved(folder, pcap(frames), "sent.pcap")
    )


def totals(process):
    output, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (0, "")
    return json.loads(output)


def frames_of(path):
    with open(path, "rb") as stream:
        return [frame for _, frame in dpkt.pcap.UniversalReader(stream)]


def recovered(path):
    with contextlib.suppress(CaptureError):  # it is still empty
        return [packet.data for packet in ibscope.open(path, strict=False)]


def test_it_records_exactly_what_tcpreplay_sends(lab, tmp_path):
    tags = ("81006064", "81000000", "88a80005 8100f00a")
    jumbo = WRITES[0] + bytes(range(256)) * 30
    sent = [*WRITES, *(tagged(WRITES[1], each) for each in tags), jumbo, WRITES[2][:15]] * 40
    began = time.time()
    # More than the buffer holds, so its blocks are used again.
    process = listening(lab.b, "-w", tmp_path / "got.pcap", "-c", 2 * len(sent), "--buffer", "3MiB", "--json")
    assert "promiscuity 1" in lab.b.run("ip", "-d", "link", "show", lab.b.port).stdout
    replay(lab.a, tmp_path, sent)
    wait_until(lambda: recovered(tmp_path / "got.pcap.partial") == sent)
    replay(lab.a, tmp_path, sent)
    wanted = {"packets": 2 * len(sent), "bytes": 2 * sum(map(len, sent)), "dropped": 0}
    assert wanted.items() <= totals(process).items()
    assert frames_of(tmp_path / "got.pcap") == 2 * sent
    with open(tmp_path / "got.pcap", "rb") as stream:
        times = [when for when, _ in dpkt.pcap.Reader(stream)]
    assert began < min(times) < max(times) < time.time()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_every_packet_that_arrived(lab, tmp_path, number):
    process = listening(lab.b, "-w", tmp_path / "got.pcapng")
    process.send_signal(signal.SIGSTOP)  # so that they are still in the kernel's hands
    replay(lab.a, tmp_path, WRITES)
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    output, _ = process.communicate(timeout=30)
    assert (process.returncode, output.startswith("Captured 40 packets"), "0 dropped" in output) == (
        0,
        True,
        True,
    )
    assert frames_of(tmp_path / "got.pcapng") == WRITES


def test_every_packet_is_either_recorded_or_counted_as_dropped(lab, tmp_path):
    process = listening(lab.b, "-w", tmp_path / "got.pcap", "--buffer", "1MiB", "--json")
    process.send_signal(signal.SIGSTOP)
    replay(lab.a, tmp_path, WRITES, "--loop", 100)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    found = totals(process)
    assert 0 < found["dropped"] == 4000 - len(frames_of(tmp_path / "got.pcap"))


def test_snapshot_filter_and_direction(lab, tmp_path):
    options = ("-s", 64, "-Y", "bth.psn >= 38", "-Q", "in", "-c", 3, "--json")
    process = listening(lab.b, "-w", tmp_path / "got.pcapng", *options)
    replay(lab.b, tmp_path, WRITES)
    replay(lab.a, tmp_path, [tagged(WRITES[39], "81000007"), *WRITES])
    assert totals(process)["filtered_out"] == 38
    names = ["frame.interface_name", "frame.cap_len", "frame.len", "vlan.id"]
    size = len(WRITES[0])
    assert tshark_fields(tmp_path / "got.pcapng", names) == [
        ["lab2", "64", str(size + 4), "7"],
        *[["lab2", "64", str(size), ""]] * 2,
    ]


def test_ring_files_keep_the_newest_packets(lab, tmp_path):
    process = listening(
        lab.b, "-w", tmp_path / "got.pcap", "-c", 40, "--file-size", "8k", "--files", 3, "--json"
    )
    replay(lab.a, tmp_path, WRITES)
    named = totals(process)["files"]
    kept = sorted(tmp_path.glob("got*"))
    assert named == list(map(str, kept)) == [str(tmp_path / f"got-0000{number}.pcap") for number in (4, 5, 6)]
    assert max(path.stat().st_size for path in kept) <= 8192
    assert [frame for path in kept for frame in frames_of(path)] == WRITES[21:]


def test_loopback_gives_each_packet_once_and_the_duration_ends_it(lab, tmp_path):
    lab.a.run("ip", "link", "set", "lo", "up")
    process = listening(lab.a, "-w", tmp_path / "got.pcap", "--json", "-c", 40, port="lo")
    replay(lab.a, tmp_path, WRITES, port="lo")
    totals(process)
    assert frames_of(tmp_path / "got.pcap") == WRITES
    quiet = listening(lab.a, "-w", tmp_path / "got.pcap", "--duration", "100ms", "--json", port="lo")
    assert (totals(quiet)["packets"], frames_of(tmp_path / "got.pcap")) == (0, [])


_TUN = """
import fcntl, os, struct, sys
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, 0x400454CA, struct.pack("16sH22x", b"tun0", 0x1001))
if sys.argv[1] == "type":
    fcntl.ioctl(tun, 0x400454CD, int(sys.argv[2]))
else:
    os.write(tun, bytes.fromhex(sys.argv[2]))
"""


@pytest.mark.parametrize(
    ("hardware", "words", "protocols"), [(0xFFFE, "raw IP", "raw:ip"), (32, "IPoIB", "sll:ethertype:ip")]
)
def test_interfaces_without_an_ethernet_header(lab, tmp_path, hardware, words, protocols):
    """A tun device can take IPoIB's hardware type."""
    if lab.a.run("ip", "tuntap", "add", "tun0", "mode", "tun", check=False).returncode:
        pytest.skip("this kernel has no tun devices")
    lab.a.run(sys.executable, "-Sc", _TUN, "type", hardware)
    lab.a.run("ip", "link", "set", "tun0", "up")
    process = listening(
        lab.a, "-w", tmp_path / "got.pcap", "-c", 1, "-Y", "bth.psn == 5", "--json", port="tun0"
    )
    lab.a.run(sys.executable, "-Sc", _TUN, "write", WRITES[5][14:].hex())
    totals(process)
    [frame] = frames_of(tmp_path / "got.pcap")
    cooked = struct.pack(">HHH8xH", socket.PACKET_HOST, hardware, 0, 0x0800) if hardware == 32 else b""
    assert (words in process.first_line, frame) == (True, cooked + WRITES[5][14:])
    assert tshark_fields(tmp_path / "got.pcap", ["frame.protocols"])[0][0].startswith(protocols)


def test_it_outlasts_a_flap_and_keeps_its_file_when_the_port_is_removed(lab, tmp_path):
    process = listening(lab.b, "-w", tmp_path / "got.pcap")
    for state in ("down", "up"):
        lab.b.run("ip", "link", "set", lab.b.port, state)
    replay(lab.b, tmp_path, WRITES)
    lab.b.run("ip", "link", "delete", lab.b.port)
    _, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (2, "ibscope: lab2: the port was removed during the capture\n")
    assert frames_of(tmp_path / "got.pcap") == WRITES


def test_a_full_disk_leaves_what_fitted_as_a_partial_file(lab, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    # `ip netns exec` gives the process mounts of its own.
    script = (
        f'mount -t tmpfs -o size=16k none {disk} && "$@"; echo $? $(ls -A {disk}); cp {disk}/* {tmp_path}'
    )
    process = listening(lab.b, "-w", disk / "got.pcap", prefix=("sh", "-c", script, "sh"))
    replay(lab.a, tmp_path, WRITES)
    assert process.communicate(timeout=30) == (
        "2 got.pcap.partial\n",
        (
            f"ibscope: {disk}/got.pcap: cannot write: No space left on device; "
            f"what was recorded until then is in {disk}/got.pcap.partial\n"
        ),
    )
    assert recovered(tmp_path / "got.pcap.partial") == WRITES[: ((16 << 10) - 24) // (16 + len(WRITES[0]))]


@pytest.mark.parametrize("name", ["got.pcapng", "got.pcap.gz", "got.pcap.zst"])
def test_a_kill_leaves_a_partial_file_that_the_next_capture_spares(lab, tmp_path, name):
    process = listening(lab.b, "-w", tmp_path / name)
    replay(lab.a, tmp_path, WRITES)
    partial = tmp_path / f"{name}.partial"
    wait_until(lambda: recovered(partial) == WRITES)
    process.kill()
    process.wait()
    assert (list(tmp_path.glob("*got*")), recovered(partial)) == ([partial], WRITES)
    assert (
        lab.b.ibscope("capture", "-i", lab.b.port, "-w", tmp_path / name, "--duration", "1ms").returncode == 0
    )
    assert (sorted(tmp_path.glob("*got*")), recovered(partial)) == ([tmp_path / name, partial], WRITES)


def test_rdma_devices_and_their_interfaces(lab, tmp_path):
    host = FakeHost(tmp_path)
    host.rdma("rxe0", "Ethernet", driver=None, parent="lab2")
    host.rdma("mlx5_0", "Ethernet", gids=ROCE_GIDS, netdev="lab1")
    prefix, options = ("env", f"SYSFS_PATH={host.root}"), ("-w", tmp_path / "got.pcap", "--duration", "1ms")
    assert "on lab2 (Ethernet)" in listening(lab.b, *options, port="rxe0", prefix=prefix).first_line
    assert "for that use -i mlx5_0" in listening(lab.a, *options, prefix=prefix).first_line


_EMBEDDED = """
import sys, threading
from ibscope.analysis.passes import Passes
from ibscope.capture.live.opening import open_live
with open_live(sys.argv[1]) as live:
    print("listening", flush=True)
    seen = 0
    for batch in Passes(live).batches():
        seen += len(batch)
        if seen == 40:
            threading.Timer(0.1, live.stop).start()
print(seen, live.drops().buffer)
"""


def test_a_live_source_is_read_like_a_file_and_stopped_from_a_thread(lab, tmp_path):
    process = lab.b.start(sys.executable, "-c", _EMBEDDED, lab.b.port)
    process.stdout.readline()
    replay(lab.a, tmp_path, WRITES)
    assert process.communicate(timeout=30) == ("40 0\n", "")


@pytest.mark.parametrize(
    ("prefix", "arguments", "words"),
    [
        ((), ("-i", "lab7"), "lab7: no such port; did you mean lab1?"),
        ((), ("-i", "lo"), "lo: the port is down; bring it up with: ip link set lo up"),
        (("setpriv", "--bounding-set=-net_raw"), (), "lab1: capturing needs root or CAP_NET_RAW"),
        ((), ("-Y", "flow == 1"), "`flow` is known only once a capture has ended"),
        ((), ("--files", 2), "--files needs --file-size"),
        ((), ("--file-size", 100), "with its unit"),
        ((), ("-w", "/nonexistent/got.pcap"), "cannot write: No such file"),
    ],
)
def test_refusals(lab, tmp_path, prefix, arguments, words):
    options = {"-i": lab.a.port, "-w": tmp_path / "got.pcap", "--duration": 1}
    options.update([arguments] if arguments else [])
    done = lab.a.run(*prefix, *command("capture", *sum(options.items(), ())), check=False)
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert words in done.stderr
