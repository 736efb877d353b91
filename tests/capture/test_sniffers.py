"""`capture` on RDMA adapters, with stand-ins for ibdump and tcpdump."""

import json

import pytest

from ibscope.capture.live import sniffer
from ibscope.capture.live.opening import open_live
from support import run, sample, tshark_fields
from support.fake_host import INITIALIZING, POLLING, FakeHost

_UNTIL_INTERRUPTED = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
sys.stdout.buffer.write(open({path!r}, "rb").read())
sys.stdout.flush()
signal.sigtimedwait([signal.SIGINT], 60)
open(sys.argv[0] + ".tidied", "w")
"""
_NO_RDMA = r"sys.exit('tcpdump: mlx5_1: No such device exists\n(No such device exists)')"


@pytest.fixture
def host(tmp_path):
    host = FakeHost(tmp_path)
    host.rdma("mlx5_0", "InfiniBand", INITIALIZING)
    host.rdma("mlx5_1", "Ethernet")
    host.rdma("mlx5_1", "Ethernet", number=2)
    host.rdma("mlx5_2", "InfiniBand", POLLING)
    return host


def sniffing(name):
    return _UNTIL_INTERRUPTED.format(path=str(sample(name)))


def capture(host, port, *options):
    return run("capture", "-i", port, "-w", host.root / "got.pcap", *options, env=host.environment)


@pytest.mark.parametrize(
    ("port", "name", "call"),
    [
        ("mlx5_0", "infiniband", "ibdump -d mlx5_0 -i 1 -w -"),
        ("mlx5_1:2", "rocev2", "tcpdump -i mlx5_1:2 -s 40 -U -w -"),
        ("mlx5_1:2", "rocev2", "ibdump -d mlx5_1 -i 2 -w -"),
    ],
)
def test_ibdump_is_preferred_to_tcpdump(host, port, name, call):
    for program in {call.split()[0], "tcpdump"}:
        host.program(program, sniffing(name))
    done = capture(host, port, "-c", 5, "-s", 40, "--json")
    assert (host.calls(), json.loads(done.stdout)["dropped"]) == ([call], None)
    assert (host.programs / f"{call.split()[0]}.tidied").exists()
    names = ["frame.time_epoch", "frame.len", "frame.cap_len"]
    wanted = [[time, size, str(min(int(size), 40))] for time, size, _ in tshark_fields(sample(name), names)]
    assert tshark_fields(host.root / "got.pcap", names) == wanted[:5]


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_ibdump_is_given_room_for_jumbo_frames(host, mtu):
    host.netdev("ens1", card="pci-mlx5_1", mtu=mtu)
    host.program("ibdump", sniffing("rocev2"))
    assert capture(host, "mlx5_1", "-c", 1).returncode == 0
    assert host.calls() == ["ibdump -d mlx5_1 -i 1 -w -" + " --jumbo-mtu" * (mtu == 9000)]


@pytest.mark.parametrize("seconds", [0, 1.3])
def test_an_ibdump_that_fails_gives_way_to_tcpdump(host, seconds):
    host.program("ibdump", f"import time\ntime.sleep({seconds})\nsys.exit('-E- failed to open device')")
    host.program("tcpdump", sniffing("rocev2"))
    done = capture(host, "mlx5_1", "-c", 3)
    assert (done.returncode, "through tcpdump" in done.stderr, "does not count its drops" in done.stdout) == (
        0,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("port", "words"),
    [
        ("mlx5_1", "ibdump ended: failed to open device; tcpdump does not know the device"),
        ("mlx5_2", "mlx5_2: the port is down. Polling: no link"),
        ("mlx5_0:2", "no such port"),
    ],
)
def test_refusals(host, port, words):
    host.program("tcpdump", _NO_RDMA)
    host.program("ibdump", r"sys.exit('-E- failed to open device\n-E- failed to create resources')")
    done = capture(host, port, "-c", 1)
    assert (done.returncode, done.stderr.count("\n"), (host.root / "got.pcap").exists()) == (2, 1, False)
    assert words in done.stderr


def test_missing_programs_are_named(host):
    assert "ibdump is not installed; tcpdump is not installed" in capture(host, "mlx5_0").stderr


def test_a_sniffer_that_dies_leaves_its_whole_packets(host):
    cut = f"sys.stdout.buffer.write(open({str(sample('infiniband'))!r}, 'rb').read()[:-3])"
    host.program("ibdump", f"{cut}\nsys.exit('-E- poll completion failed')")
    done = capture(host, "mlx5_0")
    assert (done.returncode, done.stderr.splitlines()[1:]) == (
        2,
        ["ibscope: mlx5_0: ibdump ended: poll completion failed"],
    )
    assert (
        tshark_fields(host.root / "got.pcap", ["frame.len"])
        == tshark_fields(sample("infiniband"), ["frame.len"])[:-1]
    )


def test_a_sniffer_that_ignores_the_interrupt_is_killed(host, monkeypatch):
    host.program(
        "ibdump",
        "signal.signal(signal.SIGINT, signal.SIG_IGN)\nprint(flush=True)\ntime.sleep(60)\nprint('alive')",
    )
    for name, value in host.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sniffer, "START_SECONDS", 30)
    monkeypatch.setattr(sniffer, "STOP_SECONDS", 0.1)
    with open_live("mlx5_0") as live:
        live.stop()
        assert live.read() == b"\n"
