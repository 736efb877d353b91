"""Reduces a packet to the step that transport tracking needs."""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.records import Step
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.native import Bytes, Flag, Ints, Longs, be16, be24, be32, be64, i64, le32
from ibscope.wire import numbers as n
from ibscope.wire import offsets


def inner_length(records: Longs, facts: Ints, row: i64) -> i64:
    """Return a frame's length without the tunnel around it, as `Batch.inner_lengths` does."""
    wrapping: i64 = facts[row * slot.FACT_WIDTH + slot.ETHERNET] - records[row * record.WIDTH + record.START]
    return records[row * record.WIDTH + record.LENGTH] - max(wrapping, 0)


def network_of(facts: Ints, fact: i64) -> i64:
    """Return a frame's VNI plus 1, above 24 bits that hold its VLANs."""
    vni: i64 = facts[fact + slot.VNI]
    return vni << 24 | facts[fact + slot.VLAN]


def describe(step: Step, data: Bytes, records: Longs, facts: Ints, row: i64, opcodes: Ints) -> None:
    """Fill in the step from a packet's record and headers."""
    fact: i64 = row * slot.FACT_WIDTH
    captured: i64 = records[row * record.WIDTH + record.START] + records[row * record.WIDTH + record.CAPTURED]
    step.time = records[row * record.WIDTH + record.TIME]
    step.length = min(inner_length(records, facts, row), slot.FAR)
    bth: i64 = facts[fact + slot.BTH]
    payload: i64 = facts[fact + slot.PAYLOAD]
    entry: i64 = data[bth] * slot.OPCODE_WIDTH
    step.opcode, step.p_key = data[bth], be16(data, bth + offsets.BTH_P_KEY)
    step.psn = be24(data, bth + offsets.BTH_PSN)
    step.payload = facts[fact + slot.PAYLOAD_LENGTH]
    step.flags |= state.HAS_HEADERS if payload else 0
    if facts[fact + slot.PROBLEM] or data[bth + offsets.BTH_PADCNT] & 15 or data[bth + offsets.BTH_FECN]:
        step.flags |= (
            (state.MALFORMED if facts[fact + slot.PROBLEM] else 0)
            | (state.BAD_VERSION if data[bth + offsets.BTH_PADCNT] & 15 else 0)
            | (state.FECN if data[bth + offsets.BTH_FECN] & 0x80 else 0)
            | (state.BECN if data[bth + offsets.BTH_FECN] & 0x40 else 0)
        )
    step.address = step.key = step.dma_length = step.content = 0
    if payload:
        # Offsets count back from the payload, since DC has longer headers than its opcodes usually do.
        base: i64 = payload - opcodes[entry + slot.OPCODE_HEADERS_SIZE] - n.BTH_SIZE
        target: i64 = base + opcodes[entry + slot.OPCODE_TARGET]
        if target != base:
            step.address, step.key = be64(data, target), be32(data, target + offsets.RETH_R_KEY)
            is_atomic: Flag = opcodes[entry + slot.OPCODE_VERB] == n.VERB_ATOMIC
            step.dma_length = 8 if is_atomic else be32(data, target + offsets.RETH_DMALEN)
        elif opcodes[entry + slot.OPCODE_ANSWER]:
            step.key = be32(data, base + opcodes[entry + slot.OPCODE_ANSWER])
        elif opcodes[entry + slot.OPCODE_DATAGRAM]:
            step.key = be32(data, bth + n.BTH_SIZE)
        step.content = _content(data, payload, min(payload + step.payload, captured, payload + 16))

    carrier: i64 = facts[fact + slot.CARRIER]
    route: i64 = facts[fact + slot.ROUTE]
    hop: i64 = 0
    step.marking = step.ip_id = 0
    if carrier == n.ROCE_V2_IPV4:
        step.marking, hop = data[route + offsets.IPV4_TOS], data[route + offsets.IPV4_TTL]
        step.ip_id = be16(data, route + offsets.IPV4_ID)
    elif carrier > n.IB_LOCAL:
        step.marking, hop = be16(data, route) >> 4 & 0xFF, data[route + offsets.IPV6_HLIM]
    step.port = be16(data, bth - 8) if carrier >= n.ROCE_V2_IPV4 else 0
    ethernet: i64 = facts[fact + slot.ETHERNET]
    if ethernet:
        mac: i64 = le32(data, ethernet + 8)
        hop |= (mac >> 8 ^ mac & 0x7F) % 0x7FFFFF << 8  # The lowest byte stays the TTL.
        if route != ethernet + offsets.ETHERNET_TYPE + 2:  # something lies between the two headers
            tag: i64 = _past_switch_headers(data, ethernet + offsets.ETHERNET_TYPE, bth)
            if be16(data, tag) in (n.ETHERTYPE_VLAN, n.ETHERTYPE_SERVICE_VLAN, n.ETHERTYPE_OLD_QINQ):
                step.marking |= (data[tag + 2] >> 5) + 1 << 8
                hop ^= be16(data, tag + 2) << 8
    step.hop = hop


def _past_switch_headers(data: Bytes, at: i64, stop: i64) -> i64:
    """Return where the first EtherType lies that is neither a VN-Tag's nor that of Arista's timestamp."""
    while at + 14 < stop:
        if be16(data, at) == n.ETHERTYPE_VNTAG:
            at += 6
        elif be16(data, at) == n.ETHERTYPE_ARISTA:
            at += 14 if data[at + 5] >> 4 == 1 else 12
        else:
            break
    return at


def _content(data: Bytes, at: i64, stop: i64) -> i64:
    if at + 16 == stop:  # the loop's result, sooner
        return 343 * le32(data, at) + 49 * le32(data, at + 4) + 7 * le32(data, at + 8) + le32(data, at + 12)
    content: i64 = 0
    while at + 4 <= stop:
        content = content * 7 + le32(data, at)  # four words cannot overflow
        at += 4
    while at < stop:
        content = content * 7 + data[at]
        at += 1
    return content
