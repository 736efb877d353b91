"""Ports, pacing and totals, on veth pairs with tcpdump at the far end."""

import json
import signal
import sys
import time

import numpy as np
import pytest

from ibscope.capture import constants as record
from ibscope.capture.frames import empty_table
from ibscope.errors import IbscopeError
from ibscope.report.sent import shortfall
from ibscope.traffic.sending.pace import Pace
from ibscope.traffic.sending.port import Port
from ibscope.traffic.sending.schedule import Schedule
from ibscope.traffic.sending.sent import Sent
from support import command, public, sample
from support.craft import packets_of, pcap, quick, route, saved, transport
from support.lab import TUN_READER, totals

MS = 1_000_000
ENGINES = ("compiled", "python")
WRITES = [quick(1, 2, "RC WRITE Only", 9, psn, 64, dmalen=64) for psn in range(200)]

_NEXT_HOPS = """
import sys
from ibscope.errors import PortError
from ibscope.traffic.sending.port import Port, next_hop
with Port(sys.argv[1]) as port:
    for address in sys.argv[2:]:
        try:
            print(next_hop(port, address).hex(":"))
        except PortError as error:
            print(error)
"""

# Holding a tun device open gives it a carrier. Prints the UDP packets sent through it.


def replay(host, path, *options, engine="compiled"):
    words = command("replay", path, "--json", *options)
    return host.run("env", f"IBSCOPE_ENGINE={engine}", *words, check=False)


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def arrived(host):
    [link] = json.loads(host.run("ip", "-j", "-s", "link", "show", host.port).stdout)
    return link["stats64"]["rx"]["packets"]


def started(lab, path, *options):
    """A replay whose first packet has arrived. It ends by itself within a minute."""
    words = command("replay", path, "-i", lab.a.port, "--json", "--duration", 60, *options)
    process = lab.a.start(*words)
    while not arrived(lab.b):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    return process


def due(pace, *batches):
    """Each batch is pairs of time and size."""
    schedule, found = Schedule(pace), []
    for batch in batches:
        table = empty_table(len(batch), record.LINK_ETHERNET)
        table[:, [record.TIME, record.CAPTURED]] = np.array(batch)
        found += schedule.due(table).tolist()
    return found


@pytest.mark.parametrize(
    ("pace", "expected"),
    [
        (Pace(), [0, 1000, 9000, 9400]),
        (Pace(multiplier=4), [0, 250, 2250, 2350]),
        (Pace(multiplier=2, longest_gap_ns=600), [0, 500, 1100, 1300]),
        (Pace(pps=3), [0, 333_333_333, 666_666_666, 1_000_000_000]),
        (Pace(bits_per_second=10**9), [0, 800, 8800, 9280]),
        (Pace(topspeed=True), [0, 0, 0, 0]),
    ],
)
def test_the_schedule_carries_on_across_batches(pace, expected):
    start = 1_700_000_000 * 10**9 + 1
    assert (
        due(pace, [(start, 100), (start + 1000, 1000)], [(start + 9000, 60), (start + 9400, 60)]) == expected
    )


def test_times_that_are_missing_or_step_back():
    times = [record.NO_TIME, 50 * MS, 52 * MS, 52 * MS - 10, record.NO_TIME, 53 * MS, 7 * MS, 8 * MS]
    expected = [0, 0, 2 * MS, 2 * MS - 10, 2 * MS - 10, 3 * MS, 3 * MS, 4 * MS]
    assert due(Pace(), [(time, 60) for time in times]) == expected


def test_a_pace_is_one_of_a_kind():
    for wrong in ({"pps": 5, "topspeed": True}, {"pps": 0}, {"multiplier": float("nan")}):
        with pytest.raises(IbscopeError):
            Pace(**wrong)


def test_a_rate_is_held_within_one_percent():
    assert shortfall(Sent(Pace(pps=1000), 1001, duration_ns=1009 * MS, overrun_ns=9 * MS)) is None
    missed = Sent(Pace(pps=1000), 1001, duration_ns=1020 * MS, overrun_ns=20 * MS)
    assert shortfall(missed).endswith("not held: 980 packets/s of 1,000 packets/s")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_real_capture_arrives_unchanged_and_in_order(lab, tmp_path, engine):
    path = public("rocev2-rxe-nccl-ring-node0")
    frames = packets_of(path)
    with lab.b.tcpdump(tmp_path / "got.pcap", len(frames)):
        sent = totals(replay(lab.a, path, "-i", lab.a.port, "--topspeed", engine=engine))
    assert packets_of(tmp_path / "got.pcap") == frames
    assert (sent["packets"], sent["bytes"]) == (len(frames), sum(map(len, frames)))


