"""`serve` and `generate --connect` as processes, across a veth pair."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from support import ROOT, command, tool, wait_until
from support.fake_host import ROCE_GIDS, FakeHost
from support.serving import A6, B6, SPARE, SPARE6, A, B, Pair

MIXED = ("--set", 'op=["write", "send", "read", "fetch-add"]', "--size", "0..20000", "--count", 40)


@pytest.fixture
def pair(lab):
    return Pair(lab)


def unreachables(host):
    """How many ICMP and ICMPv6 Destination Unreachable messages it has sent."""
    text = host.run("cat", "/proc/net/snmp", "/proc/net/snmp6").stdout
    names, values = (line.split() for line in text.splitlines() if line.startswith("Icmp:"))
    return int(values[names.index("OutDestUnreachs")]) + int(
        re.search(r"Icmp6OutDestUnreachs\s+(\d+)", text)[1]
    )


def test_one_server_takes_every_carrier_and_the_kernels_keep_quiet(pair, tmp_path):
    pair.serve()
    finish = pair.record(tmp_path / "all.pcap")
    for carrier, address, own in [
        ("rocev2", B, A),
        ("rocev2", B6, A6),
        ("rocev1", B, A),
        ("iwarp", B, A),
        ("iwarp", B6, A6),
    ]:
        result, served = pair.connect(*MIXED, "--carrier", carrier, to=address), pair.served()
        assert (result["messages"], result["verified"], result["latency_ns"]["p50"] > 0) == (40, True, True)
        assert (served["peer"], served["carrier"], served["problems"]) == (own, carrier, [])
        assert served["payload_bytes"] == result["payload_bytes"] - 8 * 10  # an atomic's word is no payload
        assert min(result["goodput_bps"], served["goodput_bps"]) > 0
    seen = [flow.carrier for flow in finish().flows() if flow.transport == "rc"]
    assert seen == ["rocev2", "rocev2", "rocev1", "iwarp", "iwarp"]
    assert (unreachables(pair.a), unreachables(pair.b)) == (0, 0)
    pair.server.send_signal(signal.SIGTERM)
    assert pair.server.wait(30) == 0
    # Without a server the kernel does answer, so the count above means something.
    pair.a.ibscope("generate", "-i", pair.a.port, "--side", "a", "--count", 1)
    assert unreachables(pair.b) > 0


def test_borrowed_addresses_answer_the_kernels_arp_and_neighbour_discovery(pair):
    pair.serve("--address", SPARE, "--address", SPARE6)
    for address in (SPARE, SPARE6):
        pair.a.start("ping", "-c", 60, address)
        wait_until(lambda to=address: pair.b.mac in pair.a.run("ip", "neighbour", "show", to).stdout)
    pair.a.run("ip", "neighbour", "flush", "all")
    assert pair.connect("--src", "192.0.2.8", to=SPARE)["verified"]
    assert pair.connect("--src", "2001:db8::8", to=SPARE6)["verified"]


def test_it_listens_only_where_it_is_told(lab, pair):
    lab.wire("other1", "other2")
    for port in ("other2", pair.b.port):
        pair.b.run("ip", "address", "add", f"{SPARE}/32", "dev", port)
    pair.serve("--address", SPARE, "--port", 7000)
    sockets = pair.b.run("ss", "-Hlntu").stdout.splitlines()
    assert {line.split()[4] for line in sockets} == {
        f"{SPARE}%lab2:7000",
        f"{SPARE}%lab2:3935",
        "0.0.0.0%lab2:4791",
        "[::]%lab2:4791",
    }
    once = ("--set", "retries=0", "--port", 7000)
    assert "did not answer" in pair.connect(*once, to=B, status=1)["problems"][0]
    assert "reason 8" in pair.connect(to=SPARE, status=1)["problems"][0]
    done = pair.a.ibscope(
        "generate", "-i", "other1", "--connect", SPARE, "--src", A, "--dst-mac", pair.b.mac, *once
    )
    assert (done.returncode, "did not answer" in done.stderr) == (1, True)
    assert pair.connect("--set", "port=7000", to=SPARE)["verified"]


def test_a_server_that_stops_tells_its_clients(pair):
    pair.serve("--count", 1, "--fault", "drop qp=2 times=always")
    [problem] = pair.connect("--qps", 2, status=1)["problems"]
    assert "disconnected before the work was done" in problem


def test_it_keeps_to_its_vlan(pair):
    pair.serve("--set", "vlan=5")
    assert pair.connect("--vlan", 5)["verified"]
    for elsewhere in ((), ("--vlan", 6)):
        pair.connect(*elsewhere, "--dst-mac", pair.b.mac, "--set", "retries=0", status=1)


def test_numbers_given_by_hand_suit_both_ends(pair, tmp_path):
    (scenario := tmp_path / "fpga.toml").write_text(
        f'[[flow]]\nsrc = "{A}"\nsrc_qp = 17\ndst_qp = 18\npsn = 0xfffffe\nrkey = 7\naddress = 0x1000\n'
        'op = ["write", "read"]\ndepth = 1\n'
    )
    pair.serve(scenario, "--program", "manual")
    finish = pair.record(tmp_path / "by-hand.pcap")
    assert pair.connect(scenario, "--program", "manual")["verified"]
    first = next(each for each in finish() if each.get("qp"))
    assert [first[name] for name in ("qp", "psn", "reth.r_key", "reth.va")] == [18, 0xFFFFFE, 7, 0x1000]


# From a random PSN, a request for an ACK can fall inside the first message. That ACK has MSN 0, and would
# escape the fault on QP 9.
CLIENTS_FAULTS = """
flow = [{ op = ["write", "send"], qps = 9, timeout = "500ms", psn = 0 }]
fault = [
  { qp = 1, kind = "drop", packet = 3 },
  { qp = 2, kind = "reorder", packet = 3 },
  { qp = 3, kind = "delay", packet = 1, delay = "200ms" },
  { qp = 4, kind = "ce", every = 2 },
]
"""
SERVERS_FAULTS = """
flow = [{}]
fault = [
  { qp = 5, kind = "ce", packet = 7 },
  { qp = 6, kind = "rnr", message = 2, times = 2 },
  { qp = 7, kind = "responder-error", message = 2 },
  { qp = 8, kind = "override", on = "response", message = 2, field = "aeth.syndrome", value = 0x62 },
  { qp = 9, kind = "drop", on = "response", message = "1..11" },
]
"""


@pytest.fixture
def one_core():
    """A veth pair queues frames on the sender's core, so a sender that changes cores can reorder them."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def test_faults_from_scenario_files_reach_the_wire(one_core, pair, tmp_path):
    """The client's long timeout lets it outlast a server that waits seconds for the CPU."""
    for name, text in (("client.toml", CLIENTS_FAULTS), ("server.toml", SERVERS_FAULTS)):
        (tmp_path / name).write_text(text)
    pair.serve(tmp_path / "server.toml")
    finish = pair.record(tmp_path / "faults.pcap")
    problems = pair.connect(tmp_path / "client.toml", status=1)["problems"]
    assert [each.rpartition(": ")[2].lower() for each in problems] == [
        "remote operational error",
        "remote access error",
    ]
    capture = finish()
    by_qp = {flow.a.qp: flow.id for flow in capture.flows()}
    flows = [
        by_qp[qp]
        for qp in dict.fromkeys(
            each["infiniband.cm.req.localqpn"] for each in capture.packets("infiniband.cm.req.localqpn")
        )
    ]
    seen = [list(capture.packets(f"flow == {each}")) for each in flows]
    syndromes = [{each.get("aeth.syndrome") for each in packets} - {None, 0x1F} for packets in seen]
    assert syndromes == [{0x60}, {0x60}, set(), set(), set(), {0x2C}, {0x63}, {0x62}, set()]
    requests = [[each for each in packets if each["ip.src"] == A] for packets in seen]
    order = [[(each["psn"] - packets[0]["psn"]) % 2**24 for each in packets] for packets in requests]
    assert (order[0][:4], order[1][:4]) == ([0, 1, 3, 4], [0, 1, 3, 2])
    assert requests[2][0].time_ns - next(capture.packets("infiniband.mad")).time_ns >= 200e6
    marks = [sum(each["ip.dsfield.ecn"] == 3 for each in packets) for packets in requests]
    cnps = [any(each["bth.opcode"] == 0x81 for each in packets) for packets in seen]
    assert ([bool(each) for each in marks], cnps) == (
        [qp == 4 for qp in range(1, 10)],
        [qp in (4, 5) for qp in range(1, 10)],
    )
    # With no ACK at all, only its timer sends the client back.
    first_answer = next(each for each in seen[8] if each["ip.src"] == B)
    assert (
        sum(each["psn"] == requests[8][0]["psn"] for each in requests[8] if each.number < first_answer.number)
        > 1
    )


