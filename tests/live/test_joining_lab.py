"""A real path of namespaces: host, bridge, bridge, host, with tcpdump at three points."""

import json
from itertools import pairwise

import pytest

import ibscope
from support import command


@pytest.mark.parametrize(("lossy", "sense"), [(0, 1), (1, 1), (0, -1)], ids=["first", "second", "way back"])
def test_the_segment_and_the_count_are_those_of_nftables(lab, tmp_path, lossy, sense):
    bridges = lab.bridge(2)
    # Data packets one way or the other: ACKs are shorter, and CM has QP 1.
    match = f"iifname {'left' if sense > 0 else 'right'} udp dport 4791 udp length > 1000"
    rules = (
        f"chain c {{ type filter hook forward priority 0; {match} numgen random mod 25 == 0 counter drop; }}"
    )
    bridges[lossy].run("nft", f"table bridge t {{ {rules}; }}")
    places = [(lab.a, lab.a.port), (bridges[0], "right"), (lab.b, lab.b.port)]
    files = [tmp_path / f"{name}.pcap" for name in ("client", "middle", "server")]
    sniffers = [host.sniffer(path, 128, port) for (host, port), path in zip(places, files, strict=True)]

    server = lab.b.start(*command("serve", "-i", lab.b.port, "-c", 1, "--duration", 60))
    assert server.stderr.readline()
    load = f"--op {'write' if sense > 0 else 'read'} --size 8KiB --mtu 1024 --count 100 --set timeout=300ms"
    done = lab.a.ibscope("generate", "-i", lab.a.port, "--connect", "192.0.2.2", *load.split())
    assert done.returncode == 0, done.stderr
    server.wait(30)
    assert [each.stop() for each in sniffers] == [0, 0, 0]

    listing = json.loads(bridges[lossy].run("nft", "-j", "list", "ruleset").stdout)["nftables"]
    [dropped] = [
        step["counter"]["packets"]
        for each in listing
        for step in each.get("rule", {}).get("expr", ())
        if "counter" in step
    ]
    joined = ibscope.join(
        files[2], files[0], files[1]
    )  # a bridge leaves TTLs alone, so round trips must tell
    losses = [(each.between, each.count) for each in joined.findings if each.code == "packet-loss"]
    assert dropped > 10
    assert losses == [(list(pairwise(map(str, files)))[lossy][::sense], dropped)]
    assert [each.missed for each in joined.points] == [0, 0, 0]
    for point in joined.points[1:]:  # one kernel's clock stamped all three
        assert abs(point.clock.offset_ns) <= point.clock.offset_error_ns
