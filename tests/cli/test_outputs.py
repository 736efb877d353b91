"""No output destroys another kind of file or shows more than its input, and no option is ignored."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import ibscope
from ibscope.analysis.comparison.profile import profile_of
from ibscope.analysis.passes import Passes
from ibscope.cli.main import _Commands
from ibscope.errors import IbscopeError
from ibscope.traffic.replay.playback import Options, Replay
from support import ROOT, command, made, run, sample
from support.craft import conversation, pcap, write_fpdu
from support.fake_host import FakeHost
from support.piloting import browsing, synchronous

_GROUP = _Commands()
COMMANDS = {name: _GROUP.get_command(None, name) for name in _GROUP.list_commands(None)}
OPTIONS = [(name, each) for name, command in COMMANDS.items() for each in command.params]
NOTES = b"My only copy of these notes, which must survive.\nA second line.\n"
# For each option that names an output file: the command up to that name, and a fitting name.
WRITERS = {
    ("capture", "--write"): ("capture -i mlx5_0 -c 3 -w", "out.pcap"),
    ("diagnose", "--html"): ("diagnose in.pcap --html", "out.html"),
    ("diagnose", "--extract"): ("diagnose in.pcap --extract", "out.pcapng"),
    ("export", "--write"): ("export in.pcap -w", "out.csv"),
    ("fleet", "--html"): ("fleet in.pcap --workers 1 --cache cache --html", "out.html"),
    ("generate", "--write"): ("generate in.toml -w", "out.pcap"),
    ("generate", "--otg"): ("generate in.toml --otg", "out.json"),
    ("measure", "--html"): ("measure -i absent0 -i absent1 --search --html", "out.html"),
    ("measure", "--junit"): ("measure -i absent0 -i absent1 --search --junit", "out.xml"),
    ("read", "--write"): ("read in.pcap -w", "out.pcapng.gz"),
    ("rewrite", "--write"): ("rewrite in.pcap --vlan 5 -w", "out.pcap"),
    ("test", "--junit"): ("test -i absent0 --target 192.0.2.2 --junit", "out.xml"),
}
FOLDERS = {("fleet", "--cache"), ("test", "--captures"), ("watch", "--keep")}
INPUTS = {"--read-file", "--log", "--load", "--hosts"}


@pytest.fixture(autouse=True)
def host(home, monkeypatch):
    """Private inputs in the working folder, and an adapter whose ibdump is a stand-in."""
    shutil.copy(made("packet-loss"), "in.pcap")
    Path("in.toml").write_text('version = 1\n[[flow]]\nop = "write"\ncount = 2\n')
    for name in ("in.pcap", "in.toml"):
        os.chmod(name, 0o600)
    host = FakeHost(home)
    host.rdma("mlx5_0", "Ethernet")
    packets = f"open({str(sample('rocev2'))!r}, 'rb').read()"
    host.program("ibdump", f"sys.stdout.buffer.write({packets})\nsys.stdout.flush()\ntime.sleep(60)")
    for name, value in host.environment.items():
        monkeypatch.setenv(name, value)
    earlier = os.umask(0o022)
    yield host
    os.umask(earlier)


def refusal(line):
    """In this process, which is quicker, since a refusal comes before any work."""
    with pytest.raises(IbscopeError) as caught:
        _GROUP.main(line.split(), "ibscope", standalone_mode=False)
    return str(caught.value)


def succeed(line):
    done = run(*line.split())
    assert done.returncode == 0, done.stderr
    return done


def mode(path):
    return os.stat(path).st_mode & 0o777


def test_every_option_that_names_an_output_is_tried_here_and_can_be_forced():
    named = {
        (name, each.opts[-1])
        for name, each in OPTIONS
        if isinstance(each, click.Option)
        and (
            each.metavar in ("OUT", "FILE", "FOLDER", "PATH", "DIR")
            or isinstance(each.type, click.Path | click.File)
        )
        and each.opts[-1] not in INPUTS
    }
    assert named == {*WRITERS, *FOLDERS}
    assert {name for name, each in OPTIONS if "--force" in each.opts} == {name for name, _ in WRITERS}


@pytest.mark.parametrize(("line", "name"), WRITERS.values(), ids=[" ".join(each) for each in WRITERS])
def test_only_force_replaces_another_kind(line, name):
    Path(name).write_bytes(NOTES)
    assert "--force replaces it" in refusal(f"{line} {name}")
    assert re.search("promises another format|the name must end in", refusal(f"{line} x.yaml --force"))
    assert (Path(name).read_bytes(), os.path.exists("x.yaml")) == (NOTES, False)
    if "absent0" in line:  # it gets as far as the port
        assert "absent0" in refusal(f"{line} {name} --force")
        return
    succeed(f"{line} {name} --force")
    assert Path(name).read_bytes() != NOTES
    succeed(f"{line} {name}")  # now it is of its own kind
    assert mode(name) == (0o644 if line.startswith("capture") else 0o600)
    assert {mode(each) for each in Path().glob("cache/*")} == ({0o600} if "--cache" in line else set())


@pytest.mark.parametrize(("line", "name"), WRITERS.values(), ids=[" ".join(each) for each in WRITERS])
def test_no_spelling_of_a_name_gets_round_the_checks(line, name):
    Path(name).write_bytes(NOTES)
    for spelling in (f"{name}/", f"{name}/.", f"absent/../{name}", f"{name}/../{name}"):
        assert re.search("cannot write|the name must end in", refusal(f"{line} {spelling}"))
    assert Path(name).read_bytes() == NOTES


def test_only_force_replaces_a_write_protected_file():
    shutil.copy("in.pcap", "out.pcap")
    os.chmod("out.pcap", 0o400)
    assert "write-protected; --force replaces it" in refusal("read in.pcap -c 1 -w out.pcap")
    assert Path("out.pcap").read_bytes() == Path("in.pcap").read_bytes()
    succeed("read in.pcap -c 1 -w out.pcap --force")
    assert len(list(ibscope.open("out.pcap"))) == 1


def test_standard_output_is_not_appended_to_the_input():
    with open("in.pcap", "ab") as same:
        done = subprocess.run(command("read", "in.pcap", "-w", "-"), stdout=same, stderr=subprocess.PIPE)
    assert b"overwrite the input" in done.stderr
    assert Path("in.pcap").read_bytes() == made("packet-loss").read_bytes()


@pytest.mark.parametrize("each", [each for each in WRITERS.values() if "in.pcap" in each[0]], ids=str)
def test_a_private_file_on_standard_input_gives_a_private_output(each):
    line, name = each
    with open("in.pcap", "rb") as private:
        words = line.replace("in.pcap", "/dev/stdin" if line.startswith("fleet") else "-").split()
        subprocess.run(command(*words, name), stdin=private, capture_output=True, check=True)
    assert mode(name) == 0o600


@pytest.mark.parametrize("line", ["diagnose --html in.pcap b.pcap", "fleet --html in.pcap b.pcap"])
def test_a_page_never_takes_the_place_of_a_capture(line):
    shutil.copy("in.pcap", "b.pcap")
    assert "promises another format" in refusal(f"{line} --force")
    assert Path("in.pcap").read_bytes() == made("packet-loss").read_bytes()


def test_a_folder_of_cases_holds_one_run():
    from ibscope.traffic.conformance import catalog

    first, second = (each.name for each in catalog.cases((), ())[:2])
    Path(f"{first}.pcapng").write_bytes(NOTES)
    line = "test -i absent0 --target 192.0.2.2 --captures . --case"
    assert "--force replaces it" in refusal(f"{line} {first}")
    assert "left by a run with other cases" in refusal(f"{line} {second}")


@pytest.mark.parametrize(
    "writer",
    [
        lambda name, **options: ibscope.write(name, ibscope.open("in.pcap"), **options),
        lambda name, **options: ibscope.generate("in.toml", name, **options),
    ],
    ids=["write", "generate"],
)
def test_the_python_writers(writer):
    Path("out.pcap").write_bytes(NOTES)
    with pytest.raises(IbscopeError, match="force=True"):
        writer("out.pcap")
    with pytest.raises(IbscopeError, match="another format"):
        writer("out.json", force=True)
    assert Path("out.pcap").read_bytes() == NOTES
    assert writer("out.pcap", force=True) == writer("out.pcap") == len(list(ibscope.open("out.pcap")))
    assert mode("out.pcap") == 0o600


@synchronous
async def test_the_ui_asks_before_it_replaces_another_kind():
    Path("notes").write_bytes(NOTES)
    async with browsing("in.pcap") as terminal:
        await terminal.press("2", "s")
        await terminal.enter("notes")
        await terminal.shows("notes exists, and is not a pcap")
        assert Path("notes").read_bytes() == NOTES
        await terminal.press("y")
        await terminal.until(lambda: Path("notes").read_bytes() != NOTES)
    assert mode("notes") == 0o600


def test_capture_spares_an_interrupted_run():
    shutil.copy("in.pcap", "job.pcap.partial")
    assert "from an interrupted run" in succeed("capture -i mlx5_0 -c 3 -w job.pcap").stderr
    assert Path("job.pcap.partial").read_bytes() == Path("in.pcap").read_bytes()
    os.rename("job.pcap.partial", "ring-00007.pcap.partial")
    assert "unfinished" in refusal("capture -i mlx5_0 --file-size 1KiB -w ring.pcap --force")


def test_a_ring_never_mixes_two_runs():
    line = "capture -i mlx5_0 --file-size 1KiB -w ring.pcap -c"
    succeed(f"{line} 12")
    assert len(list(Path().glob("ring*"))) > 1
    assert "left by an earlier run" in refusal(f"{line} 1")
    succeed(f"{line} 1 --force")
    assert list(Path().glob("ring*")) == [Path("ring-00001.pcap")]


def test_no_command_drops_the_first_of_two_values():
    single = [
        (name, each)
        for name, each in OPTIONS
        if isinstance(each, click.Option) and not (each.multiple or each.is_flag)
    ]
    assert ("capture", "-i") in [(name, each.opts[0]) for name, each in single]
    for name, each in single:
        assert "is given 2 times" in refusal(f"{name} {each.opts[0]} 1 {each.opts[-1]} 2")


@pytest.mark.parametrize(
    "line",
    [
        "diagnose in.pcap --force",
        "diagnose in.pcap --anonymize --log in.toml",
        "read in.pcap -E header=y",
        "report in.pcap -t time --each",
        "report in.pcap -t time --hosts in.toml",
        "report in.pcap -Y bth --hosts in.toml",
        "generate --list --count 3",
        "view in.pcap -s 128",
        "capture -i mlx5_0 -w out.pcap --decode-as udp.port==1,roce",
    ],
)
def test_an_option_without_effect_is_refused(line):
    assert "has no effect" in refusal(line)


def test_the_buffer_reaches_ibdump_and_rules_out_tcpdump(host):
    succeed("capture -i mlx5_0 -c 1 --buffer 128MiB -w out.pcap")
    assert host.calls() == ["ibdump -d mlx5_0 -i 1 -w - -b 14"]
    (host.programs / "ibdump").rename(host.programs / "tcpdump")
    assert "cannot take --buffer" in refusal("capture -i mlx5_0 -c 1 --buffer 128MiB -w out.pcap")


def test_the_ui_takes_the_link_speed(monkeypatch):
    from ibscope.tui.app import Shell

    speeds = []
    monkeypatch.setattr(os, "isatty", lambda _: True)
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setattr(Shell, "run", lambda shell: speeds.append(shell.session.link_speed))
    with contextlib.suppress(SystemExit):
        _GROUP.main(["view", "in.pcap", "--link-speed", "25G"], "ibscope", standalone_mode=False)
    assert speeds == [25 * 10**9]


def test_an_anonymized_page_has_the_findings_but_no_address_or_name():
    shutil.copy("in.pcap", "secret-job.pcap")
    plain = json.loads(succeed("diagnose secret-job.pcap --json --html plain.html").stdout)
    hidden = succeed("diagnose secret-job.pcap --json --html hidden.html --anonymize").stdout
    codes = [[each["code"] for each in report["findings"]] for report in (plain, json.loads(hidden))]
    assert codes[0] == codes[1] != []
    flow = ibscope.open("in.pcap").flows()[0]
    for private in (flow.a.address, flow.b.address, "secret-job"):
        assert private in Path("plain.html").read_text()
        assert not re.search(rf"{re.escape(private)}\b", Path("hidden.html").read_text() + hidden)
    assert os.listdir(os.environ["TMPDIR"]) == []


def test_a_filter_chooses_messages_and_an_ack_chooses_none():
    def frames(filter):
        table = succeed(f"export {sample('rocev2')} --table messages -Y {filter}").stdout
        return [row["operation"] for row in csv.DictReader(io.StringIO(table))]

    assert {each.split()[0] for each in frames("opcode==write")} == {"WRITE"}
    assert frames("bth.opcode==17") == []


def test_hidden_messages_give_no_size_or_mix_to_compare():
    packets = conversation([3 * write_fpdu(1000), write_fpdu(1000)])
    for snap, is_known in ((65535, True), (128, False)):
        Path("iwarp.pcap").write_bytes(pcap(packets, snap=snap))
        profile = profile_of(Passes("iwarp.pcap"))
        assert ("message_bytes" in profile.measures, bool(profile.mix)) == (is_known, is_known)


def test_loops_over_a_growing_file_agree():
    whole = Path("in.pcap").read_bytes()
    with contextlib.ExitStack() as cleanup:
        reopen = Replay("in.pcap", Options(loops=2))._opener(cleanup)
        first = sum(map(len, Passes(reopen()).batches()))
        with open("in.pcap", "ab") as file:
            file.write(whole[24:])
        assert sum(map(len, Passes(reopen()).batches())) == first


def test_no_advice_names_the_unpublished_package():
    files = [*ROOT.glob("ibscope/**/*.py"), *ROOT.glob("docs/**/*.md"), ROOT / "README.md"]
    assert [each for each in files if re.search(r"pip install ['\"]?ibscope", each.read_text())] == []