def test_withheld_credits_hold_the_client_back(pair, tmp_path):
    (scenario := tmp_path / "slow.toml").write_text(
        '[[flow]]\nop = "send"\nsize = 64\ncredits = true\nreceives = 2\nrepost = "20ms"\n'
    )
    pair.serve(scenario)
    finish = pair.record(tmp_path / "credits.pcap")
    result = pair.connect(scenario)
    assert (result["verified"], result["duration_ns"] >= 4 * 20e6) == (True, True)
    assert list(finish().packets("aeth.syndrome == 0"))


@pytest.mark.parametrize(
    ("driver", "advice"), [("mlx5_core", "enable_roce value false"), (None, "rdma link delete")]
)
def test_an_rdma_device_on_the_port_is_named_with_the_way_to_switch_it_off(pair, tmp_path, driver, advice):
    host, name = FakeHost(tmp_path), "mlx5_0" if driver else "rxe0"
    host.rdma(
        name,
        "Ethernet",
        gids=ROCE_GIDS,
        netdev=pair.b.port,
        driver=driver,
        **({} if driver else {"parent": pair.b.port}),
    )
    host.rdma("mlx5_1", "Ethernet", gids=ROCE_GIDS, netdev="elsewhere")
    sysfs = ("env", f"SYSFS_PATH={host.root}")
    if driver:
        pair.serve(before=sysfs)
        said = pair.notices
    else:
        words = ("generate", "-i", pair.b.port, "--connect", A, "--set", "retries=0")
        said = pair.b.run(*sysfs, *command(*words), check=False).stderr
    assert (name in said, advice in said, "mlx5_1" in said) == (True, True, False)


