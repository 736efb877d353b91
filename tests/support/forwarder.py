"""A small lossless switch: python forwarder.py INPUT OUTPUT LINK_SPEED [FLAW]

It has a queue for each priority, obeys PFC from the output, and marks CE on a long queue. A flaw breaks
one of those. It forwards untagged IPv4, and shares no code with ibscope.
"""

import select
import socket
import struct
import sys
import time
from collections import deque

MARK_ABOVE, TINY_BUFFER, PAUSE_ABOVE = 50, 120, 100


def with_tos(frame, tos):
    header = frame[14:15] + bytes([tos]) + frame[16:24] + b"\0\0" + frame[26:34]
    checksum = -int.from_bytes(header) % 0xFFFF
    return frame[:14] + header[:10] + checksum.to_bytes(2) + header[12:] + frame[34:]


def opened(name, ethertype):
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    port.setsockopt(socket.SOL_SOCKET, 33, 16 << 20)  # SO_RCVBUFFORCE
    port.bind((name, ethertype))
    return port


def pfc(priority, quanta):
    times = [quanta * (each == priority) for each in range(8)]
    return bytes.fromhex("0180c2000001 020000000099 8808") + struct.pack(
        ">10H26x", 0x101, 1 << priority, *times
    )


def main(inward, outward, speed, flaw=""):
    inward, outward = opened(inward, 0x0800), opened(outward, 0x8808)
    queues, paused_until, upstream = [deque() for _ in range(8)], [0] * 8, set()
    print("forwarding", file=sys.stderr, flush=True)
    while True:
        ready = select.select([outward, inward], [], [], 0.002)[0]
        now = time.monotonic()
        if outward in ready:
            _, chosen, *quanta = struct.unpack_from(">10H", outward.recv(100), 14)
            for priority in range(8):
                if flaw != "ignores-pause" and (chosen >> priority & 1 or flaw == "pauses-all"):
                    paused_until[priority] = now + max(quanta) * 512 / float(speed)
        elif ready:
            frame = inward.recv(10000)
            queue, tos = queues[frame[15] >> 5], frame[15]
            if flaw == "always-marks" or (len(queue) > MARK_ABOVE and flaw != "never-marks"):
                tos |= 3
            if flaw != "drops-when-paused" or len(queue) < TINY_BUFFER:
                queue.append(with_tos(frame, tos & 3 if flaw == "clears-dscp" else tos))
        for priority, queue in enumerate(queues):
            while queue and now >= paused_until[priority]:
                outward.send(queue.popleft())
            if (len(queue) > PAUSE_ABOVE) != (priority in upstream) and flaw == "pauses-upstream":
                upstream ^= {priority}
                inward.send(pfc(priority, 0xFFFF * (priority in upstream)))


if __name__ == "__main__":
    main(*sys.argv[1:])
