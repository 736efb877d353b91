"""Signals, a full disk and a closed pipe leave no output that poses as whole, and no litter."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from ibscope.capture import output
from ibscope.capture.destination import Destination
from ibscope.errors import CaptureError
from support import command, made, run
from support.craft import pcap, quick, saved

MANY = pcap([quick(1, 2, "RC SEND Only", 5, 0)] * 5000)
EARLIER = made("write").read_bytes()


@pytest.fixture
def out(home):
    Path("out.pcap").write_bytes(EARLIER)
    return Path("out.pcap")


def is_untouched(out):
    return os.listdir() == [out.name] and out.read_bytes() == EARLIER


def into_a_closed_pipe(*arguments, stream="stdout"):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: pipe}
        return subprocess.run(command(*arguments), timeout=120, **streams)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_while_writing(out, number):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command("read", "-", "-w", out, "-e", "frame.number"),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    ) as process:
        process.stdin.write(MANY)
        process.stdin.flush()
        assert process.stdout.readline() == b"1\n"
        process.send_signal(number)
        assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        assert process.stderr.read() == b""
    assert is_untouched(out)


def test_without_nameless_files_what_a_kill_leaves_is_hidden_and_does_not_pile_up(out, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    unfinished = [output.open_output(Destination(str(name))) for name in (out, out, "other.pcap")]
    for each in unfinished:
        each.__enter__().write(b"half")
    assert [name[0] for name in sorted(os.listdir())] == [".", ".", "o"]
    unfinished[-1].__exit__(None, None, None)
    with output.open_output(Destination(str(out))) as stream:
        stream.write(b"whole")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {
        "out.pcap": b"whole",
        "other.pcap": b"half",
    }


@pytest.mark.parametrize(
    "arguments",
    [
        ("read", made("write"), "-w"),
        ("rewrite", made("write"), "--vlan", 5, "-w"),
        ("generate", "write", "-w"),
        ("diagnose", made("packet-loss"), "--html"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_disk_that_fills(out, arguments, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would leave Python's own cache cut short
    out = out.rename("out.html") if "--html" in arguments else out
    done = run(
        *arguments, out, "--force", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    )
    assert (done.returncode, done.stderr) == (2, f"ibscope: {out.name}: cannot write: File too large\n")
    assert is_untouched(out)


def test_a_full_standard_output_is_not_blamed_on_the_file(out):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command("read", made("write"), "-V", "-w", out), stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (
        2,
        b"ibscope: cannot write the output: No space left on device\n",
    )
    assert is_untouched(out)


def test_a_closed_pipe_costs_neither_a_file_nor_the_exit_status(out, tmp_path):
    done = into_a_closed_pipe("diagnose", made("packet-loss"), "--html", "page.html", "--fail-on", "warning")
    assert (done.returncode, done.stderr) == (1, b"")
    assert Path("page.html").read_text().rstrip().endswith("</html>")
    several_chunks = MANY + MANY[24:] * 7
    done = into_a_closed_pipe("read", saved(tmp_path, several_chunks), "-x", "-w", out)
    assert (done.returncode, done.stderr, out.read_bytes()[24:]) == (0, b"", several_chunks[24:])
    assert into_a_closed_pipe("read", "absent.pcap", stream="stderr").returncode == 2


def test_a_link_and_a_mode_outlast_the_replacement(out):
    out.chmod(0o600)
    Path("link.pcap").symlink_to(out)
    with output.open_output(Destination("link.pcap")) as stream:
        stream.write(b"new")
    assert (Path("link.pcap").is_symlink(), out.read_bytes(), out.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


def test_two_recordings_do_not_share_a_partial_file(out):
    with output.open_output(Destination(str(out)), keep_partial=True) as first:
        with (
            pytest.raises(CaptureError, match="another capture"),
            output.open_output(Destination(str(out)), keep_partial=True),
        ):
            pass
        first.write(b"first")
    assert (os.listdir(), out.read_bytes()) == ([out.name], b"first")
