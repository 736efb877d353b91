"""Two live peers with a third namespace between them, where nftables or `ibscope impair` is."""

import json
import signal
import sys

import pytest

import ibscope
from support import command

_DROPPING = (
    "add table bridge lossy; add chain bridge lossy out {{ type filter hook forward priority 0; }};"
    " add rule bridge lossy out udp dport 4791 {} drop"
)
_SMALL = ("--size", "1..32KiB", "--count", 120)
_PORTS = ("-i", "to-a", "-i", "to-b")


def started(host, *words, says):
    process = host.start(*words)
    assert says in process.stderr.readline()
    return process


def impairing(middle, *options):
    return started(
        middle, *command("impair", *_PORTS, "--duration", 200, "--json", *options), says="forwarding"
    )


def totals(process):
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    return json.loads(output)


def transferred(lab, *options):
    started(lab.b, *command("serve", "-i", lab.b.port, "--duration", 200), says="listening")
    done = lab.a.ibscope("generate", "-i", lab.a.port, "--connect", "192.0.2.2", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def bridged(middle):
    middle.run("ip", "link", "add", "br0", "up", "type", "bridge")
    for port in ("to-a", "to-b"):
        middle.run("ip", "link", "set", port, "master", "br0")


def dropping(lab, dropper, rule, fault, only="udp.dstport == 4791"):
    """By the `rule` of nftables, or by the `fault` of impair, whose process it gives."""
    middle = lab.split()
    if dropper == "impair":
        return impairing(middle, "--fault", fault, "-Y", only)
    bridged(middle)
    if middle.run("nft", _DROPPING.format(rule), check=False).returncode:
        pytest.skip("this kernel has no nftables for bridges")


def found_at_each_end(lab, folder, least_bytes, *load):
    """Of mixed verbs that arrive intact."""
    room = 32 if least_bytes < 10**8 else 128
    sniffers = {
        (path := folder / f"{host.port}.pcap"): host.sniffer(path, 1600, mebibytes=room)
        for host in (lab.a, lab.b)
    }
    result = transferred(lab, "--op", "send,write,read", "--set", "timeout=500ms", *load)
    assert (result["verified"], result["payload_bytes"] > least_bytes) == (True, True)
    assert [each.stop() for each in sniffers.values()] == [0, 0]
    # tcpdump can write packets that two cores stamped slightly out of order.
    incidental = {"timeout-retry", "capture-order"}
    return [{each.code for each in ibscope.open(path).diagnose().findings} - incidental for path in sniffers]


@pytest.mark.parametrize("source", ["192.0.2.1", "192.0.2.2"], ids=["requests", "responses"])
@pytest.mark.parametrize("dropper", ["nftables", "impair"])
def test_loss_is_all_that_is_found_at_either_end(lab, tmp_path, dropper, source):
    """One way and one message at a time, so that no two losses meet, whenever each process runs."""
    dropping(
        lab, dropper, f"ip saddr {source} numgen inc mod 100 == 99", "drop every=100", f"ip.src == {source}"
    )
    assert found_at_each_end(lab, tmp_path, 10**6, *_SMALL, "--set", "depth=1") == [{"packet-loss"}] * 2


@pytest.mark.parametrize("dropper", ["nftables", "impair"])
def test_mixed_verbs_cross_one_percent_of_loss_intact(lab, tmp_path, request, dropper):
    process = dropping(lab, dropper, "numgen random mod 100 == 0", "drop probability=1%")
    if request.config.getoption("--full-size"):
        load = ("--size", "1..128KiB", "--count", 1600)
        assert found_at_each_end(lab, tmp_path, 10**8, *load) == [{"packet-loss"}] * 2
        for path in tmp_path.glob("*.pcap"):
            path.unlink()
    else:
        assert all("packet-loss" in each for each in found_at_each_end(lab, tmp_path, 10**6, *_SMALL))
    if dropper == "impair":
        counts = totals(process)
        received, [fault] = sum(port["received"] for port in counts["ports"]), counts["faults"]
        assert (received - counts["packets"], 0.004 < fault["hits"] / received < 0.02) == (
            fault["hits"],
            True,
        )


def test_the_kernels_tcp_crosses_with_its_offloads_on(lab):
    process = impairing(lab.split(), "--fault", "drop packet=20,40", "--fault", "corrupt packet=60")
    result = transferred(lab, "--carrier", "iwarp", "--op", "write,read", "--size", "64KiB", "--count", 10)
    counts = totals(process)
    assert (result["verified"], [each["hits"] for each in counts["faults"]]) == (True, [2, 1])


def test_tags_are_kept_and_a_count_ends_it(lab, tmp_path):
    frames = [
        bytes.fromhex(f"020000000002 020000000001 {tags} 88b5") + bytes(range(50))
        for tags in ("", "8100 6005", "8100 0000", "88a8 0007 8100 6005", "")
    ]
    process = impairing(lab.split(), "-c", 4)
    script = "import socket; s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.bind(({!r}, 0))"
    with lab.b.tcpdump(path := tmp_path / "seen.pcap", 4):
        lab.a.run(sys.executable, "-c", f"{script.format(lab.a.port)}; list(map(s.send, {frames}))")
    assert json.loads(process.communicate(timeout=60)[0])["packets"] == 4
    assert [packet.data for packet in ibscope.open(path)] == frames[:4]


def test_ports_that_cannot_work_are_refused(lab):
    middle = lab.split()
    bridged(middle)
    for ports, words in (
        (("-i", "to-a", "-i", "to-a"), "two different ports"),
        (_PORTS, "ip link set to-a nomaster"),
    ):
        done = middle.ibscope("impair", *ports, "--duration", 1)
        assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (2, True, 1)


def test_a_loop_stops_it(lab):
    lab.wire("second-a", "second-b")
    lab.b.run("ip", "link", "add", "br0", "up", "type", "bridge", "mcast_snooping", 0)
    for port in (lab.b.port, "second-b"):
        lab.b.run("ip", "link", "set", port, "master", "br0")
    ports = ("-i", lab.a.port, "-i", "second-a")
    process = started(lab.a, *command("impair", *ports, "--duration", 60, "-c", 1000), says="forwarding")
    script = "import socket; socket.socket(17, 3).sendto(b'\\xff' * 6 + b'\\2' * 54, ('br0', 0))"
    lab.b.run(sys.executable, "-c", script)
    assert ("makes a loop" in process.communicate(timeout=60)[1], process.returncode) == (True, 2)
