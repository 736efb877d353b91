"""`generate --device`: our flags against the real perftest's parser, and the rest against a stand-in."""

import json
import re
from ipaddress import ip_address

import pytest

from ibscope.errors import IbscopeError
from ibscope.ports.sysfs import discover
from ibscope.report import offload as report
from ibscope.traffic.offload import running as driver
from ibscope.traffic.offload.perftest import measured, plan
from ibscope.traffic.offload.running import offload
from ibscope.traffic.scenario.schema import Fault, Flow, Scenario
from ibscope.traffic.scenario.values import ENDLESS, Sizes
from support.fake_host import INITIALIZING, ROCE_GIDS, FakeHost

PEER = "192.0.2.2"  # only ever given to the stand-in
# The heading and the row's format are those in Debian's ib_write_bw.
_HEADING = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
_ROW = " %-7lu    %-10lu       %-7.2lf            %-7.2lf\t\t   %-7.6lf"
_REPORTING = f"""
size, count = (int(sys.argv[sys.argv.index(flag) + 1]) for flag in ("-s", "-n"))
print("-" * 87, {_HEADING!r}, "Conflicting CPU frequency values detected: 1200.0 != 2400.0.", sep="\\n")
print({_ROW!r} % (size, count, 0, size * 8 / 2000, 0.5), "-" * 87, sep="\\n")
"""
_REFUSED = (
    'sys.exit("Couldn\'t connect to 192.0.2.2:18515\\nUnable to open file descriptor for socket connection")'
)


@pytest.fixture
def host(tmp_path):
    host = FakeHost(tmp_path)
    host.rdma(
        "roce0",
        "Ethernet",
        gids=[*ROCE_GIDS, ("2001:db8::1", "RoCE v2"), ("::ffff:10.0.0.1", "RoCE v2")],
        netdev="ens1",
    )
    host.rdma("ib0", "InfiniBand")
    host.rdma("lonely0", "InfiniBand", INITIALIZING)
    host.rdma("iwarp0", "Ethernet", node_type="4: RNIC")
    return host


@pytest.fixture
def on_host(host, monkeypatch):
    for name, value in host.environment.items():
        monkeypatch.setenv(name, value)
    return host


def scenario(**keys):
    return Scenario(flows=(Flow(**keys),))


def planned(host, device="roce0", **keys):
    return plan(scenario(**keys), discover(host.root).rdma_port(device))


_SETTINGS = [
    (
        "roce0",
        {"qps": 4, "count": 100, "mtu": 4096},
        "ib_write_bw -d roce0 -i 1 -c RC -n 100 -q 4 -F -N --report_gbits -s 4096 -m 4096 -x 3 --tclass=106",
    ),
    ("roce0", {"carrier": "rocev1", "transport": "uc"}, "-x 2 "),
    ("roce0", {"src": ip_address("10.0.0.1"), "op": ("read",), "transport": "xrc"}, "-x 5 "),
    ("roce0", {"src": ip_address("2001:db8::9"), "op": ("send",)}, "-x 4 "),
    ("roce0", {"cm": True, "dscp": 48, "ecn": 0, "port": 9000}, "-m 1024 -R -T 192 -p 9000"),
    ("ib0", {"op": ("send",), "transport": "ud", "size": Sizes.fixed(1), "priority": 7}, "-s 1 -m 1024 -S 7"),
    (
        "ib0",
        {"op": ("compare-swap",), "depth": 10**6, "timeout": 67_000_000},
        "--report_gbits -m 1024 -t 15000 -u 14",
    ),
    ("ib0", {"op": ("fetch-add",), "grh": True, "count": 10**8, "qps": 16384}, "-x 0 "),
    ("ib0", {"rate": 10**10}, "--rate_units=p --rate_limit=305176 --burst_size=305"),
    ("ib0", {"rate": 10**10, "size": Sizes.fixed(1)}, "--burst_size=15000"),
    ("iwarp0", {"size": Sizes.fixed(2**31 - 1), "count": 5}, "-s 2147483647 -R -T 106"),
]


