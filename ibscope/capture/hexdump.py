"""Hex dumps, as tcpdump, Wireshark, xxd, hexdump, od and simulators print them, turned into pcapng."""

import base64
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ibscope import limits
from ibscope.capture import blocks, formats
from ibscope.capture import constants as record
from ibscope.capture.dump_rows import RowReader
from ibscope.capture.dump_times import Clock, Stamp, are_gaps
from ibscope.capture.guess_link import claimed_length, guess_link, is_evidently_packet
from ibscope.capture.source import Readable, SourceFailure
from ibscope.capture.text import decode_text, text_pieces
from ibscope.errors import CaptureError

_SHORTEST_PACKET = 14
_SHORTEST_ETHERNET = 60
_STAMPS_TO_JUDGE = 1000  # The times of this many packets show whether they are gaps.
_MOST_PARTS = 32  # tcpdump may dump this many parts of a packet before the whole.
_WIDEST_ROW = 256  # that xxd gives a text column
_PATIENCE_LINES = 100_000  # of text without a packet, before the file is called something else

_GROUP = r"(?:[0-9a-f]{2})+"
_OFFSET = re.compile(r"\s*(?:0x)?([0-9a-f]{2,16})(?:(:)\s+|\s+|$)", re.I)
_GROUPS = re.compile(rf"{_GROUP}(?=\s|$)", re.I)
_BARE = re.compile(rf"\s*{_GROUP}(?:[\s:-]+{_GROUP})*+\s*", re.I)
_PREFIXED = re.compile(r"(?:0x|\\x|\d+'h)((?:[0-9a-f]{2}_?)+)\b", re.I)
_LITERALS = re.compile(rf"""[\s{{\["']*(?:b["'])?(?:{_PREFIXED.pattern}[\s,]*)++[\s}}\]"';,\\]*""", re.I)
_COMMENT = re.compile(r"/\*.*|//.*|#.*")
# A simulator's log line: any label, then the whole packet.
_LABELLED = re.compile(
    rf"(?<=[\s:=])(?:0x|\d*'h)?((?:[0-9a-f]{{2}}[ :]?){{{_SHORTEST_PACKET + 10},}}+)", re.I
)
_LEADING = re.compile(rf"\s*((?:{_GROUP}(?:[ :]|$))++)", re.I)
# A terminal's colour codes and window titles, and the byte-order marks of joined files.
_INVISIBLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B|\ufeff")
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")

_TCPDUMP_OFFSET = "0x0000:"
_TCPDUMP_ROW = re.compile(rf"\s*{_TCPDUMP_OFFSET}".encode())

_MAGIC_SIZE = 4
_FILE_MAGICS = (*formats.PCAP_MAGICS, record.BLOCK_SECTION.to_bytes(4))
# hexdump and od -x print little-endian words, which swaps each pair of bytes.
_DUMPED_MAGICS = (*_FILE_MAGICS, *(bytes([b, a, d, c]) for a, b, c, d in _FILE_MAGICS))
_GZIP_IN_BASE64 = "H4sI"
_BASE64_STARTS = (*(base64.b64encode(magic)[:5].decode() for magic in _FILE_MAGICS), _GZIP_IN_BASE64)


class Dumped(NamedTuple):
    packet: bytes
    stamp: Stamp
    has_offsets: bool
    link: int


