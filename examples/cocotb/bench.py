"""Tests write_responder.v with ibscope's conformance suite and its peer. Run it as: python bench.py"""

import sys
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.queue import Queue
from cocotb.simtime import get_sim_time
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, Event, FallingEdge, First, RisingEdge, Timer
from cocotb_tools.runner import get_results, get_runner

from ibscope import conformance, simulation

FLOW = {"src_qp": 17, "dst_qp": 18, "psn": 100, "rkey": 7, "address": 0x1000, "mtu": 256, "op": "write"}
TIMEOUT_NS = 40_000


def now():
    return round(get_sim_time("ns"))


class Wires:
    """Carries whole frames to and from the design's two byte streams."""

    def __init__(self, dut):
        self.dut, self.inbound, self.outbound, self.has_frame = dut, Queue(), [], Event()
        dut.rx_valid.value, dut.check_icrc.value = 0, 1
        Clock(dut.clk, 2, "ns", impl="gpi").start()
        cocotb.start_soon(self._drive())
        cocotb.start_soon(self._watch())

    async def _drive(self):
        dut = self.dut
        while frame := await self.inbound.get():
            await FallingEdge(dut.clk)
            while not dut.rx_ready.value:
                await FallingEdge(dut.clk)
            for place, byte in enumerate(frame, 1):
                dut.rx_data.value, dut.rx_valid.value, dut.rx_last.value = byte, 1, place == len(frame)
                await FallingEdge(dut.clk)
            dut.rx_valid.value = 0

    async def _watch(self):
        dut = self.dut
        while True:
            await RisingEdge(dut.tx_valid)
            frame, is_whole = bytearray(), False
            while not is_whole:
                await FallingEdge(dut.clk)
                frame.append(int(dut.tx_data.value))
                is_whole = bool(dut.tx_last.value)
            self.outbound.append(bytes(frame))
            self.has_frame.set()

    async def reset(self, case=None):
        self.dut.reset.value = 1
        await ClockCycles(self.dut.clk, 2)
        self.dut.reset.value = 0

    async def now(self):
        return now()

    async def send(self, frame):
        self.inbound.put_nowait(frame)

    async def receive(self, until):
        if not self.outbound and until > now():
            self.has_frame.clear()
            await First(self.has_frame.wait(), Timer(until - now(), "ns"))
        frames, self.outbound = self.outbound, []
        return frames


class Device:
    """The suite blocks, so it runs in cocotb's bridge thread, and `resume` calls back into the simulator."""

    def __init__(self, wires):
        self.now, self.send, self.receive = resume(wires.now), resume(wires.send), resume(wires.receive)


async def judge(wires, patterns=()):
    target = simulation.SimulatedTarget(
        Device(wires), {"flow": [FLOW]}, restart=resume(wires.reset), timeout_ns=TIMEOUT_NS
    )
    await wires.reset()
    results = await bridge(lambda: list(target.run_all(conformance.cases(patterns))))()
    return {each.name: each for each in results if each.verdict != "not-applicable"}


@cocotb.test()
async def the_design_keeps_the_rules(dut):
    results = await judge(Wires(dut))
    for each in results.values():
        cocotb.log.info("%-22s %s %s", each.name, each.verdict, each.reason)
    assert {"gap-nak", "duplicate-acked", "bad-icrc", "bad-key-write"} <= results.keys()
    assert all(each.verdict == "pass" for each in results.values())


@cocotb.test()
async def the_suite_notices_a_missing_icrc_check(dut):
    wires = Wires(dut)
    dut.check_icrc.value = 0
    assert (await judge(wires, ["bad-icrc"]))["bad-icrc"].verdict == "fail"


@cocotb.test()
async def writes_survive_a_lost_packet(dut):
    flow = FLOW | {"size": 1000, "count": 4, "payload": "ibscope!"}
    client = simulation.Peer({"flow": [flow], "fault": [{"kind": "drop", "packet": 6}]}, "client")
    wires, arrived = Wires(dut), []
    await wires.reset()
    end = now() + 10 * TIMEOUT_NS
    while not client.is_done and now() < end:
        for frame in client.exchange(arrived, now()):
            await wires.send(frame)
        if not client.is_done:
            arrived = await wires.receive(end if client.deadline_ns is None else min(client.deadline_ns, end))
    assert (client.result.messages, client.result.problems) == (4, [])
    assert client.result.repeats
    assert bytes(int(dut.memory[place].value) for place in range(1000)) == b"ibscope!" * 125


if __name__ == "__main__":
    runner = get_runner("icarus")
    runner.build(sources=[Path(__file__).with_name("write_responder.v")], hdl_toplevel="write_responder")
    tests, failures = get_results(runner.test(test_module="bench", hdl_toplevel="write_responder"))
    sys.exit(failures or not tests)
