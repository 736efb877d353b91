"""`ibscope generate` with files, and scenarios as people write them."""

import contextlib
import json
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

import ibscope
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.scenario import drafts
from support import ROOT, command, run
from support.generating import BUILT_IN, codes, frames


def loaded(text):
    return load_scenario(drafts.parse(text if isinstance(text, bytes) else text.encode(), "s.toml"))


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def test_flags_need_no_file(tmp_path):
    done = run(
        "generate", "--op", "write", "--size", "1MiB", "--count", 10, "-w", tmp_path / "x.pcap", "--json"
    )
    capture = ibscope.open(tmp_path / "x.pcap")
    [flow], packets = capture.flows(), list(capture)
    assert (flow.messages.write, flow.payload_bytes) == (10, 10 << 20)
    assert json.loads(done.stdout) == {
        "version": 1,
        "packets": len(packets),
        "bytes": sum(packet.length for packet in packets),
        "duration_ns": packets[-1].time_ns - packets[0].time_ns,
    }


def test_the_manuals_scenarios_give_what_they_expect(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/reference/scenarios.md").read_text(), re.DOTALL)
    assert len(examples) > 1
    for example in examples:
        done = run("generate", "-", "-w", tmp_path / "x.pcap", "--check", stdin=example.encode())
        assert done.returncode == 0, done.stderr


def test_a_printed_scenario_gives_the_same_file(tmp_path):
    changes = ["packet-loss", "--size", "8k", "--set", "link.delay=5us", "--fault", "ce packet=1..3"]
    (tmp_path / "s.toml").write_text(run("generate", *changes, "--show").stdout)
    assert (
        run("generate", tmp_path / "s.toml", "-w", "-").raw == run("generate", *changes, "-w", "-").raw != b""
    )


def test_the_list_and_the_keys():
    assert re.findall(r"^  (\S+)", run("generate", "--list").stdout, re.MULTILINE).count("pfc-storm") == 1
    assert [each["name"] for each in json.loads(run("generate", "--list", "--json").stdout)["scenarios"]] == [
        *BUILT_IN
    ]
    assert re.search(r"mtu +1024 +The path MTU", run("generate", "--keys").stdout)
    keys = json.loads(run("generate", "--keys", "--json").stdout)["keys"]
    assert ("flow", "mtu", "1024") in [(key["table"], key["name"], key["default"]) for key in keys]


def test_check_fails_on_other_findings(tmp_path):
    done = run("generate", "rnr-stall", "--fault", "bad-icrc packet=1", "-w", tmp_path / "x.pcap", "--check")
    assert done.returncode == 1
    assert "also found bad-icrc" in done.stderr


def test_a_fault_that_hits_nothing_is_mentioned(tmp_path):
    assert (
        "fault 1 (drop) hit no packet"
        in run("generate", "--fault", "drop packet=999", "-w", tmp_path / "x").stderr
    )


@pytest.mark.parametrize(
    ("options", "packets"),
    [(["--limit", 5000], 5000), (["--pps", 1000, "--duration", 2], 2000), (["--count", 4, "--side", "b"], 4)],
)
def test_limits_paces_and_sides(tmp_path, options, packets):
    done = run("generate", "--size", 8, *options, "-w", tmp_path / "x.pcap", "--json")
    assert json.loads(done.stdout)["packets"] == len(list(ibscope.open(tmp_path / "x.pcap"))) == packets


@pytest.mark.parametrize("name", ["x.pcap", "x.pcapng", "x.pcap.gz"])
def test_a_damaged_file_keeps_its_packets(tmp_path, name):
    count = ibscope.generate("capture-damaged", tmp_path / name)
    assert ibscope.open(tmp_path / name).diagnose().packets == count == 8
    assert codes(ibscope.open(tmp_path / name)) == {"capture-damaged"}


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [
        (["--op", "fetch-add", "--size", 64], "--size: size has no effect on op fetch-add"),
        (["--op", "cnp", "--set", "rate=1G"], "rate has no effect on op cnp; set interval"),
        (["write", "--duration", 30], "add --forever"),
        (["--set", "cm=true", "--count", "1e11", "--size", 8, "--limit", 5], "wrote 5 packets"),
    ],
)
def test_notices(tmp_path, arguments, notice):
    assert notice in run("generate", *arguments, "-w", tmp_path / "x.pcap").stderr


def test_no_built_in_scenario_has_an_idle_key():
    assert not [remark for each in BUILT_IN.values() for remark in each.remarks]


def is_writing(process, folder):
    """On Linux, the file has no name until it is whole."""
    with contextlib.suppress(OSError):
        unnamed = [
            each for each in Path(f"/proc/{process.pid}").glob("fd/*") if each.readlink().parent == folder
        ]
        return any(each.stat().st_size for each in (*unnamed, *folder.iterdir()))
    return False