def test_loops_arrive_alike_from_both_engines_and_diagnose_clean(lab, tmp_path):
    path = public("rocev2-rxe-read-multipacket")
    count = 3 * len(packets_of(path))
    for engine in ENGINES:
        with lab.b.tcpdump(tmp_path / engine, count):
            totals(replay(lab.a, path, "-i", lab.a.port, "--loop", 3, "--topspeed", engine=engine))
    assert packets_of(tmp_path / "compiled") == packets_of(tmp_path / "python")
    found = totals(lab.b.ibscope("diagnose", tmp_path / "compiled", "--json"))
    assert found["capture"]["packets"] == count
    assert [each for each in found["findings"] if not each["code"].startswith("capture-")] == []


def test_a_local_tcpdump_sees_what_is_sent(lab, tmp_path):
    watcher = lab.a.start(
        "tcpdump", "-i", lab.a.port, "-Z", "root", "--immediate-mode", "-c", 5, "-w", tmp_path / "got.pcap"
    )
    assert "listening on" in watcher.stderr.readline()
    totals(replay(lab.a, saved(tmp_path, pcap(WRITES)), "-i", lab.a.port, "--limit", 5, "--pps", 1000))
    watcher.wait(10)
    assert packets_of(tmp_path / "got.pcap") == WRITES[:5]
    assert arrived(lab.b) == 5


def test_each_side_takes_its_own_port_or_stays_out(lab, tmp_path):
    lab.wire("lab3", "lab4")
    acks = [quick(2, 1, "RC Acknowledge", 8, psn) for psn in range(3)]
    path = saved(tmp_path, pcap([frame for pair in zip(WRITES, acks, strict=False) for frame in pair]))
    with lab.b.tcpdump(tmp_path / "first", 6), lab.b.tcpdump(tmp_path / "second", 3, "lab4"):
        assert totals(replay(lab.a, path, "-i", lab.a.port, "-i", "lab3"))["packets"] == 6
        assert totals(replay(lab.a, path, "-i", lab.a.port, "--side", "b"))["packets"] == 3
    assert packets_of(tmp_path / "first") == WRITES[:3] + acks
    assert packets_of(tmp_path / "second") == acks


def test_no_frame_goes_early_or_after_the_duration(lab, tmp_path):
    path = saved(tmp_path, pcap(WRITES[:2], times=[0, 20 * MS]))
    paced = totals(replay(lab.a, path, "-i", lab.a.port, "--loop", 2, "--loop-delay", "30ms"))
    assert paced["duration_ns"] >= 70 * MS
    assert paced["worst_gap_ns"] > 0
    slow = totals(replay(lab.a, path, "-i", lab.a.port, "--forever", "--pps", 0.001, "--duration", 500))
    assert (slow["packets"], slow["interrupted"]) == (1, False)


def test_a_full_queue_loses_nothing_and_the_shortfall_is_told(lab, tmp_path):
    shaper = f"qdisc add dev {lab.a.port} root tbf rate 2mbit burst 2000 limit 2000"
    if lab.a.run("tc", *shaper.split(), check=False).returncode:
        pytest.skip("this kernel has no token bucket filter")
    with lab.b.tcpdump(tmp_path / "got.pcap", len(WRITES)):
        done = replay(lab.a, saved(tmp_path, pcap(WRITES)), "-i", lab.a.port, "--rate", "1G")
    assert packets_of(tmp_path / "got.pcap") == WRITES
    assert not totals(done)["rate_held"]
    assert "not held" in done.stderr
    assert "of 1 Gb/s" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_gives_the_true_totals(lab, tmp_path, number):
    process = started(lab, saved(tmp_path, pcap(WRITES)), "--forever", "--pps", 20000)
    process.send_signal(number)
    output, errors = process.communicate(timeout=30)
    sent = json.loads(output)
    assert (process.returncode, sent["interrupted"], sent["packets"]) == (0, True, arrived(lab.b))
    assert "Traceback" not in errors


def test_a_lost_link_ends_the_run_with_the_totals(lab, tmp_path):
    process = started(lab, saved(tmp_path, pcap(WRITES)), "--forever", "--pps", 1000)
    lab.b.run("ip", "link", "set", lab.b.port, "down")
    output, errors = process.communicate(timeout=30)
    assert (process.returncode, errors.count("\n")) == (2, 1)
    assert "no carrier" in errors
    assert json.loads(output)["packets"] > 0


