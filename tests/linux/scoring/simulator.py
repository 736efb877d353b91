"""Runs rxe-sim, and draws its options: a workload, and the faults that hit it."""

import json
import os
import random
import subprocess
from pathlib import Path

BUILD = Path(os.environ.get("IBSCOPE_RXE", Path(__file__).parents[3] / "build/rxe"))
NOT_BUILT = "Linux's transport is not built; run tests/linux/rxe/build.sh"

HEALTHY = ("none", "sniffer-drop")
PASSING = ("duplicate", "drop-request", "drop-response", "random-loss", "corrupt", "reorder")
HOLES = ("blackhole", "mtu-hole")
RNR = ("rnr", "rnr-exceeded")
BAD_ACCESSES = ("rkey", "range", "access")
MISCONFIGURED = ("psn-behind", "psn-ahead", "pkey", "mtu-mismatch", "short-timeout")
FAULTS = (*PASSING, *HOLES, *RNR, *BAD_ACCESSES, "short-receive", *MISCONFIGURED)

_MIXES = [
    "write",
    "send",
    "read",
    "write-imm,send-imm",
    "fetch-add,compare-swap",
    "write,read",
    "write,send,read,fetch-add",
]
_SENDERS = {"drop-request": "a", "drop-response": "b", "mtu-hole": "ab", "random-loss": "ab"}
_ONE_REQUESTER = ("drop-request", "drop-response", "short-receive", "mtu-mismatch", "rnr-exceeded")
_AT_ONE_PACKET = ("drop-request", "drop-response", "corrupt", "reorder", "duplicate", "blackhole")


def words(options):
    return [f"{key}={value}" for key, value in options.items()]


def simulate(options):
    """Return the ground truth of a run."""
    done = subprocess.run([BUILD / "rxe-sim", *words(options)], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def draw(kind, seed):
    chance = random.Random(f"{kind} {seed}")
    options = {"seed": seed} | _workload(kind, chance)
    place = _place(kind, options, chance)
    return options | place | _settings(kind, options, place, chance)


def draw_second(kind, options):
    """Return the kind of a passing fault that is not `kind`, and the options with that fault added."""
    chance = random.Random(f"second {kind} {options['seed']}")
    second = chance.choice([each for each in PASSING if each not in (kind, "duplicate")])
    place = _place(second, options, chance)
    fault = place | _settings(second, options, place, chance)
    retry_cnt = fault.pop("retry_cnt", None)
    if retry_cnt and kind not in (*HOLES, *MISCONFIGURED):  # those would then be retried for ever
        options = options | {"retry_cnt": retry_cnt}
    return second, options | {f"{key}2": value for key, value in fault.items()}


def _workload(kind, chance):
    pick = chance.choice
    options = {
        "op": pick(_MIXES),
        "size": pick([64, 1024, 4096, 16384, 65536]),
        "mtu": pick([1024, 1024, 4096]),
        "depth": pick([1, 2, 8, 32]),
        "qps": pick([1, 1, 1, 2, 4]),
        "both": pick([0, 0, 0, 1]),
        "ipv6": pick([0, 0, 1]),
        "delay": pick(["1us", "5us", "50us"]),
        "gbps": pick([1, 10, 100]),
        "cpu": pick([100, 1500]),
        "think": pick([0, 0, "50us"]),
        "hz": pick([250, 250, 1000, 1000000]),
        "timeout": pick([14, 14, 18]),
        "retry_cnt": pick([3, 6, 6]),
        "packets": 6000,
        "duration": "60s",
    }
    if kind in (*RNR, "short-receive"):
        options["op"] = pick(["send", "send,write", "send,write-imm", "send,read"])
    if kind in BAD_ACCESSES:
        options["op"] = pick([mix for mix in _MIXES if mix != "send"])
    if kind in ("mtu-hole", "mtu-mismatch"):
        options["op"] = pick(["write", "send", "read", "write,send,read"])
        options |= {"size": pick([8192, 65536]), "mtu": 4096}
    if kind in _ONE_REQUESTER:
        options["both"] = 0
    if chance.random() < 0.5:
        options["min_size"] = 1
    packets_each = -(-options["size"] // options["mtu"])
    options["messages"] = max(3, min(60, 400 // (options["qps"] * packets_each)))
    if options["qps"] == 1 and chance.random() < 0.1:
        options["psn"] = 2**24 - chance.randint(1, 50)
    return options


def _place(kind, options, chance):
    """Return whose packets a fault of the link hits, on which half, and which of them."""
    sender = _SENDERS.get(kind, chance.choice("ab"))
    place = {"from": sender, "half": chance.choice("ab")}
    if kind in _AT_ONE_PACKET:
        sent = simulate(options | {"taps": ""})[sender]["counters"]["SENT_PKTS"]
        return place | {"fault": kind.partition("-")[0], "nth": chance.randint(1, max(sent, 1))}
    return place if kind in _SENDERS else {}


def _settings(kind, options, place, chance):
    pick = chance.choice
    by_kind = {
        "sniffer-drop": {"fault": kind, "from": "ab", "chance": pick([0.003, 0.02])},
        "random-loss": {"fault": "drop", "chance": pick([0.003, 0.02]), "retry_cnt": 7},
        "reorder": {"hold": pick(["3us", "20us", "200us"])},
        "duplicate": {"hold": pick(["100ns", "2us", "20us"])},
        "blackhole": {"from": pick([place.get("from"), "ab"])},
        "mtu-hole": {"fault": kind, "above": 1514},
        "rnr": {
            "receives": pick([1, 2, 8]),
            "repost": pick(["100us", "2ms", "20ms"]),
            "min_rnr_timer": pick([1, 12, 12, 20]),
            "messages": 12,
        },
        "rnr-exceeded": {
            "receives": pick([0, 2]),
            "repost": -1,
            "rnr_retry": pick([0, 1, 3, 6]),
            "min_rnr_timer": pick([1, 12, 20]),
        },
        **{
            name: {"fault": name, "nth": chance.randint(1, options["messages"] // 2)} for name in BAD_ACCESSES
        },
        "short-receive": {"receive_size": options["size"] // 2},
        "psn-behind": {"psn_error": pick([1, 100, 1000000])},
        "psn-ahead": {"psn_error": -pick([1, 100, 1000000])},
        "pkey": {"fault": kind},
        "mtu-mismatch": pick([{"mtu_b": 1024}, {"mtu": 1024, "mtu_b": 4096}]),
        "short-timeout": {
            "timeout": pick([8, 10]),
            "delay": pick(["5ms", "12ms"]),
            "retry_cnt": 7,
            "messages": 6,
        },
    }
    return by_kind.get(kind, {})
