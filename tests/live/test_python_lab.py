"""Traffic on ports from Python and from the UI. Run as a script, it is the part that needs a namespace."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ibscope
from ibscope import lab as ports

pytestmark = pytest.mark.usefixtures("home")

A, B = "192.0.2.1", "192.0.2.2"
PATIENT = {"src": A, "timeout": "300ms"}


def send_through_faults():
    flow = {"op": "send", "transport": "ud", "size": 64, "count": 200, "dst_mac": "02:00:00:00:00:02"}
    with (
        ports.impair({"fault": [{"kind": "drop", "every": 10}]}, ["a1", "b1"]) as bridge,
        ports.capture("a0", "tx.pcapng") as tx,
        ports.capture("b0", "rx.pcapng") as rx,
        ports.capture("b0", "awaited.pcap", count=180) as awaited,
    ):
        sent = ports.send({"flow": [flow]}, "a0", side="a", pps=2000).wait(30)
        awaited.wait(30)
        time.sleep(1)  # The last packet is lost, and counts only if the capture outlasts any delay.
    assert (sent.packets, tx.result.packets, rx.result.packets) == (200, 200, 180)
    assert [(each.kind, each.hits) for each in bridge.result.faults] == [("drop", 20)]
    assert [each.lost for each in ibscope.join("tx.pcapng", "rx.pcapng").segments] == [20]


def converse():
    from scapy.all import IP, UDP, Ether, srp1

    from ibscope.layers import AETH, BTH, RETH

    with (
        ports.impair({"fault": [{"kind": "drop", "packet": 3}]}, ["a1", "b1"]),
        ports.serve(None, "b0", address=B, count=1) as server,
    ):
        with ports.connect({"flow": [PATIENT]}, "a0", B) as client:
            pass
        [served] = server.wait(30)
    assert (client.result.messages, client.result.verified, served.peer) == (10, True, A)
    assert client.result.repeats

    manual = {
        "src": A,
        "src_mac": "02:00:00:00:00:01",
        "src_qp": 17,
        "dst_qp": 18,
        "psn": 0,
        "rkey": 7,
        "address": 0,
    }
    request = IP(src=A, dst=B) / UDP() / BTH(destqp=18, ackreq=1) / RETH(r_key=7) / b"data"
    with ports.impair({}, ["a1", "b1"]), ports.serve({"flow": [manual]}, "b0", address=B, program="manual"):
        answer = srp1(Ether(dst="02:00:00:00:00:02") / request, iface="a0", timeout=20, verbose=0)
    assert (answer[BTH].destqp, answer[AETH].msn) == (17, 1)


async def use_the_ui():
    from support.piloting import browsing

    async def start(terminal, key, *answers):
        await terminal.press(key)
        for answer in answers:
            await terminal.enter(answer)
        await terminal.shows("real traffic")
        await terminal.press("y")

    Path("ui.toml").write_text(
        f'[[flow]]\nsrc = "{A}"\ntimeout = "300ms"\n[[fault]]\nkind = "drop"\npacket = 3\n'
    )
    async with browsing() as terminal:
        await terminal.press("5", "O")
        await terminal.enter("ui.toml")
        with ports.serve(None, "b0", address=B):
            await start(terminal, "I", "a1", "b1")
            await terminal.shows("Forwarding between a1 and b1", "#sending")
            await asyncio.to_thread(ports.connect({"flow": [PATIENT]}, "a0", B).wait, 30)
            await terminal.press("x")
            await terminal.shows("hit 1 packet", "#message")
        with ports.serve(None, "a1", address=B):
            await start(terminal, "C", "a0", B, "ibscope")
            await terminal.shows("data verified", "#message")
        subprocess.run(["ip", "address", "add", "198.51.100.2/24", "dev", "b0"], check=True)
        await start(terminal, "L", "b0", "ibscope")
        await terminal.shows("Serving on b0", "#sending")
        flow = PATIENT | {"src": "198.51.100.1", "dst_mac": "02:00:00:00:00:02"}
        await asyncio.to_thread(ports.connect({"flow": [flow]}, "b1", "198.51.100.2").wait, 30)
        await terminal.press("x")
        await terminal.shows("Served 1 connection", "#message")


def browse():
    asyncio.run(use_the_ui())


def wait_on_a_tap():
    subprocess.run(["ip", "tuntap", "add", "tap0", "mode", "tap"], check=True)
    subprocess.run(["ip", "link", "set", "tap0", "up"], check=True)
    assert ports.serve(None, "tap0", address=B).stop() == []


@pytest.mark.parametrize("journey", [send_through_faults, converse, browse, wait_on_a_tap])
def test_a_journey(lab, journey):
    if journey is wait_on_a_tap and not os.path.exists("/dev/net/tun"):
        pytest.skip("this kernel has no tap devices")
    for number, end in enumerate("ab", 1):
        lab.a.run(
            "ip",
            "link",
            "add",
            f"{end}0",
            "address",
            f"02:00:00:00:00:0{number}",
            "type",
            "veth",
            "peer",
            f"{end}1",
        )
        for port in (f"{end}0", f"{end}1"):
            lab.a.run("ip", "link", "set", port, "up")
    tests = f"PYTHONPATH={Path(__file__).parents[1]}"
    done = lab.a.run("env", tests, sys.executable, __file__, journey.__name__, check=False)
    assert done.returncode == 0, done.stderr


def test_a_mistake_is_raised_by_the_call_itself():
    with pytest.raises(ibscope.ScenarioError, match="did you mean size"):
        ports.send({"flow": [{"sise": 1}]}, "nowhere0")
    with pytest.raises(ibscope.IbscopeError, match="nowhere0"):
        ports.capture("nowhere0", "x.pcap")
    assert not os.listdir()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
