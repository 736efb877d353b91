"""The manual's plug-in, installed as pip would."""

import json
import os
import re
import tomllib

import pytest

from ibscope.layers import BTH
from support import ROOT, run
from support.craft import pcap, route, saved

METADATA, SOURCE = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/reference/plugins.md").read_text(), re.S)


@pytest.fixture
def installed(tmp_path):
    def install(source=SOURCE):
        info = tmp_path / "ibscope_kv-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ibscope-kv\nVersion: 1.0\n")
        points = tomllib.loads(METADATA)["project"]["entry-points"]["ibscope.plugins"]
        lines = [f"{name} = {target}\n" for name, target in points.items()]
        (info / "entry_points.txt").write_text("[ibscope.plugins]\n" + "".join(lines))
        (tmp_path / "ibscope_kv.py").write_text(source)
        return os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}

    return install


@pytest.fixture
def capture(tmp_path):
    messages = [b"KV/1\1\0\0\0", b"KV/1\2\0\4\0abcd", b"KV/1\2\7\0\0", b"KV/1\2\0\xff\0"]
    return saved(
        tmp_path,
        pcap([route() / BTH(opcode=0x24, destqp=9, psn=psn) / each for psn, each in enumerate(messages)]),
    )


def test_its_protocol_and_its_finding_work_everywhere(installed, capture):
    env = installed()
    listed = run("read", capture, "-Y", "kv.operation == Put and not malformed", env=env).stdout
    assert re.findall(r"KV +\d+ (Put \d)", listed) == ["Put 4", "Put 0"]
    assert (
        run("read", capture, "-Y", "finding == kv-failed", "-T", "fields", "-e", "kv.status", env=env).stdout
        == "7\n"
    )
    done = run("diagnose", capture, "--json", "--fail-on", "kv-failed", env=env)
    found = {each["code"]: (each["flow"], each["frames"]) for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, found["kv-failed"], found["malformed"]) == (1, (1, [3]), (1, [4]))
    assert "KV" not in run("read", capture, env=env | {"IBSCOPE_PLUGINS": "off"}).stdout


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ("OPERATIONS = ", "import absent; OPERATIONS = ", 2, "the plug-in kv failed to load"),
        ('name = "kv"', 'name = "nvme"', 2, "it is taken"),
        ("packet['kv.status']", "1 / 0", 2, "the check kv-failed failed on frame 3"),
        ('message.skip(header["length"])', "1 / 0", 0, ""),
    ],
)
def test_a_broken_one_gets_one_line(installed, capture, old, new, status, words):
    done = run("diagnose", capture, env=installed(SOURCE.replace(old, new)))
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (status, bool(words), True)
