"""Generated rings whose QPs all start at PSN 0, and the captures that their hosts would take."""

import random

import ibscope
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.scenario.drafts import Draft

STEPS, SIZE, MTU, DELAY_NS = 14, 32768, 4096, 2000


def address(host):
    return f"192.0.2.{host + 1}"


def written(path, flows, seed=0, speed="100G", **more):
    tables = {"flow": flows, "seed": seed, "link": {"speed": speed}, "capture": {"snaplen": 128}}
    Generator(load_scenario(Draft(tables | more))).write(path)
    return path


def ring(path, seed, fault=None):
    """Write a ring of random size, speed and jitter. Return its hosts, its culprit and a healthy step."""
    chance = random.Random(seed)
    hosts, qps, gbps = chance.choice([3, 4, 6, 8]), chance.choice([1, 2, 4]), chance.choice([25, 100, 400])
    culprit, transfer_ns = chance.randrange(hosts), 8 * SIZE * qps // gbps
    compute_ns = int(transfer_ns * chance.uniform(0.05, 1))
    step_ns = transfer_ns + DELAY_NS + compute_ns
    jitter_ns = int(step_ns * chance.uniform(0.02, 0.1))
    compute, speeds = [compute_ns] * hosts, [gbps] * hosts
    compute[culprit] += step_ns // 5 * (fault == "straggler")
    speeds[culprit] /= 1 + (fault == "slow-link")
    flow = {"pattern": "ring", "hosts": hosts, "qps": qps, "size": SIZE, "mtu": MTU, "count": STEPS, "psn": 0}
    flow |= {"compute": [f"{each}ns" for each in compute], "jitter": f"{jitter_ns}ns"}
    written(path, [flow | {"speeds": [f"{each}G" for each in speeds]}], seed, f"{gbps}G")
    return [address(host) for host in range(hosts)], address(culprit), step_ns + jitter_ns // 2


def split(path, hosts, filter="frame.number > 0"):
    """Return a folder with each host's part of the capture."""
    folder = path.with_suffix(".d")
    folder.mkdir()
    for host in hosts:
        ibscope.write(folder / f"{host}.pcap", ibscope.open(path).packets(f"ip.addr == {host} and {filter}"))
    return folder
