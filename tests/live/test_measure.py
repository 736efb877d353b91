"""`measure` through a device in a namespace: a bridge with nftables, `impair`, or a small switch."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ibscope
from support import command

_FORWARDER = Path(__file__).parents[1] / "support" / "forwarder.py"
_PORTS = ("-i", "lab1", "-i", "lab2")
_COUNTS = ("sent", "received", "lost", "duplicated", "reordered", "corrupted", "ce", "remarked")
# Runs a command in a scheduling group of its own with a high weight, as if the host were otherwise idle.
_FAVOURED = (
    "setsid",
    "sh",
    "-c",
    'echo -15 2> /dev/null > /proc/self/autogroup; exec nice -n -15 "$@"',
    "sh",
)
_QUICK = ("--settle", "300ms")


@pytest.fixture
def device(lab):
    """The device's host. The tester's host, lab.a, has both of the ports that lead to it."""
    middle = lab.split()
    lab.b.run("ip", "link", "set", "lab2", "netns", lab.a.name)
    lab.a.run("sh", "-c", "ip address flush lab1 && ip link set lab2 up")
    return middle


def bridged(device, *rules):
    ports = "; ".join(f"ip link set {port} master br0" for port in ("to-a", "to-b"))
    device.run("sh", "-ec", f"ip link add br0 up type bridge; {ports}")
    chain = "add table bridge t; add chain bridge t c { type filter hook forward priority 0; }"
    device.run("nft", "; ".join([chain, *(f"add rule bridge t c udp dport 4791 {rule}" for rule in rules)]))


def started(host, *words, says):
    process = host.start(*words)
    assert says in process.stderr.readline()
    return process


def scenario(folder, *flows, more=""):
    path = folder / "flows.toml"
    path.write_text("".join("[[flow]]\n" + flow.replace("; ", "\n") + "\n" for flow in flows) + more)
    return path


def each_transport(folder, count):
    flows = (
        f"transport={name}; dscp={10 + at}; size=512; count={count}"
        for at, name in enumerate(("rc", "uc", "ud"))
    )
    return scenario(folder, *flows, "dscp=26; size=2500; count=100; qps=2")


def measured(lab, *arguments, status=0, ports=_PORTS):
    done = lab.a.run(*_FAVOURED, *command("measure", *ports, "--json", *arguments), check=False)
    assert done.returncode == status, done.stderr + done.stdout
    return json.loads(done.stdout)


def counts(result):
    return [{key: flow[key] for key in _COUNTS if flow[key]} for flow in result["trials"][0]["flows"]]


def test_counts_through_nftables_are_exact(lab, device, tmp_path):
    rules = (
        rule
        for at in range(3)
        for rule in (
            f"ip dscp {10 + at} numgen inc mod 1000 < {40 + at} drop",
            f"ip dscp {10 + at} numgen inc mod 1000 < {20 + at} ip ecn set ce",
            f"ip dscp {10 + at} numgen inc mod 1000 < {5 + at} ip dscp set 0",
        )
    )
    bridged(device, *rules)
    result = measured(lab, each_transport(tmp_path, 1000), "--pps", "20k", *_QUICK)
    harmed = [
        {"sent": 1000, "received": 960 - at, "lost": 40 + at, "ce": 20 + at, "remarked": 5 + at}
        for at in range(3)
    ]
    assert counts(result) == [*harmed, {"sent": 600, "received": 600}]


def test_counts_through_impair_are_exact(lab, device, tmp_path):
    faults = {
        "drop": "10,20,30",
        "duplicate": "40,50",
        "reorder": "60,70,80,90 by=50",  # `impair` waits `by` ms at most, and the sender can be held up
        "corrupt": "100",
        "bad-icrc": "110",
    }
    options = (
        word for kind, packets in faults.items() for word in ("--fault", f"{kind} packet={packets} qp=1..3")
    )
    ports = ("-i", "to-a", "-i", "to-b", "--duration", 100)
    started(device, *command("impair", *ports, *options), says="forwarding")
    flows = (f"transport={name}; size=512; count=200" for name in ("rc", "uc", "ud"))
    result = measured(lab, scenario(tmp_path, *flows), "--pps", "30k")
    harmed = {"sent": 200, "received": 197, "lost": 3, "duplicated": 2, "reordered": 4, "corrupted": 2}
    assert counts(result) == [harmed] * 3


def test_latency_is_the_delay_that_sniffers_see_across_the_device(lab, device, tmp_path):
    """On a busy host `impair` adds more than it is told to, so the kernel's time stamps give the truth."""
    options = ("-i", "to-a", "-i", "to-b", "--duration", 100, "--fault", "delay delay=5ms every=1")
    started(device, *_FAVOURED, *command("impair", *options), says="forwarding")
    sniffers = [device.sniffer(tmp_path / port, 128, port) for port in ("to-a", "to-b")]
    flows = (f"transport={name}; size=512; count=100" for name in ("rc", "uc", "ud"))
    results = measured(lab, scenario(tmp_path, *flows), "--pps", 700)["trials"][0]["flows"]
    assert [each.stop() for each in sniffers] == [0, 0]
    for transport, flow in zip((0, 1, 3), results, strict=True):
        entered, left = (
            {
                each["psn"]: each.time_ns
                for each in ibscope.open(tmp_path / port).packets("bth")
                if each["bth.opcode"] >> 5 == transport
            }
            for port in ("to-a", "to-b")
        )
        delays = sorted(left[psn] - entered[psn] for psn in entered)
        assert len(delays) == 100
        assert 5e6 <= delays[0] <= flow["latency_ns"]["min"]
        assert flow["latency_ns"]["p50"] == pytest.approx(delays[49], rel=0.1)


