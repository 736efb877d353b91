"""Lets the scanner skip a frame whose headers lie where those of an earlier frame in its chunk do.

What the scanner finds depends only on a frame's lengths, its link type and a few steering bits of each
header, such as an EtherType or an opcode. A template holds those of one scanned frame, its model. A frame
that agrees in all of them gets the model's spans and facts, moved to its own place.
"""

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import kinds as kind
from ibscope.native import (
    Bytes,
    Flag,
    Ints,
    Longs,
    Words,
    WritableBytes,
    be64,
    copy_bytes,
    copy_pair,
    i64,
    u64,
)
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.ipoib import has_ipoib_header

# The columns of a template. Places in a frame count from its start.
_SPANS = 0  # how many the model has; 0 while the template is empty
_FIRST_SPAN = 1
_ROW = 2
_SEND_PAYLOAD = 3  # where IPoIB could begin; else 0
_CHECK_COUNT = 4
_CHECKS = 5
# A check compares eight bytes.
_PLACE = 0
_MASK = 1
_VALUE = 2
_CHECK_WIDTH = 3
_MOST_CHECKS = 9
TEMPLATE_WIDTH = 32
TEMPLATES = 128
_FIRST_MODELS = 16
_MISSES_PER_MODEL = 32

_STEERED_BYTES = 16  # No header has steering bits beyond these.
_WHOLE = 0xFFFF  # Steering bits are given for two bytes at a time.
_FIRST_BYTE = 0xFF00


def template_for(data: Bytes, records: Longs, row: i64, opcode_place: i64) -> i64:
    """Return where a frame's template would be. Any `opcode_place` is safe; the right one is best."""
    entry: i64 = row * record.WIDTH
    key: i64 = records[entry + record.LENGTH]
    if opcode_place < records[entry + record.CAPTURED]:
        key += data[records[entry + record.START] + opcode_place] << 16
    return (key * 0x3779B1 >> 17 & TEMPLATES - 1) * TEMPLATE_WIDTH


def is_due(misses: i64) -> Flag:
    """Return whether to learn from a frame that fitted no template. That costs several scans, so few are."""
    return misses < _FIRST_MODELS or misses % _MISSES_PER_MODEL == 0


def fits(templates: Words, template: i64, data: Bytes, records: Longs, row: i64) -> Flag:
    """Return whether the scanner would find in this frame what it found in the model."""
    entry: i64 = row * record.WIDTH
    model: i64 = templates[template + _ROW] * record.WIDTH
    if (
        not templates[template + _SPANS]
        or records[entry + record.LENGTH] != records[model + record.LENGTH]
        or records[entry + record.CAPTURED] != records[model + record.CAPTURED]
        or records[entry + record.LINK] != records[model + record.LINK]
        or _erf_size(records, entry) != _erf_size(records, model)
    ):
        return False
    start: i64 = records[entry + record.START]
    differences: u64 = 0
    index: i64
    for index in range(templates[template + _CHECK_COUNT]):
        check: i64 = template + _CHECKS + index * _CHECK_WIDTH
        word: u64 = be64(data, start + templates[check + _PLACE])
        differences |= word & templates[check + _MASK] ^ templates[check + _VALUE]
    payload: i64 = templates[template + _SEND_PAYLOAD]
    return not differences and not (payload and has_ipoib_header(data, start + payload))


