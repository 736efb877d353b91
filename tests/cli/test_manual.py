"""The examples of the README, the manual and every command's help are run, or at least parsed."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

from ibscope.cli.main import commands, with_command
from support import ROOT, made, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = commands.list_commands(click.Context(commands))
# These need a port, a terminal or a cluster; other tests give them one.
_NEEDS_MORE = {"-i", "--device", "--scheduler", "view", "-"}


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
        if word.endswith(("/", ".pcap")):
            os.makedirs(os.path.dirname(word) or ".", exist_ok=True)
        if word.endswith("/"):
            shutil.copy(made("packet-loss"), word)
        elif re.search(r"\.pcap(ng)?(\.\w+|\d+)?$", word):
            shutil.copy(made("nvme" if "nvme" in word else "packet-loss"), word)
        elif word.endswith(".toml"):
            shutil.copy(ROOT / "ibscope/traffic/scenarios/packet-loss.toml", word)
        elif word.endswith(".log"):
            open(word, "w").close()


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
