"""Recognising MRC, whose opcodes lie in the range that any manufacturer may use."""

from ibscope.native import Bytes, Flag, be16, be24, be32, i64
from ibscope.wire import numbers as n


def is_mrc_opcode(opcode: i64) -> Flag:
    return n.MRC_WRITE_FIRST <= opcode <= n.MRC_WRITE_ONLY_IMMEDIATE or _control_size(opcode) != 0


def opens_mrc(data: Bytes, at: i64, captured: i64, length: i64, is_trimmed: Flag, on_own_port: Flag) -> Flag:
    """Return whether the `captured` bytes at `at` fit the MRC opcode that they begin with.

    `length` is that of the UDP payload, as the IP header gives it.
    """
    if captured < n.BTH_SIZE or not is_mrc_opcode(data[at]) or (data[at + 1] | data[at + 8]) & 15:
        return False
    opcode: i64 = data[at]
    body: i64 = at + n.BTH_SIZE
    captured -= n.BTH_SIZE
    length -= n.BTH_SIZE + n.ICRC_SIZE
    if opcode <= n.MRC_WRITE_ONLY_IMMEDIATE:
        return is_trimmed or _fits_write(data, at, captured, length, on_own_port)
    if length != _control_size(opcode) or data[at + 1] & 0x30 or data[at + 8] & n.MRC_HAS_TIMESTAMP:
        return False
    if opcode == n.MRC_ACK:  # it has the shape of any ACK, but ConnectX sets the migration bit in those
        return on_own_port or data[at + 1] == 0
    if opcode == n.MRC_SACK or opcode == n.MRC_NACK:
        return captured < 16 or be24(data, body + 13) == be24(data, at + 9)
    if opcode == n.MRC_PROBE:
        return captured < 16 or (be16(data, body + 6) == 0 and data[body + 15] <= 1)
    return be24(data, at + 5) == n.MRC_ENDPOINT_QP


def _control_size(opcode: i64) -> i64:
    if opcode == n.MRC_SACK or opcode == n.MRC_ENDPOINT_RESPONSE:
        return 36
    if opcode == n.MRC_PROBE or opcode == n.MRC_ENDPOINT_REQUEST:
        return 16
    return 20 if opcode == n.MRC_NACK else 4 if opcode == n.MRC_ACK else 0


def _fits_write(data: Bytes, at: i64, captured: i64, length: i64, on_own_port: Flag) -> Flag:
    """Check an MRC WRITE packet, each of which has a RETH with the length of the whole WRITE."""
    opcode: i64 = data[at]
    headers: i64 = 24 if data[at + 8] & n.MRC_HAS_TIMESTAMP else 20
    payload: i64 = length - headers - (data[at + 1] >> 4 & 3)
    if opcode == n.MRC_WRITE_LAST_IMMEDIATE or opcode == n.MRC_WRITE_ONLY_IMMEDIATE:
        payload -= 4
    is_full: Flag = opcode < n.MRC_WRITE_LAST
    if payload < 0 or (is_full and (payload < n.SMALLEST_MTU or payload & (payload - 1))):
        return False
    if captured < headers:
        return is_full or on_own_port
    whole: i64 = be32(data, at + n.BTH_SIZE + headers - 4)
    if opcode >= n.MRC_WRITE_ONLY:
        return whole == payload
    return whole > payload and (is_full or (whole - payload) % n.SMALLEST_MTU == 0)
