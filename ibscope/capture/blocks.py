"""The bytes of pcap and pcapng headers and records, and of the ERF header."""

import struct
from collections.abc import Iterable, Sequence

from ibscope import limits
from ibscope.capture import constants as record
from ibscope.capture import formats

_USUAL_SNAPLEN = 262144  # the most that libpcap and Wireshark accept


def pcap_header(link: int, nanoseconds: bool) -> bytes:
    magic = formats.PCAP_NANOSECONDS if nanoseconds else formats.PCAP_MICROSECONDS
    return struct.pack("<IHHqII", magic, 2, 4, 0, _USUAL_SNAPLEN, link)


def pcap_record(packet: bytes, length: int, time_ns: int, nanoseconds: bool) -> bytes:
    seconds, fraction = divmod(time_ns, 1_000_000_000)
    fraction = fraction if nanoseconds else fraction // 1000
    return struct.pack("<IIII", min(seconds, 0xFFFFFFFF), fraction, len(packet), length) + packet


def _padded(value: bytes) -> bytes:
    return value + bytes(-len(value) % 4)


def _block(kind: int, body: bytes, options: Sequence[tuple[int, bytes]] = ()) -> bytes:
    body = _padded(body)
    if options:
        body += b"".join(struct.pack("<HH", code, len(value)) + _padded(value) for code, value in options)
        body += bytes(4)
    size = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + size + body + size


def section_block() -> bytes:
    return _block(record.BLOCK_SECTION, struct.pack("<IHHq", formats.PCAPNG_BYTE_ORDER, 1, 0, -1))


def interface_block(link: int, name: str | None = None) -> bytes:
    options = [(formats.OPTION_RESOLUTION, b"\x09")]
    if name:
        options.append((formats.OPTION_NAME, name.encode(errors="replace")[:0xFFFF]))
    return _block(record.BLOCK_INTERFACE, struct.pack("<HxxI", link, limits.PACKET_BYTES), options)


def packet_block(
    packet: bytes, length: int, time_ns: int, interface: int, comments: Iterable[bytes] = ()
) -> bytes:
    head = struct.pack("<5I", interface, time_ns >> 32, time_ns & 0xFFFFFFFF, len(packet), length)
    options = [(formats.OPTION_COMMENT, text) for text in comments] if comments else ()
    return _block(record.BLOCK_PACKET, head + packet, options)


def statistics_block(
    time_ns: int, interface_drops: int | None, system_drops: int | None, span: tuple[int, int] | None = None
) -> bytes:
    counts = {formats.OPTION_INTERFACE_DROPS: interface_drops, formats.OPTION_SYSTEM_DROPS: system_drops}
    options = [(code, struct.pack("<Q", count)) for code, count in counts.items() if count is not None]
    for code, time in zip((formats.OPTION_START, formats.OPTION_END), span or (), strict=False):
        options.append((code, struct.pack("<II", time >> 32, time & 0xFFFFFFFF)))
    return _block(
        record.BLOCK_STATISTICS, struct.pack("<3I", 0, time_ns >> 32, time_ns & 0xFFFFFFFF), options
    )


def erf_header(kind: int, captured: int, length: int, time_ns: int) -> bytes:
    seconds, fraction = divmod(time_ns, 1_000_000_000)
    stamp = struct.pack("<II", round((fraction << 32) / 1_000_000_000), min(seconds, 0xFFFFFFFF))
    sizes = min(captured + record.ERF_SIZE, 0xFFFF), 0, min(length, 0xFFFF)
    return stamp + struct.pack(">BBHHH", kind, record.ERF_VARIABLE_LENGTH, *sizes)
