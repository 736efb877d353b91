"""The text by which perftest and the ibv_*_pingpong programs introduce their QPs over TCP."""

import re

PORT = 18515
DONE = b"done\0"
PINGPONG_SIZE, PERFTEST_SIZE, PERFTEST_LOCAL_SIZE = 52, 108, 59  # the last has no GID


def _pattern(text: bytes) -> re.Pattern[bytes]:
    return re.compile(text.replace(b"X", b"[0-9a-f]"))


PINGPONG = _pattern(rb"(X{4}:X{6}:X{6}:X{32})\0")
PERFTEST = _pattern(rb"(X{4}:X{4}:X{6}:X{6}:X{8}:X{16}:(?:X{8}|(?:XX:){16}X{8}:))\0")


def spelt(text: bytes) -> bytes:
    """Return the bytes that a bootstrap's hexadecimal text spells out."""
    return bytes.fromhex(text.replace(b":", b"").decode())


def pingpong_text(qp: int, psn: int, gid: bytes) -> bytes:
    return f"0000:{qp:06x}:{psn:06x}:{gid.hex()}\0".encode()


def perftest_text(qp: int, psn: int, gid: bytes, key: int, address: int, reads: int = 0) -> bytes:
    return f"0000:{reads:04x}:{qp:06x}:{psn:06x}:{key:08x}:{address:016x}:{gid.hex(':')}:00000000:\0".encode()