def copy_model(
    templates: Words,
    template: i64,
    records: Longs,
    row: i64,
    facts: Ints,
    fact_bytes: WritableBytes,
    spans: Ints,
    first_span: i64,
) -> i64:
    """Write the facts and spans of a frame that `fits`, and return how many spans it has."""
    model: i64 = templates[template + _ROW]
    shift: i64 = records[row * record.WIDTH + record.START] - records[model * record.WIDTH + record.START]
    to: i64 = row * slot.FACT_WIDTH
    source: i64 = model * slot.FACT_WIDTH
    copy_bytes(fact_bytes, 4 * to, fact_bytes, 4 * source, 4 * slot.FACT_WIDTH)
    _move(facts, to, source, slot.SOURCE, shift)
    _move(facts, to, source, slot.DESTINATION, shift)
    _move(facts, to, source, slot.ETHERNET, shift)
    _move(facts, to, source, slot.ROUTE, shift)
    _move(facts, to, source, slot.BTH, shift)
    _move(facts, to, source, slot.PAYLOAD, shift)
    _move(facts, to, source, slot.ICRC, shift)
    _move(facts, to, source, slot.LRH, shift)
    _move(facts, to, source, slot.VCRC, shift)
    _move(facts, to, source, slot.TCP, shift)
    _move(facts, to, source, slot.TCP_DATA, shift)

    count: i64 = templates[template + _SPANS]
    to, source = first_span * slot.SPAN_WIDTH, templates[template + _FIRST_SPAN] * slot.SPAN_WIDTH
    _: i64
    for _ in range(count):
        copy_pair(spans, to + slot.KIND, source + slot.KIND, 0, row - model)  # and ROW
        copy_pair(spans, to + slot.START, source + slot.START, shift, shift)  # and STOP
        copy_pair(spans, to + slot.LIMIT, source + slot.LIMIT, shift, 0)  # and NOTE
        to, source = to + slot.SPAN_WIDTH, source + slot.SPAN_WIDTH
    return count


def learn(
    templates: Words,
    template: i64,
    data: Bytes,
    records: Longs,
    row: i64,
    facts: Ints,
    spans: Ints,
    first_span: i64,
    span_stop: i64,
    opcodes: Ints,
    has_port_rules: Flag,
) -> None:
    """Make a frame that was just scanned the model, if it is a sound one of RDMA or TCP."""
    fact: i64 = row * slot.FACT_WIDTH
    bth: i64 = facts[fact + slot.BTH]
    if facts[fact + slot.PROBLEM] or not (bth or facts[fact + slot.TCP]):
        return
    start: i64 = records[row * record.WIDTH + record.START]
    end: i64 = start + records[row * record.WIDTH + record.CAPTURED]
    if (
        records[row * record.WIDTH + record.LINK] == record.LINK_INFINIBAND
        and facts[fact + slot.LRH] != start
    ):
        return  # it is mislabelled Ethernet
    templates[template + _SPANS] = templates[template + _CHECK_COUNT] = templates[
        template + _SEND_PAYLOAD
    ] = 0
    index: i64
    for index in range(first_span, span_stop):
        header: i64 = spans[index * slot.SPAN_WIDTH + slot.KIND]
        at: i64 = spans[index * slot.SPAN_WIDTH + slot.START]
        if not _is_predictable(data, header, at):
            return
        offset: i64
        for offset in range(0, _STEERED_BYTES, 2):
            bits: i64 = _steering_bits(header, offset, has_port_rules)
            if bits and not _add_check(templates, template, data, start, end, at + offset, bits):
                return
    payload: i64 = facts[fact + slot.PAYLOAD]
    if 0 < payload <= end - 4 and opcodes[data[bth] * slot.OPCODE_WIDTH + slot.OPCODE_VERB] == n.VERB_SEND:
        templates[template + _SEND_PAYLOAD] = payload - start
    templates[template + _ROW], templates[template + _FIRST_SPAN] = row, first_span
    templates[template + _SPANS] = span_stop - first_span


def _is_predictable(data: Bytes, header: i64, at: i64) -> Flag:
    """Return whether `_steering_bits` has all that the scanner reads for this header."""
    if header == kind.BTH:
        return data[at] < n.VENDOR_OPCODES  # MRC is told by many more
    if header == kind.AETH:
        return data[at] < n.SYNDROME_SEQUENCE  # the scanner looks out for that NAK
    return (
        header in (kind.ERF, kind.ETHERNET, kind.VLAN, kind.SERVICE_VLAN, kind.COOKED, kind.COOKED_2)
        or header in (kind.IPV4, kind.IPV6, kind.UDP, kind.TCP, kind.LRH, kind.GRH)
        or header in (kind.GRE, kind.ERSPAN_1, kind.ERSPAN_2, kind.ERSPAN_3, kind.VXLAN)
        or header in (kind.XRCETH, kind.RETH, kind.ATOMICETH, kind.ATOMICACKETH, kind.IMMDT, kind.IETH)
        or header in (kind.CNP, kind.DATA, kind.PAD, kind.ICRC, kind.VCRC, kind.TRAILER)
    )


