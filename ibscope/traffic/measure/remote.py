"""The two ends of a measurement between hosts. They talk through the device, so they need no addresses.

The sender asks in a UDP datagram with the first flow's addresses, and the listener answers to the MAC that
the question came from. The sender repeats a question until it is answered.
"""

import json
import os
import select
import struct
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ibscope.errors import PortError
from ibscope.ports import packet_socket
from ibscope.ports.packet_socket import DROP, JUMP_IF_EQUAL, LOAD_HALF, RETURN, PacketSocket
from ibscope.traffic.measure import constants as c
from ibscope.traffic.measure.receiver import Arrivals, Receiver, trial_of
from ibscope.traffic.measure.results import Measurement, Trial
from ibscope.traffic.measure.tables import Tables
from ibscope.traffic.measure.templates import with_frame_size
from ibscope.traffic.scenario.plan import Planner
from ibscope.traffic.scenario.schema import Scenario
from ibscope.traffic.sending.port import Port
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n

MOST_FLOWS = 16  # Their counts fit one frame.
_UDP_PORT, _MAGIC = 4792, b"ibscope measure 1\n"
_ATTEMPTS, _WAIT_SECONDS = 40, 0.25
_SILENCE_SECONDS = 30
_SENDING = [c.SENT, c.OCTETS, c.FIRST_NS, c.LAST_NS, c.PAUSED_NS]
_TO_OUR_PORT = (
    (LOAD_HALF, 0, 0, offsets.ETHERNET_TYPE),
    (JUMP_IF_EQUAL, 0, 2, n.ETHERTYPE_IPV4),
    (LOAD_HALF, 0, 0, inet.ETHERNET_SIZE + inet.IPV4_SIZE + offsets.UDP_DPORT),
    (JUMP_IF_EQUAL, 2, 3, _UDP_PORT),
    (LOAD_HALF, 0, 0, inet.ETHERNET_SIZE + inet.IPV6_SIZE + offsets.UDP_DPORT),
    (JUMP_IF_EQUAL, 0, 1, _UDP_PORT),
    (RETURN, 0, 0, 0xFFFF),
    DROP,
)


def _digest(tables: Tables) -> int:
    """Return a number that differs if the two hosts expect different packets."""
    covered = (
        tables.frames[start + bth : start + end + n.ICRC_SIZE]
        for start, bth, end in tables.templates[:, [c.FRAME, c.BTH, c.ICRC]].tolist()
    )
    return zlib.crc32(
        b"".join([*covered, *(each.astype("<i8").tobytes() for each in (tables.streams, tables.cycles))])
    )


class Line:
    """Carries messages over a port."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self._socket = PacketSocket()
        packet_socket.attach_filter(self._socket, _TO_OUR_PORT)
        self._socket.join(port.index, packet_socket.PROMISCUOUS)
        self._socket.attach_for_traffic(port.name)

    def send(self, path: inet.Path, message: dict[str, Any]) -> None:
        body = _MAGIC + zlib.compress(json.dumps(message).encode())
        datagram = struct.pack(">4H", _UDP_PORT, _UDP_PORT, inet.UDP_SIZE + len(body), 0) + body
        path = path._replace(source_mac=self.port.mac, tos=0, priority=0)
        frame = bytearray(inet.ethernet(path, path.ip_ethertype) + inet.ip_packet(path, n.IP_UDP, datagram))
        inet.repair_transport(frame, inet.layout_of(frame))
        try:
            self._socket.send(frame)
        except OSError:  # A message that a full queue refuses is asked for again.
            self.port.check_link()

    def receive(self, seconds: float) -> tuple[dict[str, Any], bytes] | None:
        """Return a message and the MAC that it came from, or None if none came in time."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and select.select([self._socket], [], [], left)[0]:
            try:
                frame = self._socket.recv(2048)
                message = json.loads(zlib.decompressobj().decompress(frame.partition(_MAGIC)[2], 1 << 16))
            except OSError:
                self.port.check_link()
            except (ValueError, zlib.error, RecursionError):
                continue
            else:
                if isinstance(message, dict):
                    return message, frame[6:12]
        return None

    def close(self) -> None:
        self._socket.close()


