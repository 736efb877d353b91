"""Writes a benchmark's capture to standard output: python benchmarks/captures.py KIND PACKETS"""

import struct
import sys
from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random

import numpy as np
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Packet

from ibscope import layers as ib
from ibscope.capture import blocks
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.scenario.drafts import Draft
from ibscope.wire.checksums import icrc
from ibscope.wire.numbers import ROCE_V2_IPV4

CONNECTIONS = 256
_MESSAGE = ("WRITE First", *["WRITE Middle"] * 5, "WRITE Last", "Acknowledge")
_MTU = 4096
_RECORD, _IP, _TRANSPORT, _QP, _PSN = 16, 14, 34, 47, 51  # a record header's size, and places in a frame
_START_NS = 1_700_000_000 * 10**9
_SPACING_NS = 350  # about 100 Gb/s
_STORM_PORTS, _STORM_SPACING_NS = 4, 10_000


def _hosts(connection: int, reverse: bool) -> Packet:
    ends = (1 + connection % 16, 101 + connection // 16)
    source, destination = reversed(ends) if reverse else ends
    ethernet = Ether(src=f"02:00:00:00:00:{source:02x}", dst=f"02:00:00:00:00:{destination:02x}")
    return ethernet / IP(src=f"192.0.2.{source}", dst=f"192.0.2.{destination}", tos=0x6A, flags="DF")


def _roce_frame(connection: int, operation: str) -> bytes:
    is_ack = operation == "Acknowledge"
    bth = ib.BTH(opcode=f"RC {operation}", destqp=0x100 + 2 * connection + is_ack, ackreq="Last" in operation)
    frame = _hosts(connection, is_ack) / UDP(sport=0xC000 + connection) / bth
    if operation == "WRITE First":
        frame /= ib.RETH(va=0x7F00_0000_0000, r_key=connection, dmalen=_MTU * (len(_MESSAGE) - 1))
    return bytes(frame / (ib.AETH() if is_ack else Random(connection).randbytes(_MTU)))


def _sealed(record: bytearray, start: int, end: int) -> None:
    crc = icrc(record, ROCE_V2_IPV4, start + _RECORD + _IP, start + _RECORD + _TRANSPORT + 8, end - 4)
    struct.pack_into("<I", record, end - 4, crc)


def _roce(
    packets: int, snapshot: int | None, connections: int = CONNECTIONS, loss: float = 0, lifetime: int = 0
) -> Iterator[bytes]:
    """Each round, every connection writes one message and has it acknowledged. There is no CM.

    With a `lifetime`, new connections replace them all after so many rounds.
    """
    frames = {
        step: [_roce_frame(connection, step) for connection in range(CONNECTIONS)] for step in set(_MESSAGE)
    }
    kinds = {
        step: [blocks.pcap_record(frame[:snapshot], len(frame), 0, True) for frame in frames[step]]
        for step in frames
    }
    records = [
        kinds[step][connection % CONNECTIONS] for step in _MESSAGE for connection in range(connections)
    ]
    edges, data_packets = np.cumsum([0, *map(len, records)]), len(_MESSAGE) - 1
    block, random = bytearray(b"".join(records)), np.random.default_rng(1)

    def patch(target: bytearray, starts: np.ndarray, values: np.ndarray, dtype: str, size: int) -> None:
        cells = np.frombuffer(target, np.uint8)
        for place, column in enumerate(values.astype(dtype).view(np.uint8).reshape(-1, 4)[:, -size:].T):
            cells[starts + place] = column

    steps, owners = np.divmod(np.arange(len(records)), connections)
    patch(block, edges[:-1] + _RECORD + _QP, 0x100 + 2 * owners + (steps == data_packets), ">u4", 3)
    patch(block, edges[:-1] + _RECORD + _TRANSPORT, 0xC000 + owners % 16381, ">u4", 2)
    psns = random.integers(1 << 24, size=connections)[owners] + np.minimum(steps, data_packets - 1)
    sealed = np.arange(0 if snapshot is None else data_packets * connections, len(records))
    done = rounds = 0
    while done < packets:
        if lifetime and rounds % lifetime == 0:
            qps = 0x100 + 2 * (owners + rounds // lifetime * connections) + (steps == data_packets)
            patch(block, edges[:-1] + _RECORD + _QP, qps, ">u4", 3)
            psns = psns + random.integers(1 << 24, size=connections)[owners]
        rounds += 1
        patch(block, edges[:-1] + _RECORD + _PSN, psns, ">u4", 3)
        for start, end in zip(edges[sealed].tolist(), edges[sealed + 1].tolist(), strict=True):
            _sealed(block, start, end)
        # A message's last packet is never the lost one, so each loss draws a NAK and a rewind.
        victims = np.flatnonzero(random.random(connections) < loss * data_packets)
        lost = random.integers(data_packets - 1, size=len(victims)) * connections + victims
        output, starts = _with_losses(block, edges, lost, connections)
        count = min(packets - done, len(starts) - 1)
        seconds, fraction = np.divmod(_START_NS + _SPACING_NS * np.arange(done, done + count), 10**9)
        patch(output, starts[:count], seconds, "<u4", 4)
        patch(output, starts[:count] + 4, fraction, "<u4", 4)
        yield bytes(memoryview(output)[: starts[count]])
        done, psns = done + count, psns + data_packets


def _with_losses(
    block: bytearray, edges: np.ndarray, lost: np.ndarray, connections: int
) -> tuple[bytearray, np.ndarray]:
    """The round with the NAKs and rewinds before its ACKs. Every other loss is before the capture point."""
    acks, unseen, recovery = len(edges) - 1 - connections, np.sort(lost[lost % 2 == 0]), []
    for record in lost.tolist():
        ack = acks + record % connections
        nak, psn = block[edges[ack] : edges[ack + 1]], edges[record] + _RECORD + _PSN
        nak[_RECORD + _PSN : _RECORD + _PSN + 4] = block[psn : psn + 3] + b"\x60"
        _sealed(nak, 0, len(nak))
        recovery += [
            nak,
            *(block[edges[again] : edges[again + 1]] for again in range(record, acks, connections)),
        ]
    seen = [
        block[start:stop]
        for start, stop in zip([0, *edges[unseen + 1]], [*edges[unseen], edges[acks]], strict=True)
    ]
    sizes = np.diff(edges)
    sizes = np.concatenate(
        [[0], np.delete(sizes[:acks], unseen), np.array([*map(len, recovery)], int), sizes[acks:]]
    )
    return bytearray().join([*seen, *recovery, block[edges[acks] :]]), np.cumsum(sizes)


def _iwarp_frames() -> Iterator[bytes]:
    """After the start-up, each round is seven full-size Write segments with CRCs, and a TCP ACK."""
    sent = [[0, 0] for _ in range(CONNECTIONS)]

    def sender(connection: int, side: int, flags: str, data: bytes) -> Callable[[], bytes]:
        ports = (40000 + connection, 4420)
        tcp = TCP(sport=ports[side], dport=ports[1 - side], flags=flags, window=65535, chksum=0)
        frame, numbers = bytearray(bytes(_hosts(connection, bool(side)) / tcp / data)), sent[connection]

        def send() -> bytes:
            struct.pack_into(">II", frame, _TRANSPORT + 4, numbers[side], numbers[1 - side])
            numbers[side] += len(data) + ("S" in flags)
            return bytes(frame)

        return send

    opening = [
        (0, "S", b""),
        (1, "SA", b""),
        (0, "PA", bytes(ib.MPARequest())),
        (1, "PA", bytes(ib.MPAReply())),
    ]
    yield from (sender(connection, *step)() for step in opening for connection in range(CONNECTIONS))
    data = Random(1).randbytes(1440)
    writes = [
        ib.FPDU() / ib.DDPTagged(last=part == 6, stag=1, offset=1440 * part) / data for part in range(7)
    ]
    steps = [*((0, "PA", bytes(write)) for write in writes), (1, "A", b"")]
    senders = [sender(connection, *step) for step in steps for connection in range(CONNECTIONS)]
    while True:
        yield from (send() for send in senders)


def _iwarp(packets: int) -> Iterator[bytes]:
    for time, frame in zip(count(_START_NS, _SPACING_NS), islice(_iwarp_frames(), packets)):
        yield blocks.pcap_record(frame, len(frame), time, True)


def _nvme(packets: int) -> Iterator[bytes]:
    """32 queues of depth 8 do 4 KiB reads and in-capsule writes, three to one."""
    flow = {"protocol": "nvme", "op": ["read"] * 3 + ["write"], "mtu": 4096, "qps": 32, "depth": 8}
    tables = {"flow": [flow | {"count": "endless"}], "link": {"speed": "100G"}}
    frames = (frame for batch in Generator(load_scenario(Draft(tables))).batches() for frame in batch.each())
    for frame in islice(frames, packets):
        yield blocks.pcap_record(frame.data, len(frame.data), frame.time_ns, True)


def _pauses(packets: int) -> Iterator[bytes]:
    """Four ports renew their pauses of priority 3 in no fixed order. One frame in a hundred lifts a pause."""
    frames = [
        bytes(
            Ether(src=f"02:00:00:00:01:{port:02x}", dst="01:80:c2:00:00:01")
            / ib.PFC(enable=1 << 3, quanta3=quanta)
        ).ljust(60, b"\0")
        for quanta in (0xFFFF, 0)
        for port in range(_STORM_PORTS)
    ]
    random = Random(1)
    for time in islice(count(_START_NS, _STORM_SPACING_NS), packets):
        frame = frames[random.randrange(_STORM_PORTS) + _STORM_PORTS * (random.random() < 0.01)]
        yield blocks.pcap_record(frame, len(frame), time, True)


KINDS: dict[str, Callable[[int], Iterator[bytes]]] = {
    "snapped": lambda packets: _roce(packets, 128),
    "lossy": lambda packets: _roce(packets, 128, loss=0.001),
    "crowded": lambda packets: _roce(packets, 128, 100_000, 0.001),
    "churning": lambda packets: _roce(packets, 128, loss=0.001, lifetime=8),
    "whole": lambda packets: _roce(packets, None),
    "iwarp": _iwarp,
    "nvme": _nvme,
    "pauses": _pauses,
}

if __name__ == "__main__":
    sys.stdout.buffer.write(blocks.pcap_header(1, True))
    sys.stdout.buffer.writelines(KINDS[sys.argv[1]](int(sys.argv[2])))
