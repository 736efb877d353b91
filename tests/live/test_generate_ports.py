"""`ibscope generate -i`, on veth pairs with tcpdump at the far end."""

import json
import signal
import sys

import pytest

import ibscope
from support import command, run
from support.lab import TUN_READER, totals

MACS = ("--src-mac", "02:00:00:00:00:0a", "--dst-mac", "02:00:00:00:00:0b")


def data(path):
    return [packet.data for packet in ibscope.open(path)]


def written(tmp_path, *arguments):
    assert run("generate", *arguments, "-w", tmp_path / "file.pcap").returncode == 0
    return data(tmp_path / "file.pcap")


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["rocev2-ipv6"],
        ["rocev1"],
        ["iwarp"],
        ["pfc-storm"],
        ["packet-loss", "--side", "a"],
        ["--size", "1..5000", "--count", 500, "--qps", 4, "--mtu", 4096],
    ],
    ids=lambda arguments: arguments[0],
)
def test_tcpdump_receives_what_the_file_holds(lab, tmp_path, arguments):
    expected = written(tmp_path, *arguments, *MACS)
    with lab.b.tcpdump(tmp_path / "far.pcap", len(expected)):
        sent = totals(lab.a.ibscope("generate", *arguments, *MACS, "-i", lab.a.port, "--json"))
    assert data(tmp_path / "far.pcap") == expected
    assert (sent["packets"], sent["bytes"]) == (len(expected), sum(map(len, expected)))


def test_the_next_hop_is_resolved(lab, tmp_path):
    for host, address in ((lab.a, "10.9.0.1/24"), (lab.b, "10.9.0.2/24")):
        host.run("ip", "address", "add", address, "dev", host.port)
    lab.a.run("ip", "route", "add", "default", "via", "10.9.0.2")
    send = ("generate", "--size", 8, "--count", 3, "--side", "a", "-i", lab.a.port)
    assert "names no dst" in refusal(lab.a.ibscope(*send))
    assert "10.9.0.7 does not answer ARP" in refusal(lab.a.ibscope(*send, "--dst", "10.9.0.7"))
    with lab.b.tcpdump(tmp_path / "far.pcap", 4):
        assert lab.a.ibscope(*send, "--dst", "198.51.100.7").returncode == 0
    macs = [(each["eth.src"], each["eth.dst"]) for each in ibscope.open(tmp_path / "far.pcap").packets("bth")]
    assert macs == [(lab.a.mac, lab.b.mac)] * 3


def test_a_port_without_an_address_sends_with_a_notice(lab):
    done = lab.a.ibscope("generate", "write", "-i", lab.a.port, "--json")
    assert totals(done)["packets"] == 20
    assert "its MAC is made up" in done.stderr


def test_each_side_on_its_own_port(lab, tmp_path):
    lab.wire("more1", "more2")
    with lab.b.tcpdump(tmp_path / "a.pcap", 16), lab.b.tcpdump(tmp_path / "b.pcap", 4, "more2"):
        totals(lab.a.ibscope("generate", "write", "-i", lab.a.port, "-i", "more1", "--json"))
    assert [each["eth.src"] for each in ibscope.open(tmp_path / "a.pcap").packets("!aeth")] == [
        lab.a.mac
    ] * 16
    assert [each["eth.dst"] for each in ibscope.open(tmp_path / "b.pcap").packets("aeth")] == [lab.a.mac] * 4


def test_an_endless_run_ends_on_ctrl_c_with_its_totals(lab, tmp_path):
    words = command(
        "generate", *MACS, "-i", lab.a.port, "--forever", "--pps", 500, "--duration", 60, "--json"
    )
    with lab.b.tcpdump(tmp_path / "far.pcap", 100):
        process = lab.a.start(*words)
        lab.b.run("tcpdump", "-i", lab.b.port, "-c", 100, "-w", "/dev/null", "-Z", "root")
    process.send_signal(signal.SIGINT)
    sent = json.loads(process.communicate(timeout=30)[0])
    assert (process.returncode, sent["interrupted"]) == (0, True)
    assert sent["packets"] >= 100


def test_what_cannot_be_sent_gets_one_line_and_sends_nothing(lab):
    def refused(*arguments, prefix=()):
        return refusal(lab.a.run(*prefix, *command("generate", *MACS, *arguments), check=False))

    port = lab.a.port
    lab.a.run("ip", "link", "set", port, "mtu", 1500)
    late = ("--mtu", 4096, "--size", '{ "8" = 99999, "4096" = 1 }', "--count", 100_000)
    assert "above the MTU of lab1 (1500)" in refused(*late, "-i", port)
    assert "use --device" in refused("infiniband", "-i", port)
    assert "did you mean size?" in refused("--set", "sise=4", "-i", port)
    assert "never ends" in refused("--count", "endless", "-i", port)
    assert "lab9" in refused("-i", "lab9")
    assert "CAP_NET_RAW" in refused("-i", port, prefix=("setpriv", "--bounding-set=-net_raw"))
    [link] = json.loads(lab.a.run("ip", "-s", "-j", "link", "show", port).stdout)
    assert link["stats64"]["tx"]["packets"] == 0
    lab.a.run("ip", "link", "set", port, "down")
    assert "is down" in refused("-i", port)


def test_an_ip_only_port_takes_ipoib_scenarios_alone(lab, tmp_path):
    tun = lab.a.start(sys.executable, "-c", TUN_READER)
    if not tun.stdout.readline():
        pytest.skip("no tun device can be made")
    lab.a.run("ip", "link", "set", "ib9", "up")
    lab.a.run("ip", "address", "add", "192.0.2.1/24", "dev", "ib9")
    assert "--device" in refusal(lab.a.ibscope("generate", "write", "-i", "ib9"))
    flow = ("--carrier", "ipoib", "--size", 100, "--count", 3)
    assert totals(lab.a.ibscope("generate", *flow, "-i", "ib9", "--json"))["packets"] == 3
    inside = [
        frame[32:-6] for frame in written(tmp_path, *flow)[2:]
    ]  # after LRH, BTH, DETH and IPoIB's header
    assert [bytes.fromhex(tun.stdout.readline()) for _ in range(3)] == inside
