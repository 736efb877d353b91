"""The cases that come from ibscope's generator, for the transports that rxe-sim lacks.

A kind is a transport and a fault, such as `iwarp:drop-request`. The tap is in the middle of the link. What
the fault did is measured on two twins of the run: one without it, and one whose tap sees all that is sent.
"""

import random
from collections import defaultdict

import tomlkit

import ibscope
from scoring.judging import DAMAGE, LOSS, NAK_CODES, NOTHING, SILENCE, Case, Expectation

_FLUSHED = 5
_FLOWS = {
    "iwarp": {"carrier": "iwarp"},
    "uc": {"carrier": "rocev2", "transport": "uc"},
    "ib": {"carrier": "ib", "src": 1, "dst": 2},
}
_PASSING = ("drop-request", "drop-response", "corrupt", "reorder", "duplicate")

# The faults that end the work, each with the codes of which one is due, and the status of the completion.
_FATAL = {
    "iwarp": {
        "dead-peer": (SILENCE, None),
        "mtu-limit": ({"mtu-black-hole"}, None),
        "bad-icrc": ({"mpa-bad-crc"}, _FLUSHED),
        "wrong-rkey": ({"iwarp-terminate"}, _FLUSHED),
        "cm-reject": ({"mpa-rejected"}, None),
    },
    "uc": {},
    "ib": {
        "dead-peer": (SILENCE, 12),
        "mtu-limit": ({"mtu-black-hole"}, 12),
        "wrong-pkey": ({"pkey-mismatch"}, 12),
        "wrong-rkey": ({NAK_CODES[10]}, 10),
        "responder-error": ({NAK_CODES[11]}, 11),
        "cm-reject": ({"cm-rejected"}, None),
    },
}
_OTHERS = {
    "iwarp": _PASSING,
    "uc": ("drop-request", "corrupt", "reorder"),
    "ib": (*_PASSING, "bad-vcrc", "rnr"),
}
KINDS = tuple(
    f"{transport}:{fault}"
    for transport in _FLOWS
    for fault in ("none", "sniffer-drop", *_OTHERS[transport], *_FATAL[transport])
)


def one_fault(kind, seed, folder):
    transport, name = kind.split(":")
    chance = random.Random(f"{kind} {seed}")
    healthy = _workload(transport, name, seed, chance)
    fault = _fault(name, healthy["flow"][0], chance)
    scenario = healthy | ({"fault": [fault]} if fault else {})
    if name == "sniffer-drop":
        scenario["capture"] = {"drop": chance.choice([0.003, 0.02, 0.1])}

    expectation, status = Expectation(), None
    if fault:
        usual = _traffic(healthy, folder)
        seen = _traffic(scenario, folder)
        if name in _FATAL[transport]:
            codes, status = _FATAL[transport][name]
            expectation = _fatal(codes, transport, fault)
        else:
            beyond_tap = fault | {"where": "after"} if "where" in fault else fault
            sent = _traffic(healthy | {"fault": [beyond_tap]}, folder)
            is_repeated = any(len(sent[host]) > len(usual[host]) for host in sent)
            expectation = _passing(transport, name, healthy["flow"][0], fault, is_repeated)
        if all(seen[host] == usual[host][: len(seen[host])] for host in usual) and "where" in fault:
            expectation.excused |= {NOTHING}  # the tap saw a healthy run, or the start of one

    packets = _generate(scenario, folder)
    with ibscope.open(folder / "run.pcapng") as capture:
        findings = capture.diagnose().findings
    statuses = {status} - {None}
    shown = set() if name == "bad-icrc" else statuses  # the finding is about the CRC, and not the Terminate
    halves = _halves(transport, fault)
    yield Case("m", tomlkit.dumps(scenario), packets, findings, [expectation], statuses, shown, halves)