def test_frames_are_valid_and_of_the_size_asked(lab, device, tmp_path):
    bridged(device)
    flows = (
        "dscp=26",
        "src=2001:db8::1; dst=2001:db8::2; vlan=7; priority=5",
        "carrier=rocev1; transport=ud",
    )
    path, capture = (
        scenario(tmp_path, *(f"{flow}; count=300; psn=0xffff80" for flow in flows)),
        tmp_path / "x.pcap",
    )
    sniffer = device.sniffer(capture, 2000, "to-a")
    result = measured(lab, path, "--frame-size", "128,1518", "--rate", "1%", "--set", "link.speed=1G")
    sniffer.stop()
    for trial, size in zip(result["trials"], (128, 1518), strict=True):
        assert [flow["received"] - flow["corrupted"] for flow in trial["flows"]] == [300] * 3
        assert trial["frame_size"] == size
        assert trial["offered_bps"] == pytest.approx(1e7 * (size - 4) / (size + 20), rel=1e-4)
    lengths = lab.a.run("tshark", "-r", capture, "-Y", "infiniband.bth", "-T", "fields", "-e", "frame.len")
    assert lengths.stdout.split() == ["124"] * 900 + ["1514"] * 900
    with ibscope.open(capture) as opened:
        assert not {each.code for each in opened.diagnose().findings} & {"bad-icrc", "protocol-violation"}


def test_the_search_finds_a_policers_rate(lab, device):
    """The burst of 200 packets covers a sender that a busy machine holds up for 40 ms."""
    bridged(device, "limit rate over 5000/second burst 200 packets drop")
    result = measured(
        lab, "--search", "--frame-size", 512, "--rate", "40M", "--duration", "1600ms", "--settle", "100ms"
    )
    [found] = result["searches"]
    print(found, len(result["trials"]))
    assert found["lossless_pps"] == pytest.approx(5000, rel=0.05)
    assert found["limited_by"] == "loss"


@pytest.mark.parametrize(
    ("flaw", "verdicts"),
    [
        ("", {}),
        ("pauses-upstream", {}),
        ("ignores-pause", {"pause": "fail", "ecn": "inconclusive"}),
        ("drops-when-paused", {"pause": "fail"}),
        ("pauses-all", {"isolation": "fail"}),
        ("never-marks", {"ecn": "fail"}),
        ("always-marks", {"ecn": "fail"}),
        ("clears-dscp", {"dscp": "fail"}),
    ],
)
def test_each_switch_test_fails_on_its_own_flaw(lab, device, flaw, verdicts):
    started(device, *_FAVOURED, sys.executable, _FORWARDER, "to-a", "to-b", 2e8, flaw, says="forwarding")
    options = ("--test", "all", "--pps", 1500, "--set", "link.speed=200M", "--settle", "500ms")
    result = measured(lab, *options, status=int(bool(verdicts)))
    found = {check["name"]: check["verdict"] for check in result["checks"]}
    assert found == dict.fromkeys(("pause", "isolation", "ecn", "dscp"), "pass") | verdicts, result["checks"]
    paused = [flow["paused_ns"] > 0 for flow in result["trials"][1]["flows"]]
    assert paused == [flaw == "pauses-upstream", False, False]


