"""Tries the usual mistakes on a packet whose ICRC is bad, to name the one that gives its value."""

import zlib
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n

_ONES = b"\xff" * n.LRH_SIZE


class Sample(NamedTuple):
    covered: bytes  # from the routing header up to the ICRC
    icrc: bytes
    carrier: int
    bth: int
    before: bytes  # the LRH before a GRH


def _masks(sample: Sample) -> dict[str, dict[int, int]]:
    """Each variant field's bits, by offset."""
    bth = sample.bth
    if sample.carrier == n.IB_LOCAL:
        masks = {"virtual lane": {0: 0xF0}}
    elif sample.carrier == n.ROCE_V2_IPV4:
        masks = {"TOS (DSCP and ECN)": {1: 0xFF}, "TTL": {8: 0xFF}, "IP checksum": {10: 0xFF, 11: 0xFF}}
    else:
        masks = {
            "traffic class": {0: 0x0F, 1: 0xF0},
            "flow label": {1: 0x0F, 2: 0xFF, 3: 0xFF},
            "hop limit": {7: 0xFF},
        }
    if sample.carrier >= n.ROCE_V2_IPV4:
        masks["UDP checksum"] = {bth - 2: 0xFF, bth - 1: 0xFF}
    return masks | {"BTH's FECN, BECN and reserved byte": {bth + 4: 0xFF}}


def _masked(sample: Sample, left_out: tuple[str, ...] = ()) -> bytearray:
    data = bytearray(sample.covered)
    for name, bits in _masks(sample).items():
        for at, mask in bits.items() if name not in left_out else ():
            data[at] |= mask
    return data


def _inputs(sample: Sample) -> Iterator[tuple[str, bytes | bytearray]]:
    """What a mistaken sender may have run the CRC over."""
    lead, right = b"" if sample.carrier == n.IB_LOCAL else _ONES, _masked(sample)
    fields = list(_masks(sample))
    for count in range(1, len(fields)):
        for left_out in combinations(fields, count):
            yield (
                f"the mask was left out for the {' and the '.join(left_out)}",
                lead + _masked(sample, left_out),
            )
    yield "no field was masked", lead + sample.covered
    if lead:
        yield "the 8 bytes of ones that stand for the LRH were left out", right
        yield "no field was masked, and the 8 leading bytes of ones were left out", sample.covered
        yield "the 8 leading bytes were zeros instead of ones", bytes(n.LRH_SIZE) + right
        if sample.before:
            yield (
                "the real LRH was covered instead of ones",
                bytes([sample.before[0] | 0xF0]) + sample.before[1:] + right,
            )
    else:
        yield (
            "the whole LRH was masked; a local packet masks only the virtual lane",
            _ONES + right[n.LRH_SIZE :],
        )
    if pad := sample.covered[sample.bth + 1] >> 4 & 3:
        yield "the padding was left out", lead + right[:-pad]
        yield "the padding was taken as zeros", lead + right[:-pad] + bytes(pad)
    if odd := -(len(right) - sample.bth) % 4:
        yield "it covers padding that was not sent", lead + right + bytes(odd)
    yield "it covers 4 zero bytes in its own place", lead + right + bytes(n.ICRC_SIZE)


def _original_word(data: bytearray, at: int, wanted: int) -> int | None:
    """The 16 bits at `at` that would give this CRC. A CRC is linear, so 16 trials span all 65,536."""
    base = zlib.crc32(data)
    effects = [0]
    for bit in range(16):
        data[at + 1 - bit // 8] ^= 1 << bit % 8
        effect = zlib.crc32(data) ^ base
        data[at + 1 - bit // 8] ^= 1 << bit % 8
        effects += [each ^ effect for each in effects]
    return (
        int.from_bytes(data[at : at + 2]) ^ effects.index(wanted ^ base) if wanted ^ base in effects else None
    )


def _fits_another_word(sample: Sample, at: int) -> bool:
    """Whether a RoCE packet's ICRC would be right with other 16 bits at this offset."""
    data, wanted = bytearray(_ONES) + _masked(sample), int.from_bytes(sample.icrc, "little")
    return _original_word(data, len(_ONES) + at, wanted) is not None


def has_new_source_port(sample: Sample) -> bool:
    """Whether the ICRC would be right with another UDP source port."""
    return sample.carrier >= n.ROCE_V2_IPV4 and _fits_another_word(sample, sample.bth - inet.UDP_SIZE)


def trimmed_bytes(sample: Sample) -> int:
    """Return how many bytes a switch cut from the packet's end.

    Trimming shortens the IP length, and leaves the UDP length as it was. If the ICRC fits another UDP
    length, the packet is whole and only that field was damaged.
    """
    if sample.carrier < n.ROCE_V2_IPV4:
        return 0
    udp = sample.bth - inet.UDP_SIZE
    at = udp + offsets.UDP_LEN
    missing = int.from_bytes(sample.covered[at : at + 2]) - len(sample.covered[udp:]) - n.ICRC_SIZE
    return missing if missing > 0 and not _fits_another_word(sample, at) else 0


def explain(sample: Sample) -> str | None:
    """The mistake, as a clause; None if no known one gives the value."""
    found = int.from_bytes(sample.icrc, "little")
    lead = b"" if sample.carrier == n.IB_LOCAL else _ONES
    data = bytearray(lead) + _masked(sample)
    right = zlib.crc32(data)
    if found in (0, 0xFFFFFFFF):
        return f"it is {'all ones' if found else 'zero'}: it was never computed"
    if int.from_bytes(sample.icrc) == right:
        return "its byte order is reversed; the ICRC goes least significant byte first"
    if found == right ^ 0xFFFFFFFF:
        return "the final inversion was left out"
    for words, covered in _inputs(sample):
        if zlib.crc32(covered) == found:
            return words
        if zlib.crc32(covered) == int.from_bytes(sample.icrc):
            return f"{words}, and its byte order is reversed"
    rewritable = {"IP ID": 4} if sample.carrier == n.ROCE_V2_IPV4 else {}
    rewritable |= {"UDP source port": sample.bth - 8} if sample.carrier >= n.ROCE_V2_IPV4 else {}
    for name, at in rewritable.items():
        if (original := _original_word(data, len(lead) + at, found)) is not None:
            sent = int.from_bytes(sample.covered[at : at + 2])
            return (
                f"the {name} was rewritten from 0x{original:04x} to 0x{sent:04x} after the ICRC was computed"
            )
    if sample.carrier == n.ROCE_V2_IPV4:
        data[len(lead) + 6] ^= 0x40
        if zlib.crc32(data) == found:
            return "the Don't Fragment flag was changed after the ICRC was computed"
    return None