def test_ctrl_c_says_that_there_is_no_file(tmp_path):
    words = command("generate", "--carrier", "iwarp", "--count", "1e6", "-w", tmp_path / "x.pcap")
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not is_writing(process, tmp_path):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "was not written" in process.communicate(timeout=30)[1]
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])


@pytest.mark.parametrize(
    ("text", "sizes"), [("64,128", [64, 128]), ("128,256,512", [128, 256, 512]), ("4,096", [4096])]
)
def test_commas_part_lists_and_thousands(text, sizes):
    [flow] = loaded(f'[[flow]]\nsize = "{text}"').flows
    assert [low for low, _, _ in flow.size.choices] == sizes


def test_a_rings_dst_does_not_make_its_example_hosts_a_target():
    assert not loaded('[[flow]]\npattern = "ring"\ndst = "10.0.0.1"').has_target
    assert loaded('[[flow]]\npattern = "ring"\nsrc = "10.0.0.1"').has_target


PLAIN = '[[flow]]\nop = "write"\nsize = 65536\ncount = 2\n'


@pytest.mark.parametrize(
    "text",
    [
        *(
            PLAIN.replace("65536", size)
            for size in ('"64k"', '"64 KB"', '"64KiB"', "64k", "64 KB", '"65,536"')
        ),
        *(PLAIN.replace('"write"', op) for op in ('"WRITE"', "WRITE", '"RDMA_WRITE"', "\u201cwrite\u201d")),
        PLAIN.replace("[[flow]]", "[flow]").replace("size", "Size"),
        *(PLAIN.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        (PLAIN + "# d\xe9bit\n").encode("cp1252"),
    ],
)
def test_usual_spellings_just_work(text):
    assert frames(loaded(text)) == frames(loaded(PLAIN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[flow]]\nsise = 4", "line 2: sise: there is no such key; did you mean size?"),
        ('[[flow]]\n\nop = "wirte"', "line 3: op: 'wirte' is unknown; did you mean write?"),
        ("[[flow]]\n[[flow]]\nmtu = 1500", "line 3: mtu: 1500 is not a path MTU; use 256"),
        ('[[flow]]\ntransport = "ud"\nop = "read"', "line 3: op: ud has no read; choose from send"),
        ('[[flow]]\ntransport = "ud"\nsize = "2k"', "line 3: size: a datagram holds at most 1,024 bytes"),
        ('[[flow]]\nsrc = "192.0.2.300"', "line 2: src: '192.0.2.300' is not an address"),
        ('[[flow]]\nsrc = "192.0.2.3"\ndst = "::1"', "line 3: dst: ::1 and 192.0.2.3 are different kinds"),
        ("[[flow]]\ninterval = 5", 'line 2: interval: 5 has no unit; write it like "10us"'),
        ("[[flow]]\ncount = -1", "line 2: count: -1 is out of range"),
        ("[[flow]]\nseed = 1", "line 2: seed: belongs under the top"),
        ("[[flows]]", "line 1: flows: there is no such key; did you mean flow?"),
        (
            "[[flow]]\ncount = 1\ncount = 2",
            "line 3: 'count = 2': cannot overwrite a value; give each key once",
        ),
        ('[[flow]]\n[[fault]]\nkind = "dorp"', "line 3: kind: 'dorp' is unknown; did you mean drop?"),
        (
            '[[flow]]\n[[fault]]\nkind = "rnr"',
            "line 3: kind: rnr needs a flow with an op that takes a receive",
        ),
        (
            '[[flow]]\n[[fault]]\nkind = "drop"\nprobability = 5',
            "line 4: probability: 5 is not a probability",
        ),
        ('[[flow]]\n[[fault]]\nkind = "override"\nfield = "bth.pns"\nvalue = 1', "line 4: field: .*bth.psn"),
        ('[[flow]]\n[expect]\nfindings = ["packetlos"]', "line 3: findings: .*did you mean packet-loss?"),
        (
            '[[flow]]\n[[fault]]\nkind = "override"\nfield = "bth.psn"\nvalue = 0x1000000',
            "line 5: value: 16,777,216 does not fit bth.psn; use 0 to 16,777,215$",
        ),
        (
            '[[flow]]\n[[fault]]\nkind = "override"\nfield = "ip.hdr_len"\nvalue = 21',
            "line 5: value: 21 does not fit ip.hdr_len; use 0 to 60 in steps of 4",
        ),
        ("version = 2\n[[flow]]", "line 1: version: this ibscope reads version 1; upgrade it"),
        ('[[flow]]\npattern = "all-to-all"\nhosts = 1000\nqps = 99', "line 4: qps: a scenario has at most"),
        ("", "there is no flow"),
        ('[[flow]]\nsize = "100,200"', "line 2: size: .*one number or several; write '100200' or '100, 200'"),
        ('[[flow]]\ntransport = "ud"\ncredits = true', "line 3: credits: come in ACKs"),
        ('[[flow]]\ncarrier = "ipoib"\ntransport = "uc"', "line 3: transport: ipoib has only"),
        ('[[flow]]\ndst = "239.1.1.1"', "line 2: dst: 239.1.1.1 is a multicast group"),
        ("[[flow]]\npriority = 8", "line 2: priority: Ethernet has only 0 to 7"),
    ],
)
def test_a_mistake_names_the_line_the_key_and_the_fix(text, message):
    with pytest.raises(ibscope.ScenarioError, match=f"^s.toml[,:] {message}"):
        loaded(text)