def test_one_frame_pauses_several_priorities_of_the_sender(lab, tmp_path):
    lab.b.run("ip", "link", "set", "lab2", "netns", lab.a.name)
    lab.a.run("ip", "link", "set", "lab2", "up")
    flows = [f"size=64; count=100; {more}" for more in ("dscp=26", "dscp=34", "dscp=10", "obey_pause=false")]
    path = scenario(
        tmp_path, *flows, 'op=pfc; priority="3,4"; count=1; start=20ms', more="[link]\nspeed=100M"
    )
    *data, pauses = measured(lab, path, "--pps", 4000)["trials"][0]["flows"]
    assert [flow["paused_ns"] > 2e8 for flow in data] == [True, True, False, False]
    assert ([flow["received"] for flow in data], pauses["sent"]) == ([100] * 4, 1)


def test_limits_give_a_status_junit_and_a_page(lab, device, tmp_path):
    bridged(device, "ip dscp 10 numgen inc mod 100 < 2 drop")
    limits = "[limits]\nloss = 1%\nlatency_max = 10s"
    path = scenario(tmp_path, "dscp=10; size=64; count=100", "size=64; count=100", more=limits)
    xml, html = tmp_path / "r.xml", tmp_path / "r.html"
    done = lab.a.ibscope("measure", path, *_PORTS, "--pps", 2000, "--junit", xml, "--html", html, *_QUICK)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "3 passed, 1 failed, 0 inconclusive")
    [failed] = ElementTree.parse(xml).findall(".//testcase[failure]")
    assert failed.get("name") == "loss of flow 1 at 142 bytes"
    assert html.read_text().count("<svg") == 2
    assert measured(lab, path, "--pps", 2000, "--set", "limits.loss=2%", *_QUICK)["verdict"] == "pass"


def test_a_shortfall_is_the_testers_and_proves_no_limit(lab, device):
    bridged(device)
    options = ("--rate", "400G", "--frame-size", 128, "--set", "count=20000", "--set", "limits.loss=0")
    [trial] = measured(lab, *options, status=2)["trials"]
    assert (trial["rate_held"], trial["flows"][0]["lost"]) == (False, 0)


def test_a_second_host_listens(lab, tmp_path):
    bridged(lab.split(), "ip dscp 11 numgen inc mod 300 < 7 drop")
    for host in (lab.a, lab.b):
        host.run("ip", "address", "flush", host.port)
    path = each_transport(tmp_path, 300)
    listener = started(lab.b, *command("measure", path, "-i", "lab2", "--listen", "--json"), says="listening")
    result = measured(lab, path, "--pps", "20k", *_QUICK, ports=("-i", "lab1"))
    whole = {"sent": 300, "received": 300}
    expected = [whole, {"sent": 300, "received": 293, "lost": 7}, whole, {"sent": 600, "received": 600}]
    assert counts(result) == counts(json.loads(listener.communicate(timeout=30)[0])) == expected


def test_python_gives_a_typed_result(lab, device):
    bridged(device, "numgen inc mod 50 < 3 drop")
    program = (
        "from ibscope import lab\n"
        "flows = {'flow': [{'size': 64, 'count': 50}], 'limits': {'loss': 0}}\n"
        "result = lab.measure(flows, ['lab1', 'lab2'], pps=1000, frame_sizes=[64], settle=0.3).wait()\n"
        "print(result.verdict, result.trials[0].frame_size, result.trials[0].flows[0].lost)"
    )
    assert lab.a.run(sys.executable, "-c", program).stdout == "fail 64 3\n"


_UI_USER = """
import asyncio, sys
from support.piloting import browsing

async def main():
    async with browsing() as terminal:
        await terminal.press("U", "r")
        await terminal.enter("lab1")
        await terminal.enter("lab2")
        await terminal.press("s")
        await terminal.enter(sys.argv[1])
        await terminal.shows("Measure from lab1 to lab2?")
        await terminal.press("y")
        await terminal.shows("rc write, priority 3 50 47 3")
        await terminal.press("s")
        await terminal.enter(sys.argv[2])
        await terminal.shows("Saved")

asyncio.run(main())
"""


def test_the_ui_shows_each_flow_and_saves_the_results(lab, device, tmp_path, monkeypatch):
    bridged(device, "numgen inc mod 50 < 3 drop")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    saved = tmp_path / "out.json"
    done = lab.a.run(
        sys.executable, "-c", _UI_USER, scenario(tmp_path, "size=64; count=50"), saved, check=False
    )
    assert done.returncode == 0, done.stderr
    assert counts(json.loads(saved.read_text())) == [{"sent": 50, "received": 47, "lost": 3}]