@pytest.mark.parametrize(("device", "keys", "words"), _SETTINGS)
def test_keys_become_flags(host, device, keys, words):
    [job] = planned(host, device, **keys)
    assert words in " ".join(job.command)


def test_the_real_parser_takes_our_flags_and_no_wrong_one(host, lab):
    def parses(command):
        """It looks for the device, which does not exist, only after it has accepted every flag."""
        done = lab.a.run(*command, check=False)
        return re.search("Did not detect devices|IB device .* not found", done.stdout + done.stderr)

    commands = [job.command for device, keys, _ in _SETTINGS for job in planned(host, device, **keys)]
    assert [command for command in commands if not parses(command)] == []
    for wrong in (["--report_gbit_s"], ["-n", "4"], ["-c", "UD"], ["-T", "106"]):
        assert not parses([*commands[0], *wrong])


def test_operations_and_sizes_share_the_count(host):
    def shares(**keys):
        return [(job.op, job.size, job.count) for job in planned(host, **keys)]

    in_turn, weighted = Sizes(((64, 64, 0), (512, 512, 0))), Sizes(((64, 64, 9), (512, 512, 1)))
    assert shares(op=("write", "fetch-add"), size=in_turn, count=21) == [
        ("write", 64, 11),
        ("fetch-add", 8, 10),
    ]
    assert shares(size=weighted, count=101) == [("write", 64, 91), ("write", 512, 10)]


def test_results_are_summed_over_the_runs(on_host):
    for program in ("ib_write_bw", "ib_read_bw"):
        on_host.program(program, _REPORTING)
    notices = []
    wanted = scenario(op=("write", "read"), count=1000, qps=2, psn=7)
    result = offload(wanted, "ib0", peer=PEER, pps=4000, notice=notices.append)
    totals = {
        "packets": None,
        "messages": 2000,
        "bytes": 8_192_000,
        "duration_ns": 4_000_000,
        "throughput_bps": 16_384_000_000,
    }
    assert totals.items() <= json.loads("".join(report.as_json(result))).items()
    assert "ib0 carried 2,000 messages (8.19 MB of payload) in 4 ms: 16.4 Gb/s" in "".join(
        report.as_text(result)
    )
    assert on_host.calls() == [run.command for run in result.runs]
    assert on_host.calls()[1].endswith(f"--rate_limit=1000 --burst_size=1 {PEER}")
    assert all(words in "".join(notices) for words in ("as InfiniBand", "no setting for psn;", "2 runs"))


def test_the_time_comes_from_the_finer_of_the_two_rates():
    assert measured(f"{_HEADING}\n{_ROW % (2**30, 10, 0, 97.25, 0.000011)}", 10) == (2**30, 883_283_763)
    assert measured(f"{_HEADING}\n{_ROW % (2, 10, 0, 0.1, 6.4)}", 64) == (2, 10_000)


def test_the_listener_names_no_peer_and_ctrl_c_keeps_the_finished_runs(on_host):
    on_host.program("ib_write_bw", _REPORTING)
    on_host.program("ib_send_bw", "import os\nos.kill(os.getppid(), signal.SIGINT)\ntime.sleep(30)")
    result = offload(scenario(op=("write", "send")), "ib0", listen=True)
    assert (result.interrupted, result.messages, on_host.calls()[0].endswith("-m 1024")) == (True, 5, True)


def test_it_waits_for_a_listener_that_is_late(on_host):
    late = f"if len(open({str(on_host.programs / 'calls')!r}).readlines()) < 2: {_REFUSED}"
    on_host.program("ib_write_bw", late + _REPORTING)
    assert (offload(scenario(), "ib0", peer=PEER).messages, len(on_host.calls())) == (10, 2)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (_REFUSED, "nothing listens on 192.0.2.2; run the same scenario there with --listen"),
        (
            r"sys.exit(' Completion with error at client\n Failed status 12')",
            "failed: Completion with error at client; Failed status 12",
        ),
        (f"print({_HEADING!r})", "without a result"),
    ],
)
def test_failures(on_host, monkeypatch, source, words):
    monkeypatch.setattr(driver, "CONNECT_SECONDS", 0)
    on_host.program("ib_write_bw", source)
    with pytest.raises(IbscopeError, match=words):
        offload(scenario(), "ib0", peer=PEER)


