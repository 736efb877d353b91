"""ibscope's own client and server, which verify every byte.

The server offers memory to write, noise to read, and a digest of all the payload that it has taken in.
The client compares what it reads with the noise, and at the end the digest with its own.
"""

import struct
import zlib
from collections.abc import Iterator

from ibscope.traffic.endpoints.verbs import Receives, Region, Work
from ibscope.traffic.generate import workload
from ibscope.traffic.peer.load import LONGEST_SLICE, Load, Noise, right_of
from ibscope.traffic.peer.roles import Buffer, Job, Program, Refused, Role
from ibscope.traffic.scenario.schema import ATOMICS, MEMORY_SLOTS

MAGIC = b"ibs1"
REQUEST = struct.Struct(">4sBxxxII")  # flags, the first PSN or NO_PSN, and the bytes to write
REPLY = struct.Struct(">4sIQI")  # the first key, the first address, and the bytes to write
ECHO = 1  # This flag makes the server send each SEND back.
UNREADY = 2  # This flag makes the server post no receive buffer.
NO_PSN = 0xFFFFFFFF
USUAL_BYTES = 1 << 20
_WITHOUT_PAYLOAD = frozenset({"read", "flush", *ATOMICS})
_DIGEST = struct.Struct(">QI")
_WORD = 256  # Atomics use this many bytes, just before the memory to write.
_NOISE_BYTES, _APART = 1 << 32, 1 << 36
# Its keys follow the first: one that a SEND may invalidate, the noise's and the digest's.
_WINDOW, _NOISE, _DIGEST_KEY = 0x100, 0x200, 0x300


def offered(private: bytes) -> dict[str, Buffer]:
    """Return the buffers that a server's private data offers. `read` holds noise, and cannot be written."""
    if not private.startswith(MAGIC) or len(private) < REPLY.size:
        raise Refused("the server is not `ibscope serve`; name its program with --program")
    _, key, address, length = REPLY.unpack_from(private)
    buffers = {
        "atomic": Buffer(key, address, 8),
        "write": Buffer(key, address + _WORD, length),
        "read": Buffer(key + _NOISE, address + _APART, _NOISE_BYTES),
        "digest": Buffer(key + _DIGEST_KEY, address + 2 * _APART, _DIGEST.size),
    }
    return {name: buffer.checked() for name, buffer in buffers.items()}


class _Digest:
    def __init__(self) -> None:
        self.size = self.crc = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self.crc = zlib.crc32(data, self.crc)

    def __getitem__(self, part: slice) -> bytes:
        return _DIGEST.pack(self.size, self.crc)[part]


class Client(Load):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._digest, self._atomics, self._noise = _Digest(), 0, Noise(0)
        self._check = Work("read", _DIGEST.size)
        self.application.work.on_fetched = self._on_fetched

    def private_data(self) -> bytes:
        flow = self.job.flow
        slot = workload.slot_size(flow) * any(right_of(op) == "write" for op in flow.op)
        wanted = slot * max(min(MEMORY_SLOTS, 16 * USUAL_BYTES // max(slot, 1)), 1)
        return REQUEST.pack(MAGIC, 0, NO_PSN if flow.psn is None else flow.psn, wanted)

    def begin(self, private: bytes, now: int) -> None:
        self.buffers = offered(private)
        super().begin(private, now)

    def works(self, now: int) -> Iterator[Work]:
        add = self._digest.add
        for work in super().works(now):
            op, size = work.op, work.size
            if op == "send-inv":
                work.immediate ^= workload.window_key(self.job.flow) ^ self.buffers["write"].key + _WINDOW
            if op in _WITHOUT_PAYLOAD:
                pass
            elif size <= LONGEST_SLICE:
                add(work.data[0:size])
            else:
                for start in range(0, size, LONGEST_SLICE):
                    add(work.data[start : min(start + LONGEST_SLICE, size)])
            yield work
        self._check.key, self._check.address, _ = self.buffers["digest"]
        yield self._check

    def _on_fetched(self, work: Work, offset: int, data: bytes) -> None:
        if work is self._check:
            self.totals.verified = not self.problem
            if data != self._digest[:]:
                self._wrong(f"the server's digest differs from that of the {self._digest.size:,} bytes sent")
        elif work.op in ATOMICS:
            if int.from_bytes(data) != self._atomics:
                self._wrong(f"atomic {self._atomics + 1:,} found {int.from_bytes(data):,} in the word")
            self._atomics += 1
        elif work.op == "read":
            start = work.address - self.buffers["read"].address + offset
            if data != self._noise[start : start + len(data)] or offset + len(data) > work.size:
                self._wrong(f"message {self.totals.messages + 1:,} read wrong bytes from offset {offset:,}")

    def _wrong(self, words: str) -> None:
        self.totals.verified, self.problem = False, f"the data is not intact: {words}"

    def on_completed(self, work: Work, now: int) -> None:
        if work is not self._check:
            Load.on_completed(self, work, now)  # This runs for each message, and super() is slow.
        elif not self._is_timed:  # only now is it known that the server has it all
            self.totals.last_time = now


class Server(Role):
    def hear_request(self, private: bytes) -> None:
        """Accept any client, though only ibscope's can read the reply."""
        is_ours = private.startswith(MAGIC) and len(private) >= REQUEST.size
        _, flags, psn, length = REQUEST.unpack_from(private) if is_ours else (b"", 0, NO_PSN, USUAL_BYTES)
        application, chance = self.application, self.job.chance
        if flags & ECHO:
            application.receive_size, application.on_received = USUAL_BYTES, self._echo
        if flags & UNREADY:
            application.receives = Receives(0)
        self.set_aside(length + _WORD + 5 * USUAL_BYTES * bool(flags & ECHO))
        self.expected_psn = psn if psn < 1 << 24 else None
        key, address = chance.getrandbits(31), chance.randrange(1 << 8, 1 << 10) * _APART
        self._reply = REPLY.pack(MAGIC, key, address, length)
        buffers, self._digest, self._echoing = offered(self._reply), _Digest(), 0
        memory, regions = (
            Region(address, _WORD + length, bytearray(_WORD + length)),
            application.memory.regions,
        )
        regions[key] = regions[key + _WINDOW] = memory
        for name, content in (("read", Noise(0)), ("digest", self._digest)):
            regions[buffers[name].key] = Region(*buffers[name][1:], content, frozenset(["read"]))
        self._digest_key = buffers["digest"].key
        application.on_invalidated = lambda invalid: regions.update({key + _WINDOW: memory})
        application.on_payload, application.on_read = self._count, self._count_read

    def private_data(self) -> bytes:
        return self._reply

    def _count(self, data: bytes) -> None:
        self._digest.add(data)
        self.count_payload(data)

    def _count_read(self, key: int, size: int) -> None:
        if key != self._digest_key:
            self.count_read(key, size)

    def _echo(self, data: bytes, now: int) -> None:
        def done(_: int) -> None:
            self._echoing -= len(data) + _WORD

        self._echoing += len(data) + _WORD
        if self._echoing > 4 * USUAL_BYTES:
            self.problem = "the client does not take its echoes"
        self.application.work.post(Work("send", len(data), data, now, on_done=done))


class Own(Program):
    name = "ibscope"
    client, server = Client, Server
    meaning = "ibscope at both ends: any verbs, with every byte verified"
    port = 7471


PROGRAMS = [Own()]