def _workload(transport, name, seed, chance):
    pick = chance.choice
    ops = [["write"], ["send"], ["write", "send"]]
    if transport != "uc":
        ops += [["read"], ["write", "send", "read"]]
    flow = _FLOWS[transport] | {
        "op": {"rnr": ["send"], "wrong-rkey": pick([["write"], ["read"]])}.get(name, pick(ops)),
        "size": pick([64, 1024, 4096, 16384, "1..16384"]),
        "mtu": pick([1024, 4096]),
        "count": pick([12, 30]),
        "cm": name == "cm-reject" or pick([False, True]),
    }
    if transport != "uc":
        flow["depth"] = pick([1, 2, 8, 32])
    if name == "mtu-limit":
        flow |= {"size": pick([8192, [64, 8192]]), "mtu": 4096}
    if transport == "iwarp":
        del flow["cm"]
        flow |= {
            "markers": pick([False, False, True]),
            "mss": 8960 if name == "mtu-limit" else pick([1440, 8960]),
        }
    link = {"speed": pick(["10G", "100G"]), "delay": pick(["1us", "5us", "50us"])}
    return {"seed": seed, "link": link, "flow": [flow]}


def _fault(name, flow, chance):
    early = chance.randint(1, flow["count"] // 2)
    where = chance.choice(["before", "after"])
    on_link = {"kind": name, "where": where, "packet": early}
    return {
        "none": None,
        "sniffer-drop": None,
        "drop-request": on_link | {"kind": "drop"},
        "drop-response": on_link | {"kind": "drop", "on": "response"},
        "reorder": on_link | {"by": chance.choice([1, 3, 8])},
        "mtu-limit": {"kind": name, "where": where, "mtu": 1500},
        "rnr": {"kind": name, "message": early, "times": chance.choice([1, 3])},
        "wrong-rkey": {"kind": name, "message": early},
        "responder-error": {"kind": name, "message": early},
        "wrong-pkey": {"kind": name, "packet": early},
        "bad-icrc": {"kind": name, "packet": early},
        "cm-reject": {"kind": name},
    }.get(name, on_link)


def _generate(scenario, folder):
    (folder / "run.toml").write_text(tomlkit.dumps(scenario))
    return ibscope.generate(folder / "run.toml", folder / "run.pcapng")


def _traffic(scenario, folder):
    """Return for each host what the tap saw of its requests and data, in order and without their times."""
    _generate(scenario, folder)
    traffic = defaultdict(list)
    with ibscope.open(folder / "run.pcapng") as capture:
        for packet in capture:
            if packet.get("tcp.len"):
                traffic[packet["ip.src"]].append((packet["tcp.seq_raw"], packet.data[-packet["tcp.len"] :]))
            elif packet.get("bth.destqp", 1) != 1 and packet["bth.opcode"] != 17:  # neither CM nor an ACK
                traffic[packet.get("lrh.slid")].append((packet["bth.psn"], packet.data[-64:]))
    return traffic


def _passing(transport, name, flow, fault, is_repeated):
    """`is_repeated` says whether anything was sent again."""
    is_before = fault.get("where") == "before"
    loss = {"tcp-loss"} if transport == "iwarp" else LOSS
    if name == "rnr":
        return Expectation({"rnr-stall"})
    if is_before and name in ("corrupt", "bad-vcrc") and transport != "iwarp":
        return Expectation({"bad-vcrc"} if name == "bad-vcrc" else DAMAGE)
    if transport == "uc" and name == "reorder":  # a receiver takes one-packet messages in any order
        is_harmful = isinstance(flow["size"], int) and flow["size"] > flow["mtu"]
        return Expectation({"reordering"}) if is_harmful else Expectation(allowed={"reordering"})
    if transport == "uc":  # nothing is sent again, so a gap may as well be the sniffer's
        return Expectation({"packet-loss"}, excused={NOTHING})
    if not is_repeated:
        return Expectation()
    if name in ("reorder", "duplicate"):
        return Expectation({"reordering"}, excused=set() if is_before else loss)
    return Expectation(loss)


def _fatal(codes, transport, fault):
    """As for rxe-sim, a tap beyond a hole in the path may see only that the traffic stops."""
    if fault["kind"] not in ("dead-peer", "mtu-limit"):
        return Expectation(codes)
    return Expectation(codes, excused={"tcp-loss" if transport == "iwarp" else "packet-loss", *SILENCE})


def _halves(transport, fault):
    is_response = fault is not None and fault.get("on") == "response"
    if not fault or "where" not in fault or (transport == "iwarp" and is_response):
        return set()  # `tcp-loss` names a side without saying whose data was lost
    return {"a" if (fault["where"] == "before") != is_response else "b"}
