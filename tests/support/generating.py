"""Scenarios from plain tables, and random ones."""

import ibscope
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.drafts import Draft

BUILT_IN = {name: load_scenario(library.built_in(name)) for name in library.names()}
HEALTHY = [name for name, each in BUILT_IN.items() if not each.expect.findings]
WITH_PROTOCOL = [name for name, each in BUILT_IN.items() if any(flow.protocol for flow in each.flows)]

_RC = ["write", "write-imm", "send", "send-imm", "send-inv", "read", "fetch-add", "compare-swap"]
_OPS = {"rc": _RC, "xrc": _RC, "uc": _RC[:4], "ud": ["send", "send-imm"]}


def scenario(*faults, tables=None, **flow):
    return load_scenario(Draft({"flow": [flow], "fault": list(faults), **(tables or {})}))


def frames(made, **options):
    return [frame for batch in Generator(made, **options).captured() for frame in batch.each()]


def written(tmp_path, made):
    Generator(made).write(tmp_path / "made.pcapng")
    return ibscope.open(tmp_path / "made.pcapng")


def codes(capture):
    return {finding.code for finding in capture.diagnose().findings}


def random_flow(chance, carriers):
    pick, carrier = chance.choice, chance.choice(carriers)
    flow = {"carrier": carrier, "count": chance.randint(1, 12)}
    if carrier != "rocev1" and chance.random() < 0.3:
        flow |= {"src": "2001:db8::1", "dst": "2001:db8::9"}
    if chance.random() < 0.3:
        flow |= {"burst": pick([1, 3]), "interval": pick(["3us", "200us", "2s"])}
    if chance.random() < 0.3:
        flow["rate"] = pick(["10M", "1G", "3G"])
    if chance.random() < 0.2:
        flow |= {"pattern": pick(["incast", "ring", "all-to-all"]), "hosts": 3}
    if carrier == "ipoib":
        return flow | {
            "mode": pick(["datagram", "connected"]),
            "op": pick(["send", "ping"]),
            "size": "0..1900",
        }
    flow |= {"qps": pick([1, 1, 3]), "payload": pick(["counter", "zero", "random"])}
    if carrier != "ib" and chance.random() < 0.3:
        flow |= {"vlan": 7, "priority": 3}
    sizes = [0, 1, 64, 1024, 3000, "0..2500", [5, 2048], {"16": 5, "1k..3k": 1}]
    if carrier == "iwarp":
        ops = chance.sample([op for op in _RC if op != "send-imm"], pick([1, 1, 3]))
        options = {key: pick([True, False]) for key in ("markers", "crc", "peer_to_peer")}
        return flow | options | {"op": ops, "size": pick(sizes), "mss": pick([536, 1440, 8960])}
    transport = pick(["rc", "rc", "rc", "xrc", "uc", "ud"])
    flow |= {"transport": transport, "op": chance.sample(_OPS[transport], pick([1, 1, 2]))}
    flow |= {"mtu": pick([256, 1024, 4096]), "size": "0..256" if transport == "ud" else pick(sizes)}
    flow |= {"cm": chance.random() < 0.4, "ack_every": pick([1, 1, 4])}
    if chance.random() < 0.3:
        flow |= pick(
            [
                {"window": 4},
                {"window": 64},
                {"depth": 1},
                {"depth": 3},
                {"credits": transport in ("rc", "xrc")},
            ]
        )
    if flow["qps"] == 1 and chance.random() < 0.2:
        flow["psn"] = (1 << 24) - 3
    return flow


def random_healthy(chance, carriers=("rocev2", "rocev2", "rocev1", "ib", "iwarp", "ipoib")):
    link = {"speed": chance.choice(["10G", "100G"]), "delay": chance.choice(["500ns", "2us", "30us"])}
    flows = [random_flow(chance, carriers) for _ in range(chance.choice([1, 1, 2]))]
    return Draft({"seed": chance.getrandbits(32), "link": link, "flow": flows})


def random_drop(chance, flow):
    pick = chance.choice
    which = [{"probability": pick([0.01, 0.05, 0.3])}] * 3 + [
        {"every": pick([2, 3, 7, 40]), "times": pick([1, 1, 3])},
        {"packet": pick([1, [2, 9], "3..30"]), "times": pick([1, 2, "always"])},
        {"message": chance.randint(1, 6), "probability": 0.7},
        {"at": "8us", "until": pick(["20us", "1ms"])},
    ]
    watched = ["request", "response"] * 2
    if flow["carrier"] == "iwarp":
        watched += ["setup", "setup-reply"]
    elif "psn" in flow:
        which += [{"psn": [1, flow["psn"] + 1]}] * 2
    return {"kind": "drop", "on": pick(watched), "where": pick(["before", "after"])} | pick(which)


def random_lossy(chance):
    """Return a scenario whose frames are dropped, and whose timer may also run out too early."""
    pick, flow = chance.choice, random_flow(chance, ("rocev2", "rocev2", "rocev1", "ib", "iwarp", "iwarp"))
    flow.pop("credits", None)
    flow["count"] = pick([3, 20, 20, 60, 200]) // (4 if "pattern" in flow else 1) + 1
    if flow["carrier"] == "iwarp":
        flow |= {"mtu": pick([300, 1024, 1024, 4001]), "window": pick([1, 5, 1024]), "depth": pick([2, 500])}
    if chance.random() < 0.5:
        flow |= {"timeout": pick(["3us", "10us", "100us"]), "retries": pick([1, 7, 7])}
    if flow.get("pattern") == "ring" and "interval" not in flow:
        flow |= {"op": "send", "burst": 2, "compute": "5us", "jitter": "9us"}
    link = {"speed": pick(["10G", "100G"]), "delay": pick(["501ns", "2us", "30us"])}
    faults = [random_drop(chance, flow) for _ in range(pick([1, 1, 2, 3]))]
    return Draft({"seed": chance.getrandbits(32), "link": link, "flow": [flow], "fault": faults})
