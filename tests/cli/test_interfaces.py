"""Every public name that was released is still there, and every new one is added on purpose.

`pytest --update-snapshots` adds new names to tests/released/. A name that the manual has shown stays.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import re
import shutil
import signal
import tomllib

import click
import pytest
from scapy.packet import Packet

import ibscope
from ibscope import layers
from ibscope.cli.main import commands
from ibscope.codes import TITLES
from ibscope.decode import registry
from ibscope.report.documents import VERSION
from ibscope.traffic.generate.registry import protocol_generators
from ibscope.traffic.scenario import library, loading
from ibscope.tui.settings import Settings
from support import ROOT, command, made, run
from support.fake_host import ROCE_GIDS, FakeHost

RELEASED = ROOT / "tests/released"
# No page of the manual shows these members, so they are free to change.
_UNDOCUMENTED = "|".join(
    (
        r"(Capture|Packet|Probe|Message|Error)\.__init__",
        r"\.(spec|any2i|i2repr)$",
        r"Message\.(announce|arena|become|begin|destination|found|from_client|source|stored|taken|undo)\b",
        r"Protocol\.(dissect_\w+|rides|shortcuts)\b",
        r"Probe\.(accepted|beyond|handshake|link|question|requests|stream|wrong_key)\b",
        r"(Case\.run|Report\.tables|Result\.as_pcapng|Result\.frames|Target\.close)\b",
    )
)


@pytest.fixture
def assert_released(request):
    def check(name, present, prefix=""):
        path, present = RELEASED / f"{name}.txt", {prefix + each for each in present}
        lines = set(path.read_text().splitlines()) if path.exists() else set()
        if request.config.getoption("--update-snapshots"):
            lines |= present
            path.write_text("".join(f"{line}\n" for line in sorted(lines)))
        released = {line for line in lines if line.startswith(prefix)}
        assert sorted(released - present) == [], "these were released, and must stay"
        assert sorted(present - released) == [], "if these are meant to be public, run --update-snapshots"

    return check


def test_commands_and_flags(assert_released):
    context, names = click.Context(commands), []
    for name in commands.list_commands(context):
        names.append(name)
        for each in commands.get_command(context, name).params:
            if isinstance(each, click.Option):
                values = (
                    [""]
                    if each.is_flag
                    else [f" {word}" for word in getattr(each.type, "choices", ["VALUE"])]
                )
                names += [
                    f"{name} {flag}{value}" for flag in each.opts + each.secondary_opts for value in values
                ]
    assert_released("commands", names)


def _arguments(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else place
        if each.name not in ("self", "cls"):
            yield f"{name}({each.name}) {where}{' required' * (each.default is each.empty)}"


def _members(name, value):
    if hasattr(value, "__code__"):  # a function, compiled or not
        yield from _arguments(name, value)
        return
    yield name
    if not inspect.isclass(value) or issubclass(value, Packet):
        return
    own = [each for each in value.__mro__ if each.__module__.startswith("ibscope")]
    members = {member for each in own for member in (*vars(each), *inspect.get_annotations(each))}
    if dataclasses.is_dataclass(value) or issubclass(value, enum.Enum | tuple):
        members.discard("__init__")  # results are read, not made
    for member in members:
        if (member == "__init__" or member[0] != "_") and not re.search(_UNDOCUMENTED, f"{name}.{member}"):
            found = getattr(value, member, None)
            yield from (
                _arguments(f"{name}.{member}", found) if hasattr(found, "__code__") else [f"{name}.{member}"]
            )


def test_the_python_api(assert_released):
    modules = [
        importlib.import_module(f"ibscope{name}") for name in ("", ".layers", ".extend", ".conformance")
    ]
    named = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__
    ]
    assert_released("python", [line for name, value in named for line in _members(name, value)])


def test_layers_and_their_fields(assert_released):
    names = []
    for found in pkgutil.iter_modules(layers.__path__):
        module = importlib.import_module(f"ibscope.layers.{found.name}")
        for name, layer in inspect.getmembers(module, inspect.isclass):
            if issubclass(layer, Packet) and layer.__module__ == module.__name__ and name[0] != "_":
                names += [f"{found.name}.{name}.{field.name}" for field in layer.fields_desc]
    assert_released("layers", names)


def test_field_names(assert_released):
    listed = json.loads(run("fields", "--json").stdout)["fields"]
    assert {each["name"] for each in listed} <= set(registry.names())
    assert_released("fields", registry.names())


def test_finding_codes(assert_released):
    assert_released("findings", TITLES)


def test_scenario_and_settings_keys(assert_released):
    names = [f"built-in {name}" for name in library.names()] + [
        f"protocol {name}" for name in protocol_generators()
    ]
    names += [f"settings {each.name}" for each in dataclasses.fields(Settings)]
    for table in loading.TABLES:
        for name, key in loading.keys(table).items():
            words = ["", *(f" = {word}" for word in getattr(key.metadata["read"], "words", ()))]
            names += [f"[{table}] {name}{word}" for word in words]
    assert_released("scenarios", names)


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, member in value.items():
            if re.fullmatch("[a-z][a-z0-9_]*", key):  # any other is data
                yield f"{path}.{key}"
                yield from _paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")


def _keys(*outputs):
    documents = [json.loads(output) for output in outputs]
    assert {each["version"] for each in documents} == {VERSION}
    return [path for each in documents for path in _paths(each)]


_RUNS = {
    "flows": [[name] for name in ("@rocev2", "@iwarp", "@subnet")],
    "diagnose": [["@packet-loss"], ["@pfc-storm"], ["@nak-remote-access"], ["@write", "@write-later"]],
    "report": [
        ["--each", name]
        for name in ("@nvme", "@subnet", "@port-errors", "@ipoib-bring-up", "@dcbx", "@perftest")
    ],
    "compare": [["@write", "@mtu-black-hole"]],
    "fleet": [["@packet-loss", "@ring", "@never-answered", "--workers", "1"]],
    "fields": [["bth.opcode"]],
    "generate": [["write", "-w", "out.pcap"], ["--list"], ["--keys"]],
    "test": [["--list"]],
}


@pytest.mark.xdist_group("json")
@pytest.mark.parametrize("name", _RUNS)
def test_json_keys(home, assert_released, name):
    def given(word):
        return shutil.copy(made(word[1:].removesuffix("-later")), word[1:]) if word[0] == "@" else word

    outputs = [run(name, "--json", *map(given, words)).stdout for words in _RUNS[name]]
    assert_released("json", _keys(*outputs), f"{name} ")


@pytest.mark.xdist_group("json")
def test_json_keys_of_ports(tmp_path, assert_released):
    host = FakeHost(tmp_path)
    host.netdev("eth0")
    host.rdma("mlx5_0", "Ethernet", gids=ROCE_GIDS)
    assert_released("json", _keys(run("ports", "--json", env=host.environment).stdout), "ports ")


@pytest.mark.xdist_group("json")
def test_json_keys_on_a_port(lab, tmp_path, assert_released):
    middle, a, b = lab.split(), lab.a, lab.b
    scenario = tmp_path / "none.toml"
    scenario.write_text('[[fault]]\nkind = "drop"\npacket = 999\n')
    waiting = {
        "impair": middle.start(*command("impair", "-i", "to-a", "-i", "to-b", scenario, "--json")),
        "serve": b.start(*command("serve", "-i", b.port, "--json")),
        "capture": b.start(*command("capture", "-i", b.port, "-w", tmp_path / "x.pcap", "--json")),
    }
    for each in waiting.values():
        each.stderr.readline()
    patient = ("--json", "--set", "timeout=300ms")
    outputs = {
        "connect": a.ibscope("generate", "-i", a.port, "--connect", "192.0.2.2", *patient).stdout,
        "serve": waiting["serve"].stdout.readline(),
        "tested": (
            a.ibscope("test", "-i", a.port, "--target", "192.0.2.2", "--json", "--case", "connect").stdout
        ),
        "replay": a.ibscope("replay", made("write"), "-i", a.port, "--json").stdout,
    }
    for name in ("impair", "capture"):
        waiting[name].send_signal(signal.SIGINT)
        outputs[name] = waiting[name].stdout.read()
    for name, output in outputs.items():
        assert_released("json", _keys(output), f"{name} ")


def test_a_scenario_of_version_1_gives_the_same_traffic(tmp_path):
    ibscope.generate(RELEASED / "scenario-1.toml", tmp_path / "out.pcapng")
    capture = ibscope.open(tmp_path / "out.pcapng")
    assert [(each.carrier, each.payload_bytes) for each in capture.flows()] == [
        ("rocev2", 4 * 8192),
        ("rocev2", 4 * 8192),
        ("ib", 3 * 100),
    ]
    assert [each.code for each in capture.diagnose().findings] == ["packet-loss"]


def test_settings_of_version_1_are_read_whole(home):
    (home / "XDG_CONFIG_HOME/ibscope").mkdir()
    shutil.copy(RELEASED / "settings-1.toml", home / "XDG_CONFIG_HOME/ibscope/settings.toml")
    settings, stored = Settings(), tomllib.loads((RELEASED / "settings-1.toml").read_text())
    assert (settings.problems, {"version": 1, **dataclasses.asdict(settings)}) == ([], stored)
