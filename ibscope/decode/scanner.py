"""The hot loop that walks each frame's headers and notes where they are.

Three offsets describe the walk: `at` is the next header, `end` is where the enclosing packet ended on
the wire, and `captured` is where its captured bytes end. A header that crosses `end` is malformed; one
that only crosses `captured` was snapped. No byte is read before `_take` or a comparison with `captured`.

Most frames skip the walk; see templates.py, which must know of every bit that is read for a common header.
"""

import cython
import numpy as np
from numpy.typing import NDArray

from ibscope.decode.batch import Table
from ibscope.decode.layouts import HEADER_SIZES, OPCODE_TABLE

if not cython.compiled:
    from ibscope import limits
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.decode.templates import (
        TEMPLATE_WIDTH,
        TEMPLATES,
        copy_model,
        fits,
        is_due,
        learn,
        template_for,
    )
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        Words,
        WritableBytes,
        be16,
        be24,
        be32,
        bytes_of,
        i64,
        ints_of,
        le16,
        longs_of,
        prefetch,
        words_of,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.ipoib import opens_ipoib
    from ibscope.wire.mrc import is_mrc_opcode, opens_mrc


@cython.final
@cython.cclass
class Scanner:
    """Finds the headers of frames.

    Each header's method records it and returns the next one's kind, or NONE.
    """

    problems = cython.declare(i64, visibility="readonly")  # a bit for each kind that the last scan found
    has_sends = cython.declare(Flag, visibility="readonly")
    has_sequence_naks = cython.declare(Flag, visibility="readonly")
    udp_rules: object
    rules: Bytes
    has_rules: Flag
    sizes: Ints
    opcodes: Ints
    data: Bytes
    spans: Ints
    facts: Ints
    kinds: Ints
    span_count: i64
    span_room: i64
    first_span: i64
    row: i64
    fact: i64
    at: i64
    end: i64
    captured: i64
    header: i64
    trailer: i64
    network: i64
    end_is_known: Flag
    opcode_place: i64  # where in its frame the last model's BTH was
    misses: i64  # frames that fitted no template

    def __init__(self, udp_rules: bytes) -> None:
        self.udp_rules = udp_rules
        self.rules = bytes_of(udp_rules)
        self.has_rules = udp_rules.count(0) < len(udp_rules)  # or their table would only crowd the cache
        self.sizes = ints_of(HEADER_SIZES)
        self.opcodes = ints_of(OPCODE_TABLE)

    def scan(self, chunk: bytearray, table: NDArray[np.int64]) -> tuple[Table, Table, NDArray[np.int32]]:
        """Returns the spans and the facts of the records in `table`, and which kinds of header there were."""
        count: i64 = len(table)
        most_per_frame: i64 = limits.HEADERS_PER_FRAME + slot.SPANS_PER_STEP
        spans = np.empty((0, slot.SPAN_WIDTH), np.int32)
        facts = np.empty((count, slot.FACT_WIDTH), np.int32)
        records: Longs = longs_of(table)
        self.data = bytes_of(chunk)
        self.facts = ints_of(facts)
        fact_bytes: WritableBytes = bytes_of(facts.view(np.uint8))
        template_table = np.zeros((TEMPLATES, TEMPLATE_WIDTH), np.uint64)
        templates: Words = words_of(template_table)
        self.opcode_place = self.misses = 0
        present = np.zeros(kind.COUNT, np.int32)
        self.kinds = ints_of(present)
        self.span_count = self.problems = 0
        self.has_sends = self.has_sequence_naks = False
        row: i64 = 0
        while row < count:
            room: i64 = 2 * self.span_count + 7 * (count - row)
            self.span_room = room + most_per_frame + 1
            found, spans = spans[: self.span_count], np.empty((self.span_room, slot.SPAN_WIDTH), np.int32)
            spans[: self.span_count] = found
            self.spans = ints_of(spans)
            with cython.nogil:
                while row < count and self.span_count <= room:
                    soon: i64 = min(row + record.PREFETCH_ROWS, count - 1) * record.WIDTH
                    prefetch(self.data, records[soon + record.START])
                    prefetch(self.data, records[soon + record.START] + 60)
                    prefetch(fact_bytes, (row + record.PREFETCH_ROWS) * slot.FACT_WIDTH * 4)
                    prefetch(fact_bytes, (row + record.PREFETCH_ROWS) * slot.FACT_WIDTH * 4 + 64)
                    template: i64 = template_for(self.data, records, row, self.opcode_place)
                    if fits(templates, template, self.data, records, row):
                        self.span_count += copy_model(
                            templates,
                            template,
                            records,
                            row,
                            self.facts,
                            fact_bytes,
                            self.spans,
                            self.span_count,
                        )
                    else:
                        self._frame(records, row)
                        self.misses += 1
                        if is_due(self.misses):
                            self._make_model(templates, records, row)
                    row += 1
            if self.span_count == self.span_room:
                raise RuntimeError("a frame has more spans than SPANS_PER_STEP leaves room for")
        return spans[: self.span_count], facts, present

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _make_model(self, templates: Words, records: Longs, row: i64) -> cython.void:
        """Offers the frame that was just scanned as the model for others like it."""
        if self.facts[self.fact + slot.BTH]:
            self.opcode_place = self.facts[self.fact + slot.BTH] - records[row * record.WIDTH + record.START]
        template: i64 = template_for(self.data, records, row, self.opcode_place)
        learn(
            templates,
            template,
            self.data,
            records,
            row,
            self.facts,
            self.spans,
            self.first_span,
            self.span_count,
            self.opcodes,
            self.has_rules,
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _frame(self, records: Longs, row: i64) -> cython.void:
        entry: i64 = row * record.WIDTH
        self.row = row
        self.fact = row * slot.FACT_WIDTH
        column: i64
        # Cleared here, the row is fetched from memory only once. Each half takes a few wide stores, whereas
        # the whole would take x86's string instruction, which is slow to start.
        for column in range(slot.FACT_WIDTH // 2):
            self.facts[self.fact + column] = 0
        for column in range(slot.FACT_WIDTH // 2, slot.FACT_WIDTH):
            self.facts[self.fact + column] = 0
        self.first_span = self.span_count
        self.at = records[entry + record.START]
        self.captured = self.at + records[entry + record.CAPTURED]
        self.end = self.at + min(records[entry + record.LENGTH], slot.FAR)
        self.end_is_known = True
        self.trailer = self.network = 0
        frame_end: i64 = self.captured
        if self.captured < self.end:
            self.facts[self.fact + slot.CUT] = slot.SNAPPED
        if records[entry + record.ERF] >= 0:
            self._span(kind.ERF, records[entry + record.ERF], self.at)
        following: i64 = self._link(records[entry + record.LINK])
        # The usual order, spelled out so that the compiler need not go through `_step` for each.
        if following == kind.ETHERNET:
            following = self._ethernet()
        if following == kind.IPV4:
            following = self._ipv4()
        if following == kind.UDP:
            following = self._udp()
        if following == kind.BTH:
            following = self._bth(kind.BTH, 3)
        if following == kind.DATA:
            following = self._data()
        while following != kind.NONE:
            if self.span_count - self.first_span >= limits.HEADERS_PER_FRAME:
                self._problem(slot.TOO_DEEP)
                break
            following = self._step(following)
        if 0 < self.trailer < frame_end:
            self.captured = frame_end
            self._span(kind.TRAILER, self.trailer, frame_end)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _step(self, header: i64) -> i64:
        if header == kind.ETHERNET:
            return self._ethernet()
        if header == kind.IPV4:
            return self._ipv4()
        if header == kind.UDP:
            return self._udp()
        if header == kind.BTH:
            return self._bth(header, 3)
        if header == kind.DATA:
            return self._data()
        if header == kind.IPV6:
            return self._ipv6()
        if header == kind.TCP:
            return self._tcp()
        if header == kind.VLAN or header == kind.SERVICE_VLAN:
            return self._vlan(header)
        if header == kind.RWH:
            return self._typed(header, 4, 2)
        if header == kind.LRH:
            return self._lrh()
        if header == kind.GRH:
            return self._grh()
        if header == kind.IPOIB:
            return self._typed(header, 4, 0)
        if header == kind.MAD:
            return self._mad()
        if header == kind.GRE:
            return self._gre()
        if header == kind.ERSPAN_2 or header == kind.ERSPAN_3:
            return self._erspan(header)
        if header == kind.VXLAN or header == kind.GENEVE:
            return self._overlay(header)
        if header == kind.MPLS:
            return self._mpls()
        if header == kind.VNTAG:
            return self._typed(header, 6, 4)
        if header == kind.ARISTA:
            return self._arista()
        if header == kind.SFLOW:
            return self._sflow()
        if header == kind.ARP:
            return self._arp()
        if header == kind.ICMP:
            return kind.DATA if self._take(header, 8) else kind.NONE
        if header == kind.ICMPV6:
            return self._icmpv6()
        if header == kind.ND_OPTION:
            return self._nd_option()
        if header == kind.PAUSE:
            return self._mac_control()
        if header == kind.OPA_9B:
            return self._opa_9b()
        if header == kind.OPA_16B:
            return self._opa_16b()
        if header == kind.MRC_BTH:
            return self._mrc()
        self._take(header, self.sizes[header] or self.end - self.at)
        return kind.NONE

    # Bookkeeping

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _span(self, header: i64, start: i64, stop: i64) -> cython.void:
        if self.span_count == self.span_room:
            return
        entry: i64 = self.span_count * slot.SPAN_WIDTH
        spans: Ints = self.spans
        spans[entry + slot.KIND] = header
        spans[entry + slot.ROW] = self.row
        spans[entry + slot.START] = start
        spans[entry + slot.STOP] = stop
        spans[entry + slot.LIMIT] = self.captured
        spans[entry + slot.NOTE] = stop - start if header != kind.DATA else self.end - start
        self.span_count += 1
        self.kinds[header] = True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _take(self, header: i64, size: i64) -> Flag:
        """Records the header at `at`. If captured whole, it is at `self.header` and `at` moves past it."""
        start: i64 = self.at
        if start < self.captured:
            self._span(header, start, min(start + size, self.captured))
            self.facts[self.fact + slot.TOP] = header
            if header == kind.AETH and self.data[start] == n.SYNDROME_SEQUENCE:
                self.has_sequence_naks = True
        if start + size > self.captured:
            if start + size > self.end:
                self._problem(slot.TOO_SHORT)
            return False
        self.header = start
        self.at = start + size
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _problem(self, problem: i64) -> i64:
        if not self.facts[self.fact + slot.PROBLEM]:
            self.facts[self.fact + slot.PROBLEM] = problem
            self.problems |= 1 << problem
        return kind.NONE

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _enclose(self, end: i64) -> cython.void:
        """Ends the packet at `end`, as one of its length fields says."""
        if end > self.end:
            self.facts[self.fact + slot.CUT] = slot.TRUNCATED
        if not self.trailer:
            self.trailer = end
        self.end = end
        self.end_is_known = True
        self.captured = min(self.captured, end)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _continues_elsewhere(self) -> cython.void:
        """Notes that what follows was cut on purpose, so that running out of bytes is no fault."""
        self.end = self.at + slot.FAR
        self.end_is_known = False

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _addresses(self, size: i64, source: i64, destination: i64) -> cython.void:
        self.facts[self.fact + slot.ADDRESS] = size
        self.facts[self.fact + slot.SOURCE] = source
        self.facts[self.fact + slot.DESTINATION] = destination

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _data(self) -> i64:
        if self.at < self.captured:
            if not self.end_is_known:
                self.end = self.captured
            self._span(kind.DATA, self.at, self.captured)
        return kind.NONE

    # Link layers

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _link(self, link: i64) -> i64:
        if link == record.LINK_ETHERNET:
            return kind.ETHERNET
        if link == record.LINK_INFINIBAND:
            return kind.ETHERNET if self._is_mislabelled_ethernet() else kind.LRH
        if link == record.LINK_COOKED:
            return self._cooked(kind.COOKED, 16, 14, 4, 6)
        if link == record.LINK_COOKED_2:
            return self._cooked(kind.COOKED_2, 20, 0, 10, 12)
        if link == record.LINK_IPOIB:
            if opens_ipoib(self.data, self.at, self.captured - self.at, 0):
                return kind.IPOIB
            return kind.IPOIB if self._take(kind.IPOIB_CAPTURE, self.sizes[kind.IPOIB_CAPTURE]) else kind.NONE
        if link == record.LINK_NULL or link == record.LINK_LOOP:
            return self._by_ip_version() if self._take(kind.LOOPBACK, 4) else kind.NONE
        if link in (record.LINK_RAW, record.LINK_RAW_OLD, record.LINK_IPV4, record.LINK_IPV6):
            return self._by_ip_version()
        if link == record.LINK_IB_FLOW_CONTROL:
            return kind.FLOW_CONTROL
        if link == record.LINK_OPA_CAPTURE:
            return self._opa_capture()
        if link == record.LINK_OPA_9B:
            return kind.OPA_9B
        if link == record.LINK_TRANSPORT:
            self._bth(kind.BTH, 3)
            # Without the headers before it, the packet has no connection and its ICRC cannot be checked.
            self.facts[self.fact + slot.BTH] = self.facts[self.fact + slot.PAYLOAD] = 0
            self.facts[self.fact + slot.ICRC] = 0
            return kind.DATA
        if link == record.LINK_ERF:
            self._take(kind.ERF, self.captured - self.at + 1)  # the record ends inside its ERF headers
            return kind.NONE
        if link == record.LINK_ERF_METADATA:
            self.facts[self.fact + slot.TOP] = kind.ERF
        else:
            self._problem(slot.UNKNOWN_LINK)
        return kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _is_mislabelled_ethernet(self) -> Flag:
        """Detects the Ethernet frames that `ibdump --erf` labels as InfiniBand."""
        if self.at + 14 > self.captured:
            return False
        spare: i64 = self.end - self.at - 4 * (be16(self.data, self.at + offsets.LRH_PKTLEN) & 0x7FF)
        fits_lrh: Flag = (spare == 0 or spare == n.VCRC_SIZE) and self.data[self.at] & 15 == 0
        ethertype: i64 = be16(self.data, self.at + offsets.ETHERNET_TYPE)
        return not fits_lrh and self._by_ethertype(ethertype) != kind.DATA

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _ethernet(self) -> i64:
        if not self._take(kind.ETHERNET, 14):
            return kind.NONE
        self._addresses(slot.MAC, self.header + offsets.ETHERNET_SRC, self.header)
        self.facts[self.fact + slot.ETHERNET] = self.header
        self.facts[self.fact + slot.VLAN] = 0
        return self._by_ethertype(be16(self.data, self.header + offsets.ETHERNET_TYPE))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _vlan(self, header: i64) -> i64:
        if not self._take(header, 4):
            return kind.NONE
        outer: i64 = self.facts[self.fact + slot.VLAN] & 0xFFF
        self.facts[self.fact + slot.VLAN] = outer << 12 | be16(self.data, self.header) & 0xFFF
        return self._by_ethertype(be16(self.data, self.header + 2))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _cooked(self, header: i64, size: i64, type_at: i64, length_at: i64, address_at: i64) -> i64:
        if not self._take(header, size):
            return kind.NONE
        if self.data[self.header + length_at + 1] == slot.MAC:
            self._addresses(slot.MAC, self.header + address_at, 0)
        return self._by_ethertype(be16(self.data, self.header + type_at))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _typed(self, header: i64, size: i64, type_at: i64) -> i64:
        return (
            self._by_ethertype(be16(self.data, self.header + type_at))
            if self._take(header, size)
            else kind.NONE
        )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _by_ethertype(self, ethertype: i64) -> i64:
        if ethertype == n.ETHERTYPE_IPV4:
            return kind.IPV4
        if ethertype == n.ETHERTYPE_IPV6:
            return kind.IPV6
        if ethertype == n.ETHERTYPE_VLAN or ethertype == n.ETHERTYPE_OLD_QINQ:
            return kind.VLAN
        if ethertype == n.ETHERTYPE_SERVICE_VLAN:
            return kind.SERVICE_VLAN
        if ethertype == n.ETHERTYPE_ROCE:
            return kind.GRH
        if ethertype == n.ETHERTYPE_ARP or ethertype == n.ETHERTYPE_RARP:
            return kind.ARP
        if ethertype == n.ETHERTYPE_MAC_CONTROL:
            return kind.PAUSE
        if ethertype == n.ETHERTYPE_MPLS or ethertype == n.ETHERTYPE_MPLS_MULTICAST:
            return kind.MPLS
        if ethertype == n.ETHERTYPE_VNTAG:
            return kind.VNTAG
        if ethertype == n.ETHERTYPE_ARISTA:
            return kind.ARISTA
        return kind.LLDP if ethertype == n.ETHERTYPE_LLDP else kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _by_ip_version(self) -> i64:
        if self.at >= self.captured:
            return kind.NONE
        version: i64 = self.data[self.at] >> 4
        return kind.IPV4 if version == 4 else kind.IPV6 if version == 6 else kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mac_control(self) -> i64:
        opcode: i64 = be16(self.data, self.at) if self.at + 2 <= self.captured else 0
        if opcode != n.PAUSE_OPCODE and opcode != n.PFC_OPCODE:
            return kind.DATA
        header: i64 = kind.PAUSE if opcode == n.PAUSE_OPCODE else kind.PFC
        if self._take(header, self.sizes[header]):
            self._enclose(self.at)
        return kind.NONE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _arp(self) -> i64:
        header: i64 = kind.ARP
        size: i64 = 8
        if self.at + 6 <= self.captured:
            size += 2 * (self.data[self.at + offsets.ARP_HWLEN] + self.data[self.at + offsets.ARP_PLEN])
            if be16(self.data, self.at + offsets.ARP_HWLEN) == 20 << 8 | 4:
                header = kind.ARP_IPOIB
        if self._take(header, size):
            self._enclose(self.at)
        return kind.NONE

    # IP and tunnels

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _ipv4(self) -> i64:
        data: Bytes = self.data
        start: i64 = self.at
        size: i64 = 4 * (data[start] & 15) if start < self.captured else 20
        if not self._take(kind.IPV4, max(size, 20)):
            return kind.NONE
        length: i64 = be16(data, start + offsets.IPV4_LEN)
        self._addresses(slot.IPV4, start + offsets.IPV4_SRC, start + offsets.IPV4_DST)
        if data[start] >> 4 != 4 or size < 20 or 0 < length < size:
            return self._problem(slot.BAD_IP_HEADER)
        if length:  # segmentation offload leaves it 0
            self._enclose(start + length)
            self.spans[(self.span_count - 1) * slot.SPAN_WIDTH + slot.LIMIT] = self.captured
        self.network = start
        if be16(data, start + offsets.IPV4_FLAGS) & 0x3FFF:
            return self._fragment(data[start + offsets.IPV4_PROTO])
        return self._by_ip_protocol(data[start + offsets.IPV4_PROTO])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _fragment(self, protocol: i64) -> i64:
        """Marks a fragment that may be part of a tunnel's packet, for fragments.py to join."""
        may_be_tunnel: Flag = protocol in (n.IP_GRE, n.IP_UDP, n.IP_IPV4, n.IP_IPV6)
        if may_be_tunnel and not self.facts[self.fact + slot.CARRIER] and self.at < self.captured:
            self._span(kind.IP_FRAGMENT, self.at, self.at)
        return kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _ipv6(self) -> i64:
        if not self._take(kind.IPV6, 40):
            return kind.NONE
        data: Bytes = self.data
        start: i64 = self.header
        self._addresses(slot.IPV6, start + offsets.IPV6_SRC, start + offsets.IPV6_DST)
        if data[start] >> 4 != 6:
            return self._problem(slot.BAD_IP_HEADER)
        if be16(data, start + offsets.IPV6_PLEN):  # 0 in jumbograms
            self._enclose(self.at + be16(data, start + offsets.IPV6_PLEN))
        self.network = start
        protocol: i64 = data[start + offsets.IPV6_NH]
        while protocol in (n.IP_HOP_BY_HOP, n.IP_ROUTING, n.IP_FRAGMENT, n.IP_DESTINATION_OPTIONS):
            if self.span_count - self.first_span >= limits.HEADERS_PER_FRAME:
                return self._problem(slot.TOO_DEEP)
            has_length: Flag = protocol != n.IP_FRAGMENT and self.at + 2 <= self.captured
            if not self._take(kind.IPV6_EXTENSION, 8 + 8 * data[self.at + 1] if has_length else 8):
                return kind.NONE
            if protocol == n.IP_FRAGMENT and be16(data, self.header + 2) & 0xFFF9:
                return self._fragment(data[self.header])
            protocol = data[self.header]
        return self._by_ip_protocol(protocol)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _by_ip_protocol(self, protocol: i64) -> i64:
        if protocol == n.IP_UDP:
            return kind.UDP
        if protocol == n.IP_TCP:
            return kind.TCP
        if protocol == n.IP_GRE:
            return kind.GRE
        if protocol == n.IP_ICMP:
            return kind.ICMP
        if protocol == n.IP_ICMPV6:
            return kind.ICMPV6
        return kind.IPV4 if protocol == n.IP_IPV4 else kind.IPV6 if protocol == n.IP_IPV6 else kind.DATA

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _udp(self) -> i64:
        if not self._take(kind.UDP, 8):
            return kind.NONE
        start: i64 = self.header
        end: i64 = start + be16(self.data, start + offsets.UDP_LEN)
        port: i64 = be16(self.data, start + offsets.UDP_DPORT)
        rule: i64 = (self.rules[port] or self.rules[be16(self.data, start)]) if self.has_rules else 0
        if not rule and port == n.PORT_ROCE:
            rule = slot.AS_ROCE
        is_plain_roce: Flag = (
            rule == slot.AS_ROCE
            and end == self.end
            and self.at < self.captured
            and self.data[self.at] < n.VENDOR_OPCODES
            and not self.facts[self.fact + slot.CARRIER]
        )
        return self._carried_by_ip() if is_plain_roce else self._after_udp(rule, port, end)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _after_udp(self, rule: i64, port: i64, end: i64) -> i64:
        if self.at <= end < self.end:
            self._enclose(end)
        newer: i64 = self._newer_transport(rule, port, end)
        if newer != kind.NONE:
            return newer
        if end != self.end and end != self.header:
            self._problem(slot.LENGTHS_DISAGREE)
        if (rule == slot.AS_ROCE or rule == slot.AS_MRC) and not self.facts[self.fact + slot.CARRIER]:
            return self._carried_by_ip()
        if rule == slot.AS_VXLAN or (not rule and (port == n.PORT_VXLAN or port == n.PORT_LINUX_VXLAN)):
            return kind.VXLAN
        if rule == slot.AS_GENEVE or (not rule and port == n.PORT_GENEVE):
            return kind.GENEVE
        if rule == slot.AS_SFLOW or (not rule and port == n.PORT_SFLOW):
            return kind.DATA if self.facts[self.fact + slot.CARRIER] else kind.SFLOW
        return kind.MPLS if not rule and port == n.PORT_MPLS else kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _tcp(self) -> i64:
        start: i64 = self.at
        size: i64 = 4 * (self.data[start + offsets.TCP_DATAOFS] >> 4) if start + 13 <= self.captured else 20
        self._take(kind.TCP, max(size, 20))
        if size < 20:
            return self._problem(slot.BAD_TCP_HEADER)
        if start + 20 <= self.captured and start + size <= self.end:  # snapped options are no obstacle
            self.facts[self.fact + slot.TCP] = start
            self.facts[self.fact + slot.TCP_DATA] = min(start + size, self.captured)
            self.facts[self.fact + slot.TCP_CAPTURED] = max(self.captured - start - size, 0)
            self.facts[self.fact + slot.TCP_LENGTH] = self.end - start - size
        return kind.NONE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _icmpv6(self) -> i64:
        message: i64 = self.data[self.at] if self.at < self.captured else 0
        if not n.ND_ROUTER_SOLICITATION <= message <= n.ND_REDIRECT:
            is_echo: Flag = message == n.ICMPV6_ECHO or message == n.ICMPV6_ECHO + 1
            return kind.DATA if self._take(kind.ICMPV6, 8 if is_echo else 4) else kind.NONE
        size: i64 = 40 if message == n.ND_REDIRECT else 8 * min(message - n.ND_ROUTER_SOLICITATION + 1, 3)
        return kind.ND_OPTION if self._take(kind.ICMPV6, size) else kind.NONE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _nd_option(self) -> i64:
        if self.at + 2 > self.captured or self.data[self.at + 1] == 0:
            return kind.DATA
        size: i64 = 8 * self.data[self.at + 1]
        on_ipoib: Flag = size == 24 and 1 <= self.data[self.at] <= 2
        return (
            kind.ND_OPTION
            if self._take(kind.ND_OPTION_IPOIB if on_ipoib else kind.ND_OPTION, size)
            else kind.NONE
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _gre(self) -> i64:
        flags: i64 = self.data[self.at] if self.at < self.captured else 0
        has_sequence: i64 = flags >> 4 & 1
        if not self._take(kind.GRE, 4 * (1 + (flags >> 7) + (flags >> 5 & 1) + has_sequence)):
            return kind.NONE
        protocol: i64 = be16(self.data, self.header + 2)
        if flags & 0x40 or self.data[self.header + 1] & 7:  # source routing, or PPTP's version
            return kind.DATA
        if protocol == n.ETHERTYPE_ERSPAN_2:
            if has_sequence:
                return kind.ERSPAN_2
            self._span(kind.ERSPAN_1, self.at, self.at)
            return kind.ETHERNET
        if protocol == n.ETHERTYPE_ERSPAN_3:
            return kind.ERSPAN_3
        if protocol == n.ETHERTYPE_NVIDIA_MIRROR:
            is_bare: Flag = self._opens_ethernet(self.at) and (
                self.data[self.at + 14] == 0x45 or not self._opens_ethernet(self.at + n.NVIDIA_MIRROR_SIZE)
            )
            size: i64 = 0 if is_bare else n.NVIDIA_MIRROR_SIZE
            return kind.ETHERNET if self._take(kind.NVIDIA_MIRROR, size) else kind.NONE
        return self._by_tunnel_type(protocol)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _by_tunnel_type(self, protocol: i64) -> i64:
        return kind.ETHERNET if protocol == n.ETHERTYPE_BRIDGED else self._by_ethertype(protocol)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _opens_ethernet(self, at: i64) -> Flag:
        """Returns whether an Ethernet header with a known type, and a byte after it, is captured at `at`."""
        return at + 14 < self.captured and self._by_ethertype(be16(self.data, at + 12)) != kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _overlay(self, header: i64) -> i64:
        """Scans VXLAN or Geneve."""
        first: i64 = self.data[self.at] if header == kind.GENEVE and self.at < self.captured else 0
        if first >> 6:  # a later version of Geneve
            return kind.DATA
        if not self._take(header, 8 + 4 * first):
            return kind.NONE
        if not self.facts[self.fact + slot.CARRIER]:
            self.facts[self.fact + slot.VNI] = be24(self.data, self.header + 4) + 1
        return (
            kind.ETHERNET if header == kind.VXLAN else self._by_tunnel_type(be16(self.data, self.header + 2))
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mpls(self) -> i64:
        """Scans a label. None says what the stack carries, so that is told from its first bytes."""
        at: i64 = self.at + 4
        if at >= self.captured or not self.data[at - 2] & 1:
            return kind.MPLS if self._take(kind.MPLS, 4) else kind.NONE
        version: i64 = self.data[at] >> 4
        is_ip: Flag = at + 6 <= self.captured and (
            (version == 4 and be16(self.data, at + offsets.IPV4_LEN) == self.end - at)
            or (version == 6 and be16(self.data, at + offsets.IPV6_PLEN) + 40 == self.end - at)
        )
        has_control_word: Flag = version == 0 and self._opens_ethernet(at + 4)
        self._take(kind.MPLS, 8 if has_control_word else 4)
        if has_control_word or (not is_ip and self.data[at] != 0x45 and self._opens_ethernet(at)):
            return kind.ETHERNET
        return self._by_ip_version()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _arista(self) -> i64:
        """Scans a timestamp of 64 or 48 bits."""
        size: i64 = 14
        if self.at + 4 <= self.captured:
            form: i64 = self.data[self.at + 3] >> 4
            if be16(self.data, self.at) != 1 or not 1 <= form <= 2:
                return kind.DATA
            size = 14 if form == 1 else 12
        return (
            self._by_tunnel_type(be16(self.data, self.at - 2)) if self._take(kind.ARISTA, size) else kind.NONE
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _sflow(self) -> i64:
        """Scans an sFlow datagram up to its first packet. samples.py finds the others."""
        data: Bytes = self.data
        if self.at + 8 > self.captured or be32(data, self.at) != 5 or not 1 <= be32(data, self.at + 4) <= 2:
            return kind.DATA
        if not self._take(kind.SFLOW, 28 if data[self.at + 7] == 1 else 40):
            return kind.NONE
        sample: i64 = self.at
        while sample + 8 <= self.captured:
            form: i64 = be32(data, sample)
            stop: i64 = min(sample + 8 + be32(data, sample + 4), self.captured)
            at: i64 = sample + (52 if form == n.SFLOW_EXPANDED_FLOW else 40)
            while at + 24 < stop and form in (n.SFLOW_FLOW, n.SFLOW_EXPANDED_FLOW, n.SFLOW_DROP):
                limit: i64 = min(at + 8 + be32(data, at + 4), stop)
                protocol: i64 = be32(data, at + 8)
                is_packet: Flag = protocol in (n.SFLOW_ETHERNET, n.SFLOW_IPV4, n.SFLOW_IPV6)
                if be32(data, at) == n.SFLOW_RAW_HEADER and at + 24 < limit and is_packet:
                    self.at = sample
                    self._take(kind.SFLOW_SAMPLE, at + 24 - sample)
                    length: i64 = be32(data, at + 12)
                    stripped: i64 = be32(data, at + 16)
                    self.captured = min(self.at + be32(data, at + 20), limit)
                    self.end = max(self.at + min(length - stripped, 0xFFFF), self.captured)
                    self.facts[self.fact + slot.CUT] = slot.TRUNCATED if self.captured < self.end else 0
                    self.facts[self.fact + slot.VNI] = self.facts[self.fact + slot.VLAN] = 0
                    return kind.ETHERNET if protocol == n.SFLOW_ETHERNET else self._by_ip_version()
                at = limit
            sample = stop
        return kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _erspan(self, header: i64) -> i64:
        size: i64 = 8
        if header == kind.ERSPAN_3:
            size = 20 if self.at + 12 <= self.captured and self.data[self.at + 11] & 1 else 12
        if not self._take(header, size):
            return kind.NONE
        if self.data[self.header + 2] & 0x04:
            self.facts[self.fact + slot.CUT] = slot.TRUNCATED
            self._continues_elsewhere()
        frame_type: i64 = self.data[self.header + 10] >> 2 & 31 if header == kind.ERSPAN_3 else 0
        return kind.ETHERNET if frame_type == 0 else self._by_ip_version() if frame_type == 2 else kind.DATA

    # InfiniBand

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _carried(self, carrier: i64, route: i64) -> i64:
        self.facts[self.fact + slot.CARRIER] = carrier
        self.facts[self.fact + slot.ROUTE] = route
        return kind.BTH

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _carried_by_ip(self) -> i64:
        over_ipv4: Flag = self.data[self.network] >> 4 == 4
        return self._carried(n.ROCE_V2_IPV4 if over_ipv4 else n.ROCE_V2_IPV6, self.network)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _lrh(self) -> i64:
        if not self._take(kind.LRH, n.LRH_SIZE):
            return kind.NONE
        start: i64 = self.header
        end: i64 = start + 4 * (be16(self.data, start + offsets.LRH_PKTLEN) & 0x7FF)
        self._addresses(slot.LID, start + offsets.LRH_SLID, start + offsets.LRH_DLID)
        self.facts[self.fact + slot.LRH] = start
        if end < self.at:
            return self._problem(slot.LENGTHS_DISAGREE)
        if end + n.VCRC_SIZE == self.end:
            self.trailer = self.end
            if self.end <= self.captured:
                self.facts[self.fact + slot.VCRC] = end
                self._span(kind.VCRC, end, self.end)
        self._enclose(end)
        next_header: i64 = self.data[start + offsets.LRH_LNH] & 3
        if next_header == n.LNH_BTH:
            return self._carried(n.IB_LOCAL, start)
        return kind.GRH if next_header == n.LNH_GRH else kind.IPV6 if next_header == n.LNH_IPV6 else kind.RWH

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _grh(self) -> i64:
        if self.facts[self.fact + slot.CARRIER]:
            return kind.DATA
        if not self._take(kind.GRH, n.GRH_SIZE):
            return kind.NONE
        start: i64 = self.header
        end: i64 = self.at + be16(self.data, start + offsets.GRH_PAYLEN)
        native: Flag = self.facts[self.fact + slot.LRH] != 0
        self._addresses(slot.IPV6, start + offsets.GRH_SGID, start + offsets.GRH_DGID)
        if not native:
            self._enclose(end)
        elif end != self.end:
            self._problem(slot.LENGTHS_DISAGREE)
        if self.data[start + offsets.GRH_NXTHDR] != n.IP_BTH:
            return kind.DATA
        return self._carried(n.IB_GLOBAL if native else n.ROCE_V1, start)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _bth(self, header: i64, pad_mask: i64) -> i64:
        if not self._take(header, n.BTH_SIZE):
            return kind.NONE
        bth: i64 = self.header
        entry: i64 = self.data[bth] * slot.OPCODE_WIDTH
        self.facts[self.fact + slot.BTH] = bth
        if not self._close_transport(self.data[bth + offsets.BTH_PADCNT] >> 4 & pad_mask):
            return kind.NONE
        payload: i64 = self.at + self.opcodes[entry + slot.OPCODE_HEADERS_SIZE]
        verb: i64 = self.opcodes[entry + slot.OPCODE_VERB]
        if verb == n.VERB_CNP and payload > self.end:  # its reserved bytes carry nothing to miss
            return kind.DATA
        self.facts[self.fact + slot.PAYLOAD_LENGTH] = max(self.end - payload, 0)
        position: i64 = entry + slot.OPCODE_HEADERS
        if self.opcodes[position] == kind.RDETH and self.at < self.captured and self.data[self.at]:
            # An RDETH begins with a zero. This is DC, which has its own header for the RDETH and DETH.
            payload += self.sizes[kind.DCETH]
            while self.opcodes[position] == kind.RDETH or self.opcodes[position] == kind.DETH:
                payload -= self.sizes[self.opcodes[position]]
                position += 1
            self.facts[self.fact + slot.PAYLOAD_LENGTH] = max(self.end - payload, 0)
            if not self._take(kind.DCETH, self.sizes[kind.DCETH]):
                return kind.NONE
        while self.opcodes[position] != kind.NONE:
            if not self._take(self.opcodes[position], self.sizes[self.opcodes[position]]):
                return kind.NONE
            position += 1
        self.facts[self.fact + slot.PAYLOAD] = payload
        if self.data[bth] == n.UD_SEND_ONLY and (
            be24(self.data, bth + offsets.BTH_DESTQP) <= n.GENERAL_SERVICES_QP
            or be24(self.data, payload - 3) == n.GENERAL_SERVICES_QP
        ):
            return kind.MAD
        if verb != n.VERB_SEND:
            return kind.DATA
        self.has_sends = True
        if self.opcodes[entry + slot.OPCODE_BEGINS]:
            whole: Flag = self.opcodes[entry + slot.OPCODE_ENDS] != 0
            if opens_ipoib(self.data, payload, self.captured - payload, self.end - payload if whole else 0):
                if not whole:
                    self._continues_elsewhere()
                return kind.IPOIB
        return kind.DATA

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _close_transport(self, pad: i64) -> Flag:
        """Records the pad and the ICRC, and leaves `end` before them."""
        icrc: i64 = self.end - n.ICRC_SIZE
        if icrc < self.at:
            self._problem(slot.TOO_SHORT)
            return False
        if icrc - pad < self.at:
            self._problem(slot.BAD_PAD)
            pad = 0
        if pad and icrc <= self.captured:
            self._span(kind.PAD, icrc - pad, icrc)
        if self.end <= self.captured:
            self.facts[self.fact + slot.ICRC] = icrc
            self._span(kind.ICRC, icrc, self.end)
        self._enclose(icrc - pad)
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mad(self) -> i64:
        if self.facts[self.fact + slot.CARRIER] == n.OMNI_PATH:
            # Its own MADs have any length, and other attributes under the same numbers.
            if self.at >= self.captured or self.data[self.at] != 1 or not self.facts[self.fact + slot.BTH]:
                return kind.DATA if self._take(kind.OPA_MAD, n.MAD_HEADER_SIZE) else kind.NONE
        elif self.end - self.at < n.MAD_SIZE:
            self._problem(slot.TOO_SHORT)
        if not self._take(kind.MAD, self.sizes[kind.MAD]):
            return kind.NONE
        attribute: i64 = be16(self.data, self.header + offsets.MAD_ATTRIBUTEID)
        if (
            self.data[self.header + offsets.MAD_MGMTCLASS] != n.CLASS_CM
            or not n.CM_REQ <= attribute <= n.CM_APR
        ):
            return kind.DATA
        message: i64 = kind.CM_REQ + attribute - n.CM_REQ
        start: i64 = self.at
        self._take(message, self.end - start)
        private: i64 = start + self.sizes[message]
        is_request: Flag = attribute == n.CM_REQ or attribute == n.CM_SIDR_REQ
        if (
            is_request
            and private < self.captured
            and be32(self.data, start + offsets.CM_REQ_SERVICE_ID) == 0
            and self.data[start + offsets.CM_REQ_SERVICE_ID + 4] == 1  # These are RDMA-CM's service IDs.
        ):
            self._span(kind.CM_IP, private, self.captured)
        return kind.NONE

    # Omni-Path

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _opa_capture(self) -> i64:
        if not self._take(kind.OPA_CAPTURE, 16):
            return kind.NONE
        direction: i64 = self.data[self.header + 1]
        is_bypass: Flag = (direction == 0 and self.data[self.header + 11] & 0x10 != 0) or (
            direction == 1 and self.data[self.header + 9] >> 4 & 7 == 4
        )
        if not is_bypass:
            return kind.OPA_9B
        is_16b: Flag = self.at + 8 <= self.captured and self.data[self.at + 7] >> 5 & 3 == n.OPA_L2_16B
        return kind.OPA_16B if is_16b else kind.DATA

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _opa_9b(self) -> i64:
        start: i64 = self.at
        self._carried(n.OMNI_PATH, start)
        if not self._take(kind.OPA_9B, n.LRH_SIZE):
            return kind.NONE
        self._addresses(slot.LID, start + offsets.LRH_SLID, start + offsets.LRH_DLID)
        end: i64 = start + 4 * (be16(self.data, start + offsets.LRH_PKTLEN) & 0xFFF)
        if end < self.at:
            return self._problem(slot.LENGTHS_DISAGREE)
        self._enclose(end)
        next_header: i64 = self.data[start + offsets.LRH_LNH] & 3
        if next_header < n.LNH_BTH:
            return kind.DATA
        return self._opa_transport(kind.OPA_9B_BTH, next_header == n.LNH_GRH, 3)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _opa_16b(self) -> i64:
        start: i64 = self.at
        self._carried(n.OMNI_PATH, start)
        if not self._take(kind.OPA_16B, n.OPA_16B_SIZE):
            return kind.NONE
        self._addresses(slot.LONG_LID, start, start)  # see long_lids.py
        end: i64 = start + 8 * (le16(self.data, start + 2) >> 4 & 0x7FF)
        if end <= self.at:
            return self._problem(slot.LENGTHS_DISAGREE)
        self._enclose(end)
        if end <= self.captured:
            self._span(kind.OPA_TAIL, end - 1, end)
        self._enclose(end - 1)
        next_header: i64 = self.data[start + 8]
        if next_header == n.OPA_L4_BTH or next_header == n.OPA_L4_GRH:
            return self._opa_transport(kind.OPA_16B_BTH, next_header == n.OPA_L4_GRH, 7)
        if next_header != n.OPA_L4_MANAGEMENT:
            return kind.DATA
        if not self._take(kind.OPA_MANAGEMENT, 8) or not self._close_transport(n.OPA_MANAGEMENT_PAD):
            return kind.NONE
        self.facts[self.fact + slot.ICRC] = 0
        return kind.MAD

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _opa_transport(self, header: i64, has_grh: Flag, pad_mask: i64) -> i64:
        """Scans Omni-Path's GRH and BTH.

        The LIDs stay the addresses, since a connection's GRH is optional.
        """
        if has_grh and not self._take(kind.GRH, n.GRH_SIZE):
            return kind.NONE
        bth: i64 = self.at
        following: i64 = self._bth(header, pad_mask)
        self.facts[self.fact + slot.ICRC] = 0  # we know of no public source for what it covers
        if following == kind.DATA and n.OPA_TID_RDMA <= self.data[bth] <= n.OPA_LAST_TID_RDMA:
            self.facts[self.fact + slot.PAYLOAD] = 0
            return self._payload() if self._take(kind.OPA_TID, self.sizes[kind.OPA_TID]) else kind.NONE
        return following

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _payload(self) -> i64:
        self.facts[self.fact + slot.PAYLOAD] = self.at
        self.facts[self.fact + slot.PAYLOAD_LENGTH] = self.end - self.at
        return kind.DATA

    # MRC, Ultra Ethernet and Falcon

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _newer_transport(self, rule: i64, port: i64, udp_end: i64) -> i64:
        """Returns the kind of an MRC, Ultra Ethernet or Falcon header that follows UDP, or NONE.

        A switch that trims a packet leaves its UDP length as it was.
        """
        at: i64 = self.at
        if self.facts[self.fact + slot.CARRIER] or at >= self.captured:
            return kind.NONE
        if rule == slot.AS_UET or (
            not rule and port == n.PORT_UET and 1 <= self.data[at] >> 3 <= n.UET_LAST_TYPE
        ):
            return kind.UET
        if rule == slot.AS_FALCON:
            return kind.FALCON
        if not rule and port == n.PORT_PSP:
            return self._psp()
        if rule != slot.AS_ROCE and rule != slot.AS_MRC and (rule or port != n.PORT_MRC):
            return kind.NONE
        is_trimmed: Flag = self.data[at] <= n.MRC_WRITE_ONLY_IMMEDIATE and (
            udp_end > self.end or self._is_cut_by_srv6()
        )
        if not (
            is_mrc_opcode(self.data[at])
            if rule == slot.AS_MRC
            else opens_mrc(self.data, at, self.captured - at, self.end - at, is_trimmed, port == n.PORT_MRC)
        ):
            return kind.NONE
        # A NACK gives the UDP length of the trimmed packet in place of its own.
        if udp_end != self.end and not (udp_end > self.end and (is_trimmed or self.data[at] == n.MRC_NACK)):
            self._problem(slot.LENGTHS_DISAGREE)
        self.facts[self.fact + slot.MRC] = slot.TRIMMED_MRC if is_trimmed else slot.WHOLE_MRC
        self._carried_by_ip()
        return kind.MRC_BTH

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _is_cut_by_srv6(self) -> Flag:
        """Returns whether an SRv6 header ends inside the packet that it wraps.

        A mirror would have GRE too.
        """
        if self.facts[self.fact + slot.CUT] != slot.TRUNCATED or self.trailer != self.captured:
            return False
        index: i64
        wrappers: i64 = 0
        for index in range(self.first_span, self.span_count - 2):
            header: i64 = self.spans[index * slot.SPAN_WIDTH + slot.KIND]
            if header == kind.GRE or header == kind.IPV4 or header == kind.UDP:
                return False
            wrappers += header == kind.IPV6
        return wrappers == 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mrc(self) -> i64:
        is_trimmed: Flag = self.facts[self.fact + slot.MRC] == slot.TRIMMED_MRC
        if is_trimmed:
            self._continues_elsewhere()
        if not self._take(kind.MRC_BTH, n.BTH_SIZE):
            return kind.NONE
        bth: i64 = self.header
        self.facts[self.fact + slot.BTH] = bth
        if is_trimmed:
            self._mrc_headers(bth)
            self._data()
            self._span(kind.MRC_TRIMMED, self.captured, self.captured)
            if self.facts[self.fact + slot.CUT] == slot.TRUNCATED:
                self.facts[self.fact + slot.CUT] = 0
            return kind.NONE
        if not self._close_transport(self.data[bth + offsets.BTH_PADCNT] >> 4 & 3):
            return kind.NONE
        if self.data[bth] <= n.MRC_WRITE_ONLY_IMMEDIATE:  # for when its headers were snapped
            size: i64 = 20 + 4 * (_has_timestamp(self.data, bth) + _has_immediate(self.data, bth))
            self.facts[self.fact + slot.PAYLOAD_LENGTH] = max(self.end - self.at - size, 0)
        return self._payload() if self._mrc_headers(bth) else kind.NONE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mrc_headers(self, bth: i64) -> Flag:
        opcode: i64 = self.data[bth]
        if opcode <= n.MRC_WRITE_ONLY_IMMEDIATE:
            return (
                self._take(kind.METH, 4)
                and (not _has_timestamp(self.data, bth) or self._take(kind.TSETH, 4))
                and self._take(kind.RETH, 16)
                and (not _has_immediate(self.data, bth) or self._take(kind.IMMDT, 4))
            )
        header: i64 = kind.AETH
        if opcode >= n.MRC_SACK:
            header = kind.SETH + opcode - n.MRC_SACK
        elif opcode >= n.MRC_ENDPOINT_REQUEST:
            header = kind.ERTH + opcode - n.MRC_ENDPOINT_REQUEST
        return self._take(header, self.sizes[header])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _psp(self) -> i64:
        """Scans a PSP header. PSP encrypts what it carries, but may leave the start in the clear."""
        data: Bytes = self.data
        start: i64 = self.at
        if start + 4 > self.captured or data[start + 2] >> 6 or data[start + 3] & 0x31 != 1:
            return kind.NONE
        size: i64 = 24 if data[start + 3] & 2 else 16
        if data[start + 1] != size // 8 - 1 or start + size > self.captured:
            return kind.NONE
        self._take(kind.PSP, size)
        is_clear: Flag = 16 + 4 * data[start + 2] >= size + 4 and self.at < self.captured
        is_falcon: Flag = is_clear and data[start] >= n.IP_UNASSIGNED and data[self.at] == n.FALCON_FIRST_BYTE
        return kind.FALCON if is_falcon else kind.DATA


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _has_timestamp(data: Bytes, bth: i64) -> Flag:
    return data[bth + offsets.BTH_ACKREQ] & n.MRC_HAS_TIMESTAMP != 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _has_immediate(data: Bytes, bth: i64) -> Flag:
    return data[bth] == n.MRC_WRITE_LAST_IMMEDIATE or data[bth] == n.MRC_WRITE_ONLY_IMMEDIATE
