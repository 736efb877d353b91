"""The target whose input is a scenario file. One that loads must also give its first frames."""

from functools import cache
from hashlib import sha1
from pathlib import Path

from fuzz.target import Target, one_line
from ibscope.errors import IbscopeError
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario, protocol_generators
from ibscope.traffic.scenario import drafts, library, loading, validation
from ibscope.traffic.scenario import schema as declared

_MOST_BYTES = 5000
# Larger scenarios are only loaded: they are slow by right.
_MOST_CONNECTIONS, _MOST_MESSAGES, _MOST_PAYLOAD = 12, 300, 1 << 18
_VALUES = (
    "0 1 2 3 7 -1 255 256 65535 65536 0xffffff 0xffffffff 9223372036854775807 0xffffffffffffffff 0.5 1e400"
    ' nan true false [] [1,2] [[1]] {} {a=1} {1=0} "" "1..3" "3..1" "0..9000" "1ns" "1us" "10ms" "49d" "1e9s"'
    ' "50%" "100%" "1k" "2GiB" "1M" "800G" "::" "::1" "ff02::1" "2001:db8::1" "224.0.0.1" "255.255.255.255"'
    ' "0.0.0.0" "02:00:00:00:00:09" endless always 1979-05-27 "\\n" "\\u0000" "é" ib iwarp ipoib rocev1 uc ud'
    " xrc incast ring all-to-all connected request response setup setup-reply before after bth.opcode bth.psn"
    " reth.dmalen aeth.syndrome ip.len lrh.pktlen cee dst random"
)


def _is_small(scenario):
    counts = [validation.connection_count(flow) for flow in scenario.flows]
    messages = [count * flow.count for count, flow in zip(counts, scenario.flows, strict=True)]
    payload = sum(count * flow.size.largest for count, flow in zip(messages, scenario.flows, strict=True))
    return sum(counts) <= _MOST_CONNECTIONS and sum(messages) <= _MOST_MESSAGES and payload <= _MOST_PAYLOAD


def run(data):
    try:
        draft = drafts.parse(data, "fuzz")
        scenario = load_scenario(draft)
        draft.text = None
        shown = draft.as_toml()
        first = (
            next(Generator(scenario).captured(), None)
            if not scenario.is_endless and _is_small(scenario)
            else None
        )
    except IbscopeError as error:
        return one_line(error)
    assert load_scenario(drafts.parse(shown.encode(), "shown")) == scenario, "--show changed the scenario"
    return first and sha1(repr(list(first.each())).encode()).hexdigest()


@cache
def seeds():
    paths = sorted((Path(library.__file__).parents[1] / "scenarios").glob("*.toml"))
    left_out = (b"#", b"title", b"version")
    return [
        b"\n".join(each for each in path.read_bytes().splitlines() if each and not each.startswith(left_out))
        for path in paths
    ]


@cache
def _fitting(table, key):
    """The words that the key's reader takes, and all of them."""
    words = [
        *_VALUES.split(),
        *declared.VERBS,
        *declared.STREAMS,
        *declared.LINK_FAULTS,
        *declared.MESSAGE_FAULTS,
    ]
    words += ["0x" + "f" * 3600, "{a" + ".a" * 1500 + "=1}"]
    words += ["cm-reject", "ping", *protocol_generators()]
    taken = []
    for word in words:
        try:
            loading.keys(table)[key].metadata["read"](drafts.typed(word))
            taken.append(word)
        except IbscopeError:
            pass
        except Exception:  # `run` will report it
            taken.append(word)
    return taken or words, words


def mutate(data, random, scramble):
    lines, dice = data.split(b"\n"), random.random()
    at = random.randrange(len(lines))
    if dice < 0.15:
        lines[at] = scramble(lines[at], 80)
    elif dice < 0.25:
        del lines[at]
    elif dice < 0.35:
        other = random.choice(seeds())
        lines.append(
            other[max(other.rfind(random.choice((b"[[fault", b"[[flow", b"[capture", b"[link"))), 0) :]
        )
    else:
        headings = [
            each.strip(b"[] ").decode(errors="replace") for each in lines[: at + 1] if each[:1] == b"["
        ]
        table = headings[-1] if headings and headings[-1] in loading.TABLES else ""
        known, present = loading.keys(table), lines[at].partition(b" ")[0].decode(errors="replace")
        key = present if present in known and random.random() < 0.3 else random.choice(list(known))
        word = random.choice(_fitting(table, key)[random.random() < 0.1])
        lines[at + (key != present) : at + 1] = [f"{key} = {word}".encode()]
    return b"\n".join(lines)


TARGETS = {"scenarios": Target(run, seeds, mutate, _MOST_BYTES)}
