import csv
import json
import os
import subprocess
from pathlib import Path

import pytest

import ibscope
from ibscope import engine
from support import SAMPLES, command, run, sample, tshark
from support.craft import enhanced, ether, interface, option, pcap, quick, saved, section

_ROCE = sample("rocev2")
_HOSTILE = "=cmd|\x1b[2J[bold]\u202e"


def test_summary_lines():
    lines = run("read", _ROCE, "-c", "6", "-Y", "frame.number >= 5").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "5 0.000020000 192.0.2.2 → 192.0.2.1 RoCEv2 62 RC Acknowledge QP=0x000011 PSN=100 [ACK] MSN=1",
        (
            "6 0.000025000 192.0.2.1 → 192.0.2.2 RoCEv2 1098 RC WRITE First QP=0x000012 PSN=101 "
            "VA=0x7f0000000000 R_Key=0x1234 DMALen=2560 Len=1024"
        ),
    ]


def test_the_tree_names_each_header_and_judges_the_checksums():
    output = run("read", sample("infiniband"), "-V", "-Y", "frame.number == 6").stdout
    for expected in ("Local Route Header\n", "    Opcode: RC WRITE First (6)\n", "    DMA length: 2560\n"):
        assert expected in output
    assert output.count("[good]") == 2


def test_the_hex_dump_is_tsharks():
    ours = run("read", _ROCE, "-x").stdout
    assert [line for line in ours.splitlines() if line[:1] == "0"] == tshark(_ROCE, "-x").replace(
        "\n\n", "\n"
    ).splitlines()


def test_json_numbers_are_numbers_and_times_are_nanoseconds():
    arguments = (
        "read",
        _ROCE,
        "-Y",
        "frame.number == 4",
        "-e",
        "qp",
        "-e",
        "frame.time_epoch",
        "-e",
        "aeth.msn",
    )
    expected = {"qp": 18, "frame.time_epoch_ns": 1_700_000_000_000_015_000, "aeth.msn": None}
    assert json.loads(run(*arguments, "-T", "json").stdout) == [expected]
    assert json.loads(run(*arguments, "-T", "jsonl").stdout) == expected
    whole = json.loads(run("read", _ROCE, "-T", "json").stdout)[3]
    assert (whole["frame"], whole["fields"]["bth.psn"], whole["fields"]["data.data"]) == (
        4,
        100,
        b"hello, fabric".hex(),
    )


def test_text_from_the_wire_stays_text(tmp_path):
    name = _HOSTILE.encode()
    lldp = bytes(ether())[:12] + b"\x88\xcc" + (5 << 9 | len(name)).to_bytes(2) + name
    path = saved(tmp_path, section() + interface() + enhanced(lldp, options=option(1, name)))
    for arguments in ([], ["-V", "-x"], ["-e", "frame.comment"], ["-T", "json"]):
        output = run("read", path, *arguments).stdout
        assert "=cmd|" in output
        assert not {"\x1b", "\u202e"} & set(output)
    [_, [cell]] = csv.reader(run("read", path, "-T", "csv", "-e", "frame.comment").stdout.splitlines())
    assert cell.startswith("'=cmd|")


def test_writing_keeps_only_the_matches(tmp_path):
    done = run("read", _ROCE, "-Y", "cm", "-w", tmp_path / "cm.pcapng")
    assert (done.returncode, done.stdout) == (0, "")
    assert len(tshark(tmp_path / "cm.pcapng").splitlines()) == 5
    assert run("read", "-", stdin=run("read", _ROCE, "-w", "-").raw).stdout == run("read", _ROCE).stdout


def test_a_closed_pipe_ends_quietly(tmp_path):
    path = saved(tmp_path, pcap([quick(1, 2, "RC SEND Only", 5, 0)] * 20_000))
    with subprocess.Popen(command("read", path), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_packets_from_a_quiet_pipe_show_before_it_closes():
    with subprocess.Popen(command("read", "-"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(pcap([quick(1, 2, "RC SEND Only", 5, 77)]))
        process.stdin.flush()
        assert b"PSN=77" in process.stdout.readline()


def test_the_field_reference_finds_either_name_and_lists_values():
    output = run("fields", "infiniband.bth.opcode").stdout
    assert "bth.opcode" in output
    assert "XRC SEND First" in output
    assert len(json.loads(run("fields", "--json").stdout)["fields"]) > 400


@pytest.mark.parametrize("arguments", [("read",), ("flows",), ("read", "-V", "-Y", "qp > 1")])
def test_the_commands_do_not_import_scapy(arguments):
    imports = run(*arguments, _ROCE, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("numpy" in imports, "scapy" in imports, "textual" in imports) == (True, False, False)


def test_both_engines_print_the_same(tmp_path):
    packets = [packet for path in SAMPLES for packet in ibscope.open(path)]
    ibscope.write(tmp_path / "all.pcapng", packets)
    interpreted = os.environ | {engine.VARIABLE: "python"}
    assert "python engine" in run("--version", env=interpreted).stdout
    for arguments in (("read", "-V"), ("flows",)):
        outputs = [
            run(*arguments, tmp_path / "all.pcapng", env=env).stdout for env in (os.environ, interpreted)
        ]
        assert outputs[0] == outputs[1] != ""


def test_no_compiled_module_is_older_than_its_source():
    if not (Path(ibscope.__file__).parent.parent / "setup.py").exists():
        pytest.skip("ibscope is not run from its checkout")
    modules = Path(ibscope.__file__).parent.rglob("*.so")
    sources = {module: module.with_name(module.name.partition(".")[0] + ".py") for module in modules}
    stale = [
        source.name for module, source in sources.items() if module.stat().st_mtime < source.stat().st_mtime
    ]
    assert stale == [], "run: pip install -e ."
