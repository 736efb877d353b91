"""`ports`, on a made-up sysfs and on a real one."""

import json
import re

import pytest

from ibscope.capture.port_hints import capture_method, netdev_hints, rdma_hints
from ibscope.ports.sysfs import Gid, discover
from support import run
from support.fake_host import ACTIVE, DISABLED, INITIALIZING, POLLING, ROCE_GIDS, FakeHost


@pytest.fixture
def host(tmp_path):
    host = FakeHost(tmp_path)
    host.rdma("mlx5_2", "InfiniBand", gids=[("fe80::2:c903:0:1", "IB/RoCE v1")])
    host.ipoib("ib0", "2:c903:0:1", mode="connected", mtu=65520)
    host.ipoib("ib0.8001", "2:c903:0:1", pkey="0x8001", carrier=0)
    host.rdma("mlx5_10", "Ethernet", gids=ROCE_GIDS, netdev="ens1", rate="25 Gb/sec (1X EDR)")
    host.netdev("ens1", speed=25000, mtu=9000)
    host.netdev("spare", flags="0x1002")
    (host.root / "class/net/bonding_masters").write_text("\n")
    return host


def test_the_table(host):
    lines = [re.sub("  +", "|", line) for line in run("ports", env=host.environment).stdout.splitlines()]
    assert lines[:-1] == [
        "Port|Link layer|State|Rate|LID|MTU|Interface|Capture",
        "mlx5_2|InfiniBand|Active|100 Gb/s (4X EDR)|28|-|ib0 ib0.8001|-i mlx5_2 (runs ibdump)",
        "mlx5_10|Ethernet, RoCE|Active|25 Gb/s|-|-|ens1|-i mlx5_10 (runs ibdump)",
        "ens1|Ethernet|Up|25 Gb/s|-|9000|-|-i ens1 (misses RDMA)",
        "ib0|IPoIB, connected|Up|-|-|65520|-|-i ib0 (misses RDMA)",
        "ib0.8001|IPoIB, datagram|No carrier|-|-|1500|-|-i ib0.8001 (misses RDMA)",
        "spare|Ethernet|Down|-|-|1500|-|-i spare",
        "",
        "Port|Index|GID|RoCE|Interface",
        "mlx5_2|0|fe80::2:c903:0:1|-|-",
        "mlx5_10|0|fe80::2:c9ff:fe00:1|v1|ens1",
        "mlx5_10|1|fe80::2:c9ff:fe00:1|v2|ens1",
        "mlx5_10|2|::ffff:192.0.2.1|v1|ens1",
        "mlx5_10|3|::ffff:192.0.2.1|v2|ens1",
        "",
    ]
    assert lines[-1].startswith("ib0.8001: No carrier: it has not joined the broadcast group")


def test_json_has_numbers_as_numbers(host):
    found = {
        port["name"]: port
        for port in json.loads(run("ports", "--json", env=host.environment).stdout)["ports"]
    }
    wanted = {
        "kind": "rdma",
        "lid": 28,
        "sm_lid": 1,
        "link_speed_bps": 10**11,
        "driver": "mlx5_core",
        "capture": "ibdump",
    }
    assert wanted.items() <= found["mlx5_2"].items()
    assert Gid(**found["mlx5_10"]["gids"][3]) == Gid(3, "::ffff:192.0.2.1", 2, "192.0.2.1", "ens1")
    assert (found["ib0.8001"]["p_key"], found["spare"]["hints"]) == (0x8001, [])


@pytest.mark.parametrize(
    ("link_layer", "state", "rate", "hint"),
    [
        ("InfiniBand", INITIALIZING, "56 Gb/sec (4X FDR)", "Initializing: no subnet manager"),
        (
            "InfiniBand",
            POLLING,
            "10 Gb/sec (4X SDR)",
            "Polling: no link, check the cable and whether the switch",
        ),
        ("InfiniBand", DISABLED, "", "Disabled"),
        ("InfiniBand", ACTIVE, "2.5 Gb/sec (1X SDR)", "1X: the link runs on one lane"),
        ("Ethernet", DISABLED, "40 Gb/sec (4X QDR)", "Down: no link"),
        ("Ethernet", ACTIVE, "40 Gb/sec (4X QDR)", "No routable RoCE v2 GID"),
    ],
)
def test_hints(tmp_path, link_layer, state, rate, hint):
    host = FakeHost(tmp_path)
    host.rdma("mlx5_0", link_layer, state, ROCE_GIDS[:3], rate=rate)
    [found] = rdma_hints(*discover(host.root).rdma)
    assert found.startswith(hint)


def test_ports_without_gids_find_their_interfaces_by_number(tmp_path):
    host = FakeHost(tmp_path)
    for number in (1, 2):
        host.rdma("mlx4_0", "Ethernet", number=number, driver="mlx4_core")
        host.netdev(f"eth{number}", "pci-mlx4_0", dev_port=number - 1, flags="0x1002")
    ports = discover(host.root)
    assert [(port.name, port.netdevs) for port in ports.rdma] == [
        ("mlx4_0:1", ("eth1",)),
        ("mlx4_0:2", ("eth2",)),
    ]
    assert (ports.rdma_port("mlx4_0").number, ports.rdma_port("mlx4_0:2").number) == (1, 2)
    assert netdev_hints(ports.netdevs[0], ports) == ["Down: bring it up with `ip link set eth1 up`"]


def test_software_devices_and_adapters_without_a_sniffer(tmp_path):
    host = FakeHost(tmp_path)
    mac = [("200:0:aa01::", "IB/RoCE v1")]
    host.rdma("irdma0", "Ethernet", gids=mac, netdev="eth1", driver="ice", node_type="4: RNIC")
    host.rdma("rxe0", "Ethernet", driver=None, parent="eth0")
    host.rdma(
        "siw0",
        "Ethernet",
        gids=mac,
        netdev="eth0",
        driver=None,
        node_type="4: RNIC",
        node_desc="Software iWARP stack",
    )
    ports = discover(host.root)
    assert [(port.protocol, capture_method(port), *port.netdevs) for port in ports.rdma] == [
        ("iwarp", "mirror", "eth1"),
        ("roce", "socket", "eth0"),
        ("iwarp", "socket", "eth0"),
    ]
    assert (ports.offloading("eth0"), ports.offloading("eth1").name) == (None, "irdma0")


def test_odd_names_and_unreadable_values_stay_harmless(host):
    host.netdev("a\x1b[2Jb", mtu="many")
    for name in ("state", "rate", "gids/0", "link_layer"):
        (host.root / "class/infiniband/mlx5_2/ports/1" / name).write_bytes(b"\xff\0")
    done = run("ports", env=host.environment)
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)
    assert re.search(r"mlx5_2 +Unknown +Unknown", done.stdout)


def test_a_real_sysfs(lab):
    lab.wire("cut1", "cut2")
    lab.b.run("ip", "link", "set", "cut2", "down")
    found = {port["name"]: port for port in json.loads(lab.a.ibscope("ports", "--json").stdout)["ports"]}
    assert [found[name]["state"] for name in ("lab1", "cut1", "lo")] == ["up", "no-carrier", "down"]
    assert (found["lab1"]["mtu"], found["lab1"]["address"], found["lo"]["link_layer"]) == (
        9000,
        lab.a.mac,
        "loopback",
    )