def _steering_bits(header: i64, offset: i64, has_port_rules: Flag) -> i64:
    """Return the bits that the scanner reads of the two bytes at an even offset in a header."""
    if header == kind.ETHERNET:
        return _WHOLE if offset == offsets.ETHERNET_TYPE else 0
    if header == kind.VLAN or header == kind.SERVICE_VLAN:
        return 0x0FFF if offset == 0 else _WHOLE if offset == 2 else 0  # the ID; the EtherType
    if header == kind.COOKED:
        return _WHOLE if offset == 4 or offset == 14 else 0  # the address's length; the EtherType
    if header == kind.COOKED_2:
        return _WHOLE if offset == 0 else 0x00FF if offset == 10 else 0  # the EtherType; the address's length
    if header == kind.IPV4:
        if offset == offsets.IPV4_LEN:
            return _WHOLE
        if offset == offsets.IPV4_FLAGS:
            return 0x3FFF
        return _FIRST_BYTE if offset == 0 else 0x00FF if offset + 1 == offsets.IPV4_PROTO else 0
    if header == kind.IPV6 or header == kind.GRH:
        if offset == offsets.IPV6_PLEN:
            return _WHOLE
        return 0xF000 if offset == 0 else _FIRST_BYTE if offset == offsets.IPV6_NH else 0
    if header == kind.UDP:
        is_read: Flag = offset == offsets.UDP_DPORT or offset == offsets.UDP_LEN
        return _WHOLE if is_read or (has_port_rules and offset == offsets.UDP_SPORT) else 0
    if header == kind.TCP:
        return 0xF000 if offset == offsets.TCP_DATAOFS else 0
    if header == kind.GRE:
        return _WHOLE if offset <= 2 else 0  # the flags; the protocol
    if header == kind.ERSPAN_2 or header == kind.ERSPAN_3:
        # Whether the frame is truncated; its type, and whether a further header follows
        return 0x0400 if offset == 2 else 0x7C01 if offset == 10 and header == kind.ERSPAN_3 else 0
    if header == kind.VXLAN:
        return _WHOLE if offset == 4 else _FIRST_BYTE if offset == 6 else 0  # the VNI
    if header == kind.LRH:
        if offset == offsets.LRH_PKTLEN:
            return 0x07FF
        # The version and the next header; what would be the EtherType if the link were mislabelled
        return 0x0F03 if offset == 0 else _WHOLE if offset == offsets.ETHERNET_TYPE else 0
    if header == kind.BTH:
        return 0xFF30 if offset == 0 else 0  # the opcode and the pad count
    return 0xE000 if header == kind.AETH and offset == 0 else 0  # the kind of syndrome


def _add_check(
    templates: Words, template: i64, data: Bytes, start: i64, end: i64, at: i64, bits: u64
) -> Flag:
    """Have the template compare these bits of the two bytes at `at`. Return False if it cannot."""
    if at + 2 > end or start + 8 > end:
        return False
    count: i64 = templates[template + _CHECK_COUNT]
    check: i64 = template + _CHECKS + (count - 1) * _CHECK_WIDTH
    word: i64 = start + templates[check + _PLACE] if count else end
    if not word <= at <= word + 6:
        if count == _MOST_CHECKS:
            return False
        check += _CHECK_WIDTH
        word = min(at, end - 8)
        templates[check + _PLACE], templates[check + _MASK] = word - start, 0
        templates[template + _CHECK_COUNT] = count + 1
    templates[check + _MASK] |= bits << 8 * (word + 6 - at)
    templates[check + _VALUE] = be64(data, word) & templates[check + _MASK]
    return True


def _erf_size(records: Longs, entry: i64) -> i64:
    return (
        records[entry + record.START] - records[entry + record.ERF]
        if records[entry + record.ERF] >= 0
        else -1
    )


def _move(facts: Ints, to: i64, source: i64, column: i64, shift: i64) -> None:
    if facts[source + column]:
        facts[to + column] = facts[source + column] + shift