def is_text(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is text."""
    return not _CONTROL.search(decode_text(head))


def _row(text: str) -> bytes:
    """Return the bytes of a row after its offset, without the text column, which can look like hex too."""
    groups: list[str] = []
    count = at = 0
    while group := _GROUPS.match(text, at):
        groups.append(group[0])
        count += len(group[0]) // 2
        at = group.end()
        while at < len(text) and text[at] in " \t":
            at += 1
        if at - group.end() >= 2:
            # Two spaces also part the halves of a row of single bytes.
            halfway = at - group.end() == 2 and count % 8 == 0 and len(group[0]) == 2
            if not halfway or (
                count <= _WIDEST_ROW and _is_text_column(text[at:], bytes.fromhex("".join(groups)))
            ):
                break
    return bytes.fromhex("".join(groups))


def _is_text_column(text: str, row: bytes) -> bool:
    return text.strip() == "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row).strip()


def _opening_bytes(line: str) -> bytes:
    """Return the packet that a line starts with, before a remark or a slip of the keyboard; empty if none."""
    run = _LEADING.match(line)
    packet = bytes.fromhex(run[1].replace(":", "")) if run else b""
    return packet if len(packet) >= _SHORTEST_PACKET + 10 and is_evidently_packet(packet) else b""


def _closing_bytes(line: str) -> bytes:
    """Return the run of hex that ends a line. A pattern ending in $ would take quadratic time."""
    runs = (run[1] for run in _LABELLED.finditer(line) if run.end() == len(line))
    return bytes.fromhex(next(runs, "").replace(":", ""))


def _is_part(earlier: bytes, later: bytes) -> bool:
    return earlier in later and not (earlier == later and is_evidently_packet(earlier))


class _Parser:
    """Collects lines into packets. Rows with offsets must continue one another; offset 0 starts a packet."""

    def __init__(self) -> None:
        self.finished: list[Dumped] = []
        self.saw_base64 = False
        self.line_number = 0
        self._since_summary: list[Dumped] = []
        self._packet = bytearray()
        self._has_offsets = self._is_tcpdump = False
        self._last_row = b""
        self._repeating = False
        self._skipping = False
        self._clock = Clock()
        self._stamp = Stamp()

    def end_packet(self) -> None:
        if len(self._packet) >= _SHORTEST_PACKET and not self._skipping:
            packet = bytes(self._packet)
            self._keep(Dumped(packet, self._stamp, self._has_offsets, guess_link(packet)))
        self._skipping = self._skipping and not self._packet
        self._packet.clear()
        self._has_offsets = self._is_tcpdump = self._repeating = False

    def _keep(self, dumped: Dumped) -> None:
        """Keep a packet, and drop the undecoded parts of it that tcpdump dumped before the whole."""
        if not self._is_tcpdump:
            self.release()
            self.finished.append(dumped)
            return
        held = [each for each in self._since_summary if not _is_part(each.packet, dumped.packet)] + [dumped]
        self.finished += held[:-_MOST_PARTS]
        self._since_summary = held[-_MOST_PARTS:]

    def release(self) -> None:
        self.finished += self._since_summary
        self._since_summary.clear()

    def _append(self, row: bytes) -> None:
        if not self._packet:
            self._stamp = self._clock.stamp
        if len(self._packet) + len(row) > limits.PACKET_BYTES:
            raise SourceFailure(f"a dumped packet is longer than the limit of {limits.PACKET_BYTES:,} bytes")
        is_start = len(self._packet) < _MAGIC_SIZE
        self._packet += row
        if is_start and not self._skipping and self._packet.startswith(_DUMPED_MAGICS):
            raise SourceFailure(
                "a whole capture file is dumped here, not its packets; "
                "xxd -r turns xxd's output back into the file, and xxd -r -p plain hex"
            )

    def read(self, block: bytes) -> Iterator[None]:
        """Read whole lines of UTF-8, and pause after each line or run of rows."""
        reader, at = RowReader(block), 0
        while at < len(block):
            self.line_number += 1
            can_continue = self._has_offsets and not self._repeating and len(self._packet) >= _MAGIC_SIZE
            if rows := reader.read(at, len(self._packet) if can_continue else 0):
                data, offset, last_size, lines, end = rows
                if offset == 0:
                    self._start_rows(_TCPDUMP_ROW.match(block, at) is not None)
                self._append(data)
                self._last_row = data[-last_size:]
                self.line_number += lines - 1
            else:
                end = block.index(b"\n", at) + 1
                # Normalizing makes plain spaces of the no-break spaces in text from a web page.
                self._line(unicodedata.normalize("NFKC", _INVISIBLE.sub("", block[at : end - 1].decode())))
            at = end
            yield

    def _start_rows(self, is_tcpdump: bool) -> None:
        self.end_packet()
        self._has_offsets, self._is_tcpdump = True, is_tcpdump

    def _line(self, line: str) -> None:
        if self._packet and line.strip() == "*":  # hexdump and od fold repeated rows
            if not self._has_offsets:
                raise SourceFailure("rows are folded into a * with no offsets to count them; dump with -v")
            self._repeating = True
        elif not self._offset_row(line) and not self._bare_row(line):
            self._text(line)

    def _offset_row(self, line: str) -> bool:
        match = _OFFSET.match(line)
        if not match:
            return False
        digits, colon, rest = match[1], match[2], line[match.end() :]
        first = _GROUPS.match(rest)
        # Without a colon, only its width tells an offset from data.
        if (
            not colon
            and not self._has_offsets
            and (not first or len(digits) <= len(first[0]) or len(digits) < 3)
        ):
            return False
        offset, row = int(digits, 16), _row(rest)
        if not row and rest.strip():
            return False
        if offset == 0 and row:
            self._start_rows(line.lstrip().startswith(_TCPDUMP_OFFSET))
        elif not self._has_offsets:
            return False
        while self._repeating and self._last_row and len(self._packet) < offset:
            self._append(self._last_row)
        self._repeating = False
        if offset != len(self._packet):
            expected = len(self._packet)
            self.end_packet()
            raise SourceFailure(f"a hex row has offset {offset:#x} where {expected:#x} should follow")
        self._append(row)
        self._last_row = row
        return True

    def _bare_row(self, line: str) -> bool:
        code = _COMMENT.sub("", line)
        if _BARE.fullmatch(code):
            row = bytes.fromhex(re.sub(r"[\s:-]", "", code))
        elif _LITERALS.fullmatch(code):
            row = bytes.fromhex("".join(_PREFIXED.findall(code)).replace("_", ""))
        else:
            return False
        # With no blank line between packets, a packet ends where its own length says.
        whole = claimed_length(self._packet)
        if self._has_offsets or (whole and len(self._packet) >= whole and claimed_length(row)):
            self.end_packet()
        self._append(row)
        return True

    def _text(self, line: str) -> None:
        if self._has_offsets and not line.strip():
            return
        self.end_packet()
        self.saw_base64 = self.saw_base64 or line.lstrip().startswith(_BASE64_STARTS)
        if self._clock.read(line) or line[:1].strip():
            self.release()
        if line.rstrip().endswith(" bytes):"):  # tshark -x also dumps what it reassembled
            self._skipping = not line.startswith("Frame (")
        elif packet := _opening_bytes(line):
            if len(packet) < claimed_length(packet):
                raise SourceFailure(f"a packet's hex gives way to other text after {len(packet)} bytes")
            self._append(packet)
            self.end_packet()
        elif (packet := _closing_bytes(line[: 1 << 16].rstrip())) and claimed_length(packet):
            self._append(packet)
            self.end_packet()


def _packets(blocks_of_lines: Iterable[bytes]) -> Iterator[Dumped]:
    """Yield the runs of hex that are packets, but none until one has headers that leave no doubt."""
    parser = _Parser()
    links: set[int] = set()
    waiting: list[Dumped] = []
    waiting_bytes = 0

    def accepted() -> Iterator[Dumped]:
        nonlocal waiting_bytes
        for dumped in parser.finished:
            if dumped.has_offsets and dumped.link in links:
                yield dumped
                continue
            waiting.append(dumped)
            waiting_bytes += len(dumped.packet)
            if is_evidently_packet(dumped.packet):
                links.add(dumped.link)
                yield from (each for each in waiting[:-1] if _belongs(each, links))
                yield dumped
            elif links and _belongs(dumped, links):
                yield dumped
            if links:
                waiting.clear()
        parser.finished.clear()

    try:
        for _ in chain.from_iterable(map(parser.read, blocks_of_lines)):
            if parser.finished:
                yield from accepted()
            if not links and (parser.line_number > _PATIENCE_LINES or waiting_bytes > limits.BLOCK_BYTES):
                break
        else:
            parser.end_packet()
    except SourceFailure as failure:
        parser.release()
        yield from accepted()
        raise SourceFailure(f"line {parser.line_number}: {failure}") from None
    parser.release()
    yield from accepted()
    if parser.saw_base64 and not links:
        raise SourceFailure("it holds a file in base64; decode it with base64 -d")


def _belongs(dumped: Dumped, links: set[int]) -> bool:
    """Whether bytes with unknown or broken headers are a packet too, among packets of these link types."""
    if dumped.has_offsets:
        return True
    if claimed_length(dumped.packet) and dumped.link in links:
        return True
    return record.LINK_ETHERNET in links and len(dumped.packet) >= _SHORTEST_ETHERNET


def _timed(packets: Iterator[Dumped]) -> Iterator[tuple[Dumped, int]]:
    """Yield each packet with its time in nanoseconds."""
    first: list[Dumped] = []
    size = 0
    failure = None
    try:
        for dumped in packets:
            first.append(dumped)
            size += len(dumped.packet)
            if len(first) == _STAMPS_TO_JUDGE or size > limits.BLOCK_BYTES:
                break
    except SourceFailure as error:
        failure = error
    as_gaps = bool(first) and are_gaps([dumped.stamp for dumped in first])
    yield from ((dumped, dumped.stamp.time_ns(as_gaps)) for dumped in chain(first, packets))
    if failure:
        raise failure


def _blocks_of_lines(head: bytes, source: Readable) -> Iterator[bytes]:
    """Yield the text as UTF-8, in blocks that end with a line feed."""
    unfinished = ""
    for piece in text_pieces(head, source.fill):
        if len(unfinished) + len(piece.partition("\n")[0]) > limits.HEX_LINE_BYTES:
            raise SourceFailure(f"a line is longer than the limit of {limits.HEX_LINE_BYTES:,} characters")
        lines, line_feed, unfinished = (unfinished + piece).rpartition("\n")
        if line_feed:
            yield (lines + line_feed).encode()
    if unfinished:
        yield f"{unfinished}\n".encode()


class HexAsPcapng:
    """Reads like a pcapng file that holds the dump's packets."""

    def __init__(self, name: str, head: bytes, source: Readable) -> None:
        self._packets = _timed(_packets(_blocks_of_lines(head, source)))
        self._interfaces: dict[int, int] = {}
        self._ready = bytearray(blocks.section_block())
        self._failure: str | None = None
        if not self._convert_one():
            raise CaptureError(
                f"{name}: is a text file that cannot be read as packets: {self._failure}"
                if self._failure
                else f"{name}: is a text file with no hex dump of a packet in it, not a capture"
            )

    def _convert_one(self) -> bool:
        try:
            (packet, _, _, link), time_ns = next(self._packets)
        except StopIteration:
            return False
        except SourceFailure as failure:
            self._failure = str(failure)
            return False
        if link not in self._interfaces:
            self._interfaces[link] = len(self._interfaces)
            self._ready += blocks.interface_block(link)
        self._ready += blocks.packet_block(packet, len(packet), time_ns, self._interfaces[link])
        return True

    def fill(self, buffer: memoryview) -> int:
        while len(self._ready) < len(buffer) and self._convert_one():
            pass
        if not self._ready and self._failure:
            raise SourceFailure(self._failure)
        count = min(len(buffer), len(self._ready))
        buffer[:count] = self._ready[:count]
        del self._ready[:count]
        return count