def test_an_override_may_fill_a_wider_header(tmp_path):
    fault = {"kind": "override", "field": "bth.psn", "value": 0x1000005, "packet": 1}
    ibscope.generate({"flow": {"protocol": "opa-9b"}, "fault": fault}, path := tmp_path / "made.pcapng")
    assert 0x1000005 in ibscope.open(path).columns(["bth.psn"])["bth.psn"]


@pytest.mark.parametrize(
    ("flow", "highest"),
    [
        ('protocol = "nvme"', 0x7FFF),
        ('protocol = "iser"', 0xFFFFF),
        ('protocol = "srp"', 0xFFFFF),
        ('protocol = "nfs3"', 0xFFFFFFFF),
        ('protocol = "sa"', 0xFFFF),
        ('protocol = "subnet"', 0x7FFF),
        ('carrier = "ipoib"\njoin = true', 0xFFFF),
    ],
)
def test_an_error_status_must_fit_its_protocol(flow, highest):
    text = f'[[flow]]\n{flow}\n[[fault]]\nkind = "error-status"\nvalue = '
    assert loaded(f"{text}{highest}").faults[0].value == str(highest)
    with pytest.raises(ibscope.ScenarioError, match=f"value: .*to ({highest:#x}|{highest:,})$"):
        loaded(f"{text}{highest + 1}")


@pytest.mark.parametrize("payload", [b"ab", None])
def test_a_python_object_is_not_taken_for_its_name(payload, tmp_path):
    with pytest.raises(ibscope.ScenarioError, match=r"payload: None is not text|holds only text"):
        ibscope.generate({"flow": {"payload": payload}}, tmp_path / "made.pcap")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["packet-los", "-w", "OUT"], "did you mean packet-loss?"),
        ([ROOT / "pcaps/rocev2.pcap", "-w", "OUT"], "use ibscope replay"),
        (["--size", "big", "-w", "OUT"], "--size: 'big' is not a size"),
        (["--set", "cm", "-w", "OUT"], "KEY=VALUE"),
        (["--count", "endless", "-w", "OUT"], "never ends"),
        (["--fault", "drop 10", "-w", "OUT"], "'drop packet=10'"),
        (["--fault", "drop=1%", "-w", "OUT"], "'drop probability=1%'"),
        (["--set", "fault.packet=3", "-w", "OUT"], "no fault to change"),
        (["--forever", "-w", "OUT"], "a file must end"),
        (["write"], "say where the traffic goes"),
        (["write", "-w", "OUT", "--show"], "give either"),
        (["--op", "cnp", "--side", "b", "--limit", 1, "-w", "OUT"], "leaves none of its frames"),
        (["write", "-w", "-", "--json"], "standard output"),
        (["write", "--device", "mlx5_77", "--listen"], "mlx5_77"),
    ],
)
def test_bad_usage_is_one_line_and_no_file(tmp_path, arguments, message):
    assert message in refusal(
        run("generate", *[tmp_path / "x" if each == "OUT" else each for each in arguments])
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk():
    assert "No space left" in refusal(run("generate", "write", "-w", "/dev/full"))


def test_the_output_never_overwrites_the_scenario(tmp_path):
    (tmp_path / "s.toml").write_text(PLAIN)
    (tmp_path / "link.pcap").symlink_to("s.toml")
    assert "overwrite" in refusal(run("generate", tmp_path / "s.toml", "-w", tmp_path / "link.pcap"))
    with pytest.raises(ibscope.IbscopeError, match="overwrite"):
        ibscope.generate(tmp_path / "s.toml", tmp_path / "s.toml")
    assert (tmp_path / "s.toml").read_text() == PLAIN