class Remote:
    """The sender's view of the listener."""

    def __init__(self, port: Port, path: inet.Path) -> None:
        self._line, self._path = Line(port), path
        self._run, self._number = os.urandom(4).hex(), 0
        self.next_hop = path.destination_mac

    def ask(self, what: str, attempts: int = _ATTEMPTS, **values: Any) -> dict[str, Any]:
        self._number += 1
        for _ in range(attempts):
            self._line.send(self._path, {"run": self._run, "ask": what, "number": self._number, **values})
            while heard := self._line.receive(_WAIT_SECONDS):
                if heard[0].get("run") == self._run and heard[0].get("answer") == self._number:
                    if "refusal" in heard[0]:
                        raise PortError("the listener has other flows; give both hosts the same scenario")
                    self.next_hop = heard[1]
                    return heard[0]
        raise PortError(
            f"no listener answers on {self._line.port.name}; give a second -i to receive on, or run "
            "`ibscope measure SCENARIO -i PORT --listen` on the other host"
        )

    def begin(self, tables: Tables, frame_size: int | None, psn_offset: int) -> None:
        self.ask(
            "begin",
            frame_size=frame_size,
            psn_offset=psn_offset,
            digest=_digest(tables),
            packets=tables.lanes[:, c.PACKETS].tolist(),
            offered_pps=[round(each, 3) or each for each in tables.offered_pps],
        )

    def arrivals(self, what: str = "count", **values: Any) -> Arrivals:
        answer = self.ask(what, **values)
        return Arrivals(np.array(answer["counts"], np.int64), answer["dropped"])

    def end(self, tables: Tables, line_rate: int, overrun_ns: int, is_final: bool) -> Arrivals:
        sending = tables.lanes[:, _SENDING].tolist()
        return self.arrivals("end", sending=sending, outcome=[line_rate, overrun_ns, is_final])

    def close(self) -> None:
        self._line.close()


class Listener:
    """The receiving end. It serves the first sender that greets it, until that one says goodbye."""

    def __init__(self, port: Port, scenario: Scenario, line_rate: int) -> None:
        self.result = Measurement(line_rate, interrupted=True)
        self._scenario, self._port = scenario, port
        self._path = Planner(scenario).connections()[0].ip.reversed()
        self._line = Line(port)
        self._trial: tuple[Tables, Receiver] | None = None

    def serve(self) -> Iterator[None]:
        """Answer the sender, and yield often so that the caller can stop."""
        run, heard_time = None, 0.0
        last: dict[str, Any] = {"answer": 0}
        while self.result.interrupted:
            yield
            if not (heard := self._line.receive(_WAIT_SECONDS)):
                if run and time.monotonic() - heard_time > _SILENCE_SECONDS:
                    raise PortError(f"the sender has been silent for {_SILENCE_SECONDS} s")
                continue
            question, mac = heard
            if question.get("ask") == "hello" and not run:
                run = question.get("run")
            if not run or question.get("run") != run:
                continue
            try:
                if question["number"] > last["answer"]:
                    last = {"run": run, "answer": question["number"], **self._answer(question)}
            except (KeyError, TypeError, ValueError, OverflowError):
                continue  # The message is damaged, and the sender will repeat it.
            heard_time = time.monotonic()
            self._line.send(self._path._replace(destination_mac=mac), last)
            if "refusal" in last:
                raise PortError("the sender has other flows; give both hosts the same scenario")

    def _answer(self, question: dict[str, Any]) -> dict[str, Any]:
        if question["ask"] == "goodbye":
            self.result = replace(self.result, interrupted=False)
        elif question["ask"] == "begin" and not self._trial:
            size = question["frame_size"]
            scenario = with_frame_size(self._scenario, size) if size else self._scenario
            tables = Tables(Planner(scenario).connections(), size, question["psn_offset"])
            if _digest(tables) != question["digest"]:
                return {"refusal": True}
            tables.lanes[:, c.PACKETS], tables.offered_pps = question["packets"], question["offered_pps"]
            self._trial = tables, Receiver(self._port.name, tables, is_local=False)
        elif self._trial:
            tables, receiver = self._trial
            if question["ask"] == "end":
                tables.lanes[:, _SENDING], self._trial = question["sending"], None
                receiver.close()
                trial: Trial = trial_of(tables, receiver.arrivals(), *question["outcome"])
                self.result = replace(self.result, trials=(*self.result.trials, trial))
            arrivals = receiver.arrivals()
            return {"counts": arrivals.counts.tolist(), "dropped": arrivals.dropped}
        return {}

    def close(self) -> None:
        if self._trial:
            self._trial[1].close()
        self._line.close()