def test_a_damaged_file_gives_its_good_packets(lab, tmp_path):
    done = replay(lab.a, saved(tmp_path, pcap(WRITES[:4])[:-9]), "-i", lab.a.port, "--loop", 2)
    assert (done.returncode, json.loads(done.stdout)["packets"], arrived(lab.b)) == (2, 6, 6)
    assert "at byte" in done.stderr


def test_a_port_that_cannot_send_gets_one_line(lab, tmp_path):
    host, port, path = lab.a, lab.a.port, sample("rocev2")
    assert f"did you mean {port}?" in refusal(replay(host, path, "-i", "lab7"))
    unprivileged = ("setpriv", "--bounding-set=-net_raw", *command("replay", path, "-i", port))
    assert "CAP_NET_RAW" in refusal(host.run(*unprivileged, check=False))
    host.run("ip", "link", "set", port, "mtu", 600)
    assert f"above the MTU of {port} (600)" in refusal(replay(host, path, "-i", port))
    assert arrived(lab.b) == 0
    lab.b.run("ip", "link", "set", lab.b.port, "down")
    assert "no carrier" in refusal(replay(host, path, "-i", port))
    host.run("ip", "link", "set", port, "down")
    assert f"ip link set {port} up" in refusal(replay(host, path, "-i", port))


def test_an_rdma_devices_name_points_to_device(tmp_path, monkeypatch):
    (tmp_path / "class/infiniband/mlx5_7/ports/1").mkdir(parents=True)
    monkeypatch.setenv("SYSFS_PATH", str(tmp_path))
    with pytest.raises(IbscopeError, match="generate --device mlx5_7"):
        Port("mlx5_7")


def test_next_hops(lab):
    def hops(*addresses):
        return lab.a.run(sys.executable, "-c", _NEXT_HOPS, lab.a.port, *addresses).stdout.splitlines()

    for host in (lab.a, lab.b):
        host.run("sh", "-c", f"echo 0 > /proc/sys/net/ipv6/conf/{host.port}/disable_ipv6")
    lab.b.run("ip", "address", "add", "192.0.2.2/24", "dev", lab.b.port)
    lab.b.run("ip", "address", "add", "2001:db8::2/64", "dev", lab.b.port, "nodad")
    groups = ["01:00:5e:01:02:03", "33:33:00:00:00:01"]
    assert hops("192.0.2.2", "2001:db8::2", "239.129.2.3", "ff02::1") == [lab.b.mac] * 2 + groups

    # The better route leaves by another port, and must be passed over.
    lab.wire("lab3", "lab4")
    for words in (
        f"address add 192.0.2.1/24 dev {lab.a.port}",
        "route add 198.51.100.0/24 via 192.0.2.2",
        "route add 198.51.100.7/32 dev lab3",
        "route add 203.0.113.0/24 via 192.0.2.8",
        f"neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev {lab.a.port}",
    ):
        lab.a.run("ip", *words.split())
    *found, silent = hops("198.51.100.7", "::ffff:192.0.2.9", "192.0.2.255", "203.0.113.1")
    assert found == [lab.b.mac, "02:00:00:00:00:09", "ff:ff:ff:ff:ff:ff"]
    assert silent.startswith("192.0.2.8, the gateway to 203.0.113.1, does not answer ARP")
    assert "--dst-mac" in silent


@pytest.mark.parametrize("engine", ENGINES)
def test_an_ip_only_port_carries_bare_packets(lab, tmp_path, engine):
    tun = lab.a.start(sys.executable, "-c", TUN_READER)
    if not tun.stdout.readline():
        pytest.skip("no tun device can be made")
    lab.a.run("sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/ib9/disable_ipv6; ip link set ib9 up")
    lab.a.run("ip", "-6", "route", "add", "default", "dev", "ib9")
    packets = [
        bytes(route(carrier, *hosts) / transport("RC SEND Only", b"data"))[14:]
        for carrier in ("ipv4", "ipv6", "ipv6", "ipv4")
        for hosts in ((1, 2), (2, 1))
    ]
    path = saved(tmp_path, pcap(packets, record.LINK_RAW))
    assert totals(replay(lab.a, path, "-i", "ib9", "--topspeed", engine=engine))["packets"] == 8
    assert [bytes.fromhex(tun.stdout.readline()) for _ in packets] == packets
    assert "--device" in refusal(replay(lab.a, sample("rocev2"), "-i", "ib9"))
