"""The examples of the README, the manual and every command's help are run, or at least parsed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from ibscope.cli.main import commands, with_command
from support import ROOT, made, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = commands.list_commands(click.Context(commands))
# These need a port, a terminal or a cluster; other tests give them one.
_NEEDS_MORE = {"-i", "--device", "--scheduler", "--sflow", "--watch", "view", "-"}
_LOG = "".join(
    f"gpu-0{host}:7:9 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE [RO]; OOB eth0:10.9.0.{host}<0>\n"
    for host in (1, 2, 3)
) + "".join(
    f"gpu-0{host}:7:9 [0] transport/net_ib.cc:1909 NCCL WARN NET/IB: Got completion from peer"
    " 10.9.0.3<4000> with status=12 opcode=0 len=0 vendor err 129 (Send) localGid"
    f" ::ffff:192.0.2.1{host} remoteGids::ffff:192.0.2.13 hca mlx5_0\n"
    for host in (1, 2)
)
_TEXTS = {
    "hosts.txt": "192.0.2.1 gpu-01 0\n192.0.2.2 gpu-02 1\n",
    "before.txt": "link mlx5_0/1 rx_write_requests 10 packet_seq_err 0 out_of_sequence 0\n",
    "after.txt": "link mlx5_0/1 rx_write_requests 9000 packet_seq_err 40 out_of_sequence 0\n",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def arguments_in(line):
    """What the line gives to ibscope, if it starts it."""
    found = re.search(r"(?:^|[|(] ?|sudo |bin/)ibscope( .*)?$", line.strip())
    words = shlex.shlex((found[1] or "") if found else "", posix=True, punctuation_chars="|>;&)")
    words.whitespace_split = True
    given = list(words)
    return given[: min((given.index(end) for end in "|>;&)" if end in given), default=None)]


def help_examples(name):
    text = commands.get_command(click.Context(commands), name).help
    return re.findall(r"ibscope [^)\n]*", text.partition("Example")[2])


def _examples():
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]
    lines += [line for name in COMMANDS for line in help_examples(name)]
    return sorted({shlex.join(given) for line in lines if (given := arguments_in(line))})


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example(name):
    assert help_examples(name)


def _supply(arguments):
    """The files that an example reads."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if (
            before in ("-w", "--html", "--junit")
            or os.path.exists(word)
            or word.startswith("/")
            or "://" in word
        ):
            continue
        if word.endswith(("/", ".pcap", ".log")):
            os.makedirs(os.path.dirname(word) or ".", exist_ok=True)
        if word.endswith("/"):
            shutil.copy(made("packet-loss"), word)
        elif re.search(r"\.pcap(ng)?(\.\w+|\d+)?$", word):
            shutil.copy(made("nvme" if "nvme" in word else "packet-loss"), word)
        elif word.endswith(".toml"):
            shutil.copy(ROOT / "ibscope/traffic/scenarios/packet-loss.toml", word)
        elif word.endswith(".log") or word in _TEXTS:
            Path(word).write_text(_TEXTS.get(word, _LOG))


@pytest.mark.parametrize("example", _examples())
def test_a_command_line(home, example):
    os.symlink(ROOT / "pcaps", "pcaps")
    given = shlex.split(example)
    _supply(given)
    name, *rest = with_command(given)
    commands.get_command(click.Context(commands), name).make_context(name, list(rest))
    if _NEEDS_MORE.isdisjoint([name, *rest]) and "://" not in example:
        done = run(*given)
        assert done.returncode in ((0, 1) if "--fail-on" in given else (0,)), done.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name
)
def test_a_session_prints_what_the_page_shows(home, page):
    """Lines may be wrapped otherwise, and … stands for anything."""
    os.symlink(ROOT / "pcaps", "pcaps")
    _supply(["job.log"])
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        line, _, shown = step.partition("\n")
        done = run(*arguments_in(line))
        assert done.returncode == 0, done.stderr
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
        assert not shown or re.fullmatch(pattern, " ".join(done.stdout.split())), done.stdout


def test_the_python_examples(home):
    os.symlink(ROOT / "pcaps", "pcaps")
    source = "".join(blocks(ROOT / "docs/reference/python.md", "python"))
    assert subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stderr == ""
    assert os.path.getsize("crafted.pcapng")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                anchor
            )


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("dia", "plain,diagnose"),
        ("jo", "file,jo"),
        ("diagnose x --fail-on rnr", "plain,rnr-stall"),
        ("diagnose x --link", "plain,--link-speed"),
        ("generate mtu-b", "plain,mtu-black-hole"),
        ("generate -w ou", "file,ou"),
        ("capture -i lo", "plain,lo"),
        ("read x -e bth.ps", "plain,bth.psn"),
    ],
)
def test_bash_completes(typed, offered):
    asked = {"COMP_WORDS": f"ibscope {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert offered in run(env=os.environ | asked | {"_IBSCOPE_COMPLETE": "bash_complete"}).stdout.split()
