"""The hot loop that reads the usual rows of a hex dump: an offset, groups of digits, and a text column.

It is a shortcut. It stops before any line that it is unsure of, and hexdump.py then reads that line.
"""

import cython

if not cython.compiled:
    from ibscope import limits
    from ibscope.native import Bytes, Flag, WritableBytes, bytes_of, i64, joined_bytes

# What each byte is. A hex digit is its own value, from 0 to 15.
_DIGIT_VALUES = cython.declare(i64, 16)
_BLANK = cython.declare(i64, 16)
_LINE_END = cython.declare(i64, 17)
_VISIBLE = cython.declare(i64, 18)
_UNUSUAL = cython.declare(i64, 19)  # This may be invisible, or may stand for another character.
_CLASSES = bytes(
    (
        dict.fromkeys(range(ord("!"), ord("~") + 1), _VISIBLE)
        | {ord(digit): int(digit, 16) for digit in "0123456789abcdefABCDEF"}
        | {ord(" "): _BLANK, ord("\t"): _BLANK, ord("\n"): _LINE_END}
    ).get(byte, _UNUSUAL)
    for byte in range(256)
)


class RowReader:
    """Reads a block of lines, of which the last must end with a line feed."""

    def __init__(self, block: bytes) -> None:
        if not block.endswith(b"\n"):
            raise ValueError("the block ends within a line")
        self._block = block
        self._scratch = bytearray(len(block) // 2 + 1)

    def read(self, at: i64, expected: i64) -> tuple[bytes, int, int, int, int] | None:
        """Reads one packet's rows from the line at `at`, whose offset must be 0 or `expected`.

        Returns their bytes, their first offset, the size of the last, the count of lines, and where the
        next line starts. Empty lines after a row are taken too.
        """
        text: Bytes = bytes_of(self._block)
        classes: Bytes = bytes_of(_CLASSES)
        packet: WritableBytes = bytes_of(self._scratch)
        size: i64 = len(self._block)
        first: i64 = 0
        filled: i64 = 0
        last: i64 = 0
        lines: i64 = 0
        while 0 <= at < size:
            end: i64 = at
            while classes[text[end]] != _LINE_END and classes[text[end]] != _UNUSUAL:
                end += 1
            if classes[text[end]] == _UNUSUAL:
                break
            if end > at or not lines:
                digits: i64 = _after_blanks(text, at, classes)
                if text[digits] == 0x30 and text[digits + 1] == 0x78:  # 0x
                    digits += 2
                place: i64 = digits
                offset: i64 = 0
                while classes[text[place]] < _DIGIT_VALUES and place - digits < 15:
                    offset = offset << 4 | classes[text[place]]
                    place += 1
                width: i64 = place - digits
                has_colon: Flag = text[place] == 0x3A
                place += has_colon
                if width < 2 or classes[text[place]] != _BLANK:
                    break
                if (offset != first + filled) if lines else (offset != 0 and offset != expected):
                    break
                place = _after_blanks(text, place, classes)
                # Without a colon, only its width tells a packet's first offset from data.
                if not offset and not has_colon and width <= max(_group_size(text, place, classes), 2):
                    break
                count: i64 = _row(text, place, end, classes, packet, filled)
                # A first row must be long enough to show whether the dump is of a whole file.
                if count < (1 if offset else 4) or offset + count > limits.PACKET_BYTES:
                    break
                first, filled, last = offset - filled, filled + count, count
            at = end + 1
            lines += 1
        return (joined_bytes(packet, 0, filled, 0, 0), first, last, lines, at) if lines else None


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _after_blanks(text: Bytes, at: i64, classes: Bytes) -> i64:
    while classes[text[at]] == _BLANK:
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _group_size(text: Bytes, at: i64, classes: Bytes) -> i64:
    """Returns the count of digits in the word at `at`, or 0 unless it consists of whole bytes in hex."""
    end: i64 = at
    while classes[text[end]] < _DIGIT_VALUES:
        end += 1
    return 0 if classes[text[end]] == _VISIBLE or (end - at) & 1 else end - at


@cython.cfunc
@cython.exceptval(check=False)
def _row(text: Bytes, at: i64, end: i64, classes: Bytes, packet: WritableBytes, filled: i64) -> i64:
    """Stores a row's bytes at `filled` and returns their count, or 0 if its text column may pass for hex."""
    count: i64 = 0
    size: i64 = _group_size(text, at, classes)
    while size:
        stop: i64 = at + size
        while at < stop:
            packet[filled + count] = classes[text[at]] << 4 | classes[text[at + 1]]
            count += 1
            at += 2
        at = _after_blanks(text, stop, classes)
        is_halfway: Flag = at - stop == 2 and size == 2 and count % 8 == 0
        if at - stop >= 2 and not is_halfway:
            break
        size = _group_size(text, at, classes)
        if size and is_halfway and (end - at <= count or classes[text[end - 1]] == _BLANK):
            return 0
    return count