@pytest.mark.parametrize(
    ("wanted", "options", "words"),
    [
        (scenario(), {"peer": None}, "--listen on one, and with --connect"),
        (scenario(), {"peer": "--run_infinitely"}, "not an address"),
        (scenario(), {"device": "roce1"}, "no such RDMA device; did you mean roce0"),
        (scenario(), {"device": "ens1"}, "its RDMA device is roce0"),
        (scenario(), {"device": "lonely0"}, "no subnet manager"),
        (Scenario(flows=(Flow(),), faults=(Fault("drop"),)), {}, "cannot make faults"),
        (scenario(op=("write", "send")), {}, "needs ib_send_bw; install the perftest package"),
        (scenario(op=("cnp",)), {}, "flow 1: perftest has no op cnp"),
        (scenario(carrier="ipoib"), {}, "-i ib0"),
        (scenario(pattern="incast"), {}, "two hosts"),
        (scenario(count=ENDLESS), {}, "give a count"),
        (scenario(count=4), {}, "from 5 to"),
        (scenario(size=Sizes.fixed(0)), {}, "sizes from 1"),
        (scenario(size=Sizes(((1, 9, 0),))), {}, "range"),
        (scenario(transport="uc", cm=True), {}, "leave out cm"),
        (scenario(transport="uc"), {"device": "iwarp0"}, "only the rc"),
        (scenario(op=("fetch-add",)), {"rate": 10**9}, "cannot pace atomics"),
        (scenario(), {"rate": 1000}, "cannot pace 0 messages"),
    ],
)
def test_refusals_come_before_anything_runs(on_host, wanted, options, words):
    on_host.program("ib_write_bw", _REPORTING)
    with pytest.raises(IbscopeError, match=words):
        offload(wanted, **{"device": "roce0", "peer": PEER} | options)
    assert on_host.calls() == []


@pytest.mark.parametrize(
    ("src", "dst", "index"),
    [("10.0.0.2", "10.0.0.1", 5), ("10.0.0.1", "10.0.0.2", 5), ("2001:db8::9", "2001:db8::1", 4)],
)
def test_a_listener_answers_from_the_scenarios_address(on_host, src, dst, index):
    on_host.program("ib_write_bw", 'if "--help" in sys.argv: sys.exit()' + _REPORTING)
    [run] = offload(scenario(src=ip_address(src), dst=ip_address(dst), count=9), "roce0", listen=True).runs
    assert f" -x {index} " in run.command


@pytest.mark.parametrize("is_recent", [True, False])
def test_ipv6_is_set_up_by_a_perftest_that_can(on_host, is_recent):
    usage = "--ipv6-addr" if is_recent else "--ipv6"
    on_host.program("ib_write_bw", f'if "--help" in sys.argv: print("{usage}"); sys.exit()' + _REPORTING)
    wanted = scenario(src=ip_address("2001:db8::1"), dst=ip_address("2001:db8::2"), count=9)
    assert ("--ipv6-addr" in offload(wanted, "roce0", listen=True).runs[0].command) == is_recent
    assert "--ipv6-addr" not in offload(wanted, "roce0", peer=PEER).runs[0].command
    if is_recent:
        assert (
            offload(wanted, "roce0", peer="2001:db8::2").runs[0].command.endswith("--ipv6-addr 2001:db8::2")
        )
    else:
        with pytest.raises(IbscopeError, match=r"install perftest 23\.07"):
            offload(wanted, "roce0", peer="2001:db8::2")