def test_a_server_takes_only_the_carrier_that_it_is_given(pair):
    pair.serve("--carrier", "rocev1")
    assert pair.connect("--carrier", "rocev1")["verified"]
    assert "no listener" in pair.connect(status=1)["problems"][0]
    assert "refused" in pair.connect("--carrier", "iwarp", status=2)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (f"generate --connect {B} pingpong", "takes --program"),
        (f"generate --connect {B} --dst {SPARE}", "leave out dst"),
        (f"generate --connect {B} --src-mac 02:00:00:00:00:09", "leave out src_mac"),
        (f"generate --connect {B} --carrier iwarp --vlan 5", "its own interface"),
        (f"test --target {B} --set src={A} --set mtu=4096", "--set mtu=N"),
        (f"generate --connect {B} --vlan 7", "ARP on VLAN 7 of"),
        (f"generate --connect {B} --program ib_read_bw", "to match is: ib_read_bw"),
        ("serve --duration 0", "above 0"),
    ],
)
def test_what_cannot_work_is_refused_with_advice_that_can(pair, line, advice):
    pair.a.run("ip", "link", "set", pair.a.port, "mtu", 1500)
    done = pair.a.ibscope(*line.split(), "-i", pair.a.port)
    assert (done.returncode, advice in done.stderr) == (2, True), done.stderr


def test_a_closed_pipe_ends_the_server(pair):
    pair.serve()
    pair.server.stdout.close()
    pair.connect()
    assert (pair.server.wait(30), pair.server.stderr.read()) == (0, "")


def test_ctrl_c_does_not_wait_for_a_silent_server(pair):
    listener = pair.b.start("tcpdump", "-i", pair.b.port, "-c", 1, "--immediate-mode", "-n", "udp port 4791")
    while "listening on" not in listener.stderr.readline():
        assert listener.poll() is None
    client = pair.a.start(*command("generate", "-i", pair.a.port, "--connect", B))
    listener.wait(30)
    client.send_signal(signal.SIGINT)
    assert client.communicate(timeout=30) == ("", "")


CROWD = """
import socket, struct, sys
callers = [socket.create_connection((sys.argv[1], 7471), 20) for _ in range(257)]
print(callers.pop().recv(1) == b"")
for each in callers[:3]:
    each.sendall(b"MPA ID Req Frame\\0\\1\\0\\x10" + struct.pack(">4sIII", b"ibs1", 0, 0, 400 << 20))
    print(bool(each.recv(99)[16] & 0x20))
"""


def test_the_limits_hold_when_all_connect_before_any_asks_for_memory(pair):
    pair.serve("--carrier", "iwarp")
    is_last_closed, *are_rejected = pair.a.run(sys.executable, "-S", "-c", CROWD, B).stdout.split()
    assert (is_last_closed, are_rejected) == ("True", ["False", "False", "True"])
    assert "256 connections already" in pair.server.stderr.readline()
    assert any("bytes of memory" in str(pair.served()["problems"]) for _ in range(256))


# The stock programs themselves, over a stand-in for their adapter


@pytest.fixture(scope="module")
def mock_verbs(tmp_path_factory):
    if not Path("/usr/include/infiniband/verbs.h").exists():
        pytest.skip("libibverbs' headers are not installed")
    library = tmp_path_factory.mktemp("verbs") / "mock.so"
    tool("gcc", "-shared", "-fPIC", "-o", library, ROOT / "tests/support/mock_verbs.c")
    return library


def stock(host, library, address, line):
    name, *options = line.split()
    host.inside(name)  # which skips if it is absent
    return host.start("env", f"LD_PRELOAD={library}", f"MOCK_GID=::ffff:{address}", name, *options)


@pytest.mark.parametrize(
    ("line", "qps"),
    [("ib_write_bw -x 0 -F -n 5 -q 2", 2), ("ib_send_bw -x 0 -F -n 5", 1), ("ibv_rc_pingpong -g 0 -n 5", 1)],
)
def test_a_stock_client_gets_through_its_bootstrap(pair, mock_verbs, line, qps):
    pair.serve("--program", line.split()[0], "--set", "dst_qp=900", "--set", "psn=77", "--set", "rkey=5")
    client = stock(pair.a, mock_verbs, A, f"{line} {B}")
    output, errors = client.communicate(timeout=30)
    assert client.returncode == 0, errors
    assert re.search(rf"MOCK qp=17 peer_qp=900 peer_psn=\d+ mtu=\d+ gid=::ffff:{B}", output)
    assert ("MOCK key=5 " in output) == ("write" in line)
    assert [pair.served()["problems"] for _ in range(qps)] == [[]] * qps


@pytest.mark.parametrize(("line", "qps"), [("ib_write_bw -x 0 -F -q 2", 2), ("ib_send_bw -x 0 -F -n 5", 1)])
def test_a_stock_server_gets_through_its_bootstrap(pair, mock_verbs, line, qps):
    """Its QPs count from 17. `serve` answers for them, and empty messages need none of its keys."""
    numbers = ("--set", "src_qp=900", "--set", "psn=77", "--set", f"qps={qps}")
    server = stock(pair.b, mock_verbs, B, line)
    pair.serve("--program", "manual", "--set", f"src={A}", "--set", "dst_qp=17", *numbers)
    while ":18515" not in pair.b.run("ss", "-Hlnt").stdout:
        assert server.poll() is None
    result = pair.connect("--program", line.split()[0], "--size", 0, "--count", 5, *numbers)
    output, errors = server.communicate(timeout=30)
    assert (server.returncode, result["messages"]) == (0, 5 * qps), errors
    assert f"MOCK qp=17 peer_qp=900 peer_psn=77 mtu=1024 gid=::ffff:{A}" in output


@pytest.mark.parametrize("flag", ["--no_enhanced_reorder", "--no_ddp", None])
def test_the_printed_perftest_command_suits_its_version_and_ipv6(pair, tmp_path, flag):
    printed = pair.connect("--program", "ib_write_bw", to=B6, status=2).partition("to match is: ")[2]
    host = FakeHost(tmp_path)
    host.program("ib_write_bw", f"print('  --ipv6  Use IPv6 GID', '  {flag}  Disable it', sep='\\n')")
    tool("sh", "-c", f"PATH={host.programs}:$PATH; {printed}")
    assert host.calls()[-1] == "ib_write_bw -x GID_INDEX -s 65536 --ipv6-addr" + f" {flag}" * bool(flag)


def test_the_printed_pingpong_command_is_reached_over_ipv6(pair, mock_verbs):
    words = ("--program", "ibv_rc_pingpong", "--count", 1, "--set", "retries=0")
    printed = pair.connect(*words, to=B6, status=2).partition("to match is: ")[2]
    relay, line = printed.replace("GID_INDEX", "0").split(" & ")
    pair.b.inside("socat")  # which skips if it is absent
    pair.b.run("ip", "link", "set", "lo", "up")
    pair.b.start(*relay.split())
    server = stock(pair.b, mock_verbs, B, line)
    wait_until(lambda: pair.b.run("ss", "-Hlnt").stdout.count(":18515") == 2)
    pair.a.ibscope("generate", "-i", pair.a.port, "--connect", B6, *words)
    assert f"GID {A6}" in server.communicate(timeout=30)[0]


# Stands in for iwpmd, which has moved the listener to port 7000.
MAPPER = """
import socket
sock = socket.socket(type=socket.SOCK_DGRAM)
sock.bind(("", 3935))
sock.settimeout(60)
print(flush=True)
request, sender = sock.recvfrom(99)
sock.sendto(b"\\x14\\0\\0\\0" + (7000).to_bytes(2) + request[6:48], sender)
"""


def test_an_iwarp_client_goes_where_the_port_mapper_says(pair):
    words = ("--carrier", "iwarp", "--program", "rping")
    assert re.search("port 7174: .* no iWARP port mapper", pair.connect(*words, status=2))
    pair.b.start(sys.executable, "-S", "-c", MAPPER).stdout.readline()
    pair.serve(*words, "--port", 7000)
    assert pair.connect(*words)["verified"]


def test_an_iwarp_server_answers_for_the_port_mapper(pair):
    pair.serve("--carrier", "iwarp")
    for address in (B, B6):
        assert "knows no listener" in pair.connect("--carrier", "iwarp", "--port", 7000, to=address, status=2)
    assert pair.connect("--carrier", "iwarp")["verified"]
