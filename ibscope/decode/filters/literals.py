"""Reads a value in a filter as the type of the field that it is compared with."""

import difflib
import ipaddress
import re
from decimal import Decimal
from typing import Any

from lark import Token

from ibscope.decode.field import Field
from ibscope.decode.filters import dates
from ibscope.decode.filters.syntax import fail

# The lowest and highest value that a literal stands for: a subnet is many.
Interval = tuple[Any, Any]

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{1,2}|[0-3][0-7]{2}|[0-7]{1,2}|.)", re.S)
_ESCAPED = dict(zip(b"abfnrtv\\\"'", b"\a\b\f\n\r\t\v\\\"'", strict=True))
_NUMBER = re.compile(r"0x[0-9a-f]{1,32}|0b[01]{1,128}|0[0-7]{0,40}|[1-9][0-9]{0,39}", re.I)
IP_GROUP = "ipoib.group"
_TRUTH = {"true": 1, "false": 0}


def quoted_bytes(token: Token, for_regex: bool = False) -> bytes:
    """A string's bytes. For a regular expression, escapes but \\\\ and \\" are left to its own rules."""
    text = token.encode(errors="surrogateescape")
    if token.type == "WORD":
        return text
    if text[0] in b"rR":
        return text[2:-1]

    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        if for_regex:
            return code if code in (b"\\", b'"') else match[0]
        if code[0] in b"01234567":
            return bytes([int(code, 8)])
        if len(code) > 1:
            return bytes([int(code[1:], 16)])
        if code[0] not in _ESCAPED:
            raise fail(
                token, f"\\{code.decode(errors='replace')} is not an escape; write \\\\ for a backslash"
            )
        return bytes([_ESCAPED[code[0]]])

    return _ESCAPE.sub(unescape, text[1:-1])


def _text(token: Token) -> str:
    return quoted_bytes(token).decode(errors="replace")


def _words(name: str) -> list[str]:
    # Wireshark writes "Reliable Connection (RC) - RDMA WRITE Only" for our "RC WRITE Only".
    name = re.sub(r"^.*\((\w+)\) - ", r"\1 ", name)
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word != "rdma"]


def enum_values(field: Field, token: Token) -> list[int]:
    """Returns the value with this name, or else all whose names start so or match after their first word.

    So `write_only` is that opcode on every transport, and `write` is every WRITE opcode.
    """
    wanted = _words(_text(token))
    named = {value: _words(name) for value, name in (field.enum or {}).items()} if wanted else {}
    return (
        [value for value, words in named.items() if "".join(words) == "".join(wanted)]
        or [value for value, words in named.items() if words[1:] == wanted]
        or [
            value
            for value, words in named.items()
            if wanted in (words[: len(wanted)], words[1 : len(wanted) + 1])
        ]
    )


def _integer(field: Field, token: Token) -> list[Interval]:
    text = _text(token)
    if token.type == "CHARACTER":
        value = quoted_bytes(token)[0]
    elif field.type == "bool" and text.lower() in _TRUTH:
        value = _TRUTH[text.lower()]
    elif field.type != "status" and _NUMBER.fullmatch(text):
        value = int(text, 8 if re.fullmatch("0[0-7]+", text) else 0)
    elif named := enum_values(field, token):
        return [(value, value) for value in named]
    else:
        raise fail(token, f"{text[:40]!r} is not a value of {field.name}; {_suggest(field, text)}")
    if value >> field.bits:
        raise fail(token, f"{text} is too large for {field.name}, which ends at {(1 << field.bits) - 1}")
    return [(value, value)]


def _suggest(field: Field, text: str) -> str:
    if not field.enum:
        return "it takes a whole number, such as 17 or 0x11"
    if len(field.enum) <= 4:
        return "it takes " + ", ".join(f'"{name}"' for name in field.enum.values())
    names = {" ".join(_words(name)): name for name in field.enum.values()}
    close = difflib.get_close_matches(" ".join(_words(text[:80])), names, 1, 0.5)
    return f'did you mean "{names[close[0]]}"?' if close else f"`ibscope fields {field.name}` lists its names"


def _without_scope(group: str) -> str:
    """Gives an IPv6 group link scope, because a multicast GID drops the group's flags and scope."""
    return re.sub(r"(?i)^ff[0-9a-fx]{2}:", "ff02:", group)


def group_address(group: str) -> bytes:
    return ipaddress.IPv6Address(_without_scope(group) if ":" in group else f"::ffff:{group}").packed


def _network(field: Field, token: Token) -> Interval:
    text = _without_scope(_text(token)) if field.name == IP_GROUP else _text(token)
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        example = "192.0.2.1 or 192.0.2.0/24" if field.type == "ipv4" else "fe80::1 or fe80::/64"
        raise fail(token, f"{token[:60]} is not an address; {field.name} takes one like {example}") from None
    low, high = int(network.network_address), int(network.broadcast_address)
    if field.type == "ipv6":
        mapped = 0xFFFF << 32 if network.version == 4 else 0  # as a GID holds an IPv4 address
        return (mapped | low).to_bytes(16), (mapped | high).to_bytes(16)
    if network.version == 6:
        raise fail(token, f"{field.name} holds IPv4 addresses; try ipv6.addr or gid")
    return low, high


def octets(token: Token) -> bytes:
    if token.type != "WORD":
        return quoted_bytes(token)
    digits = token.lower().removeprefix("0x").removeprefix(":")
    groups = re.split("[:.-]", digits)
    if not all(re.fullmatch("[0-9a-f]|(?:[0-9a-f]{2})+", group) for group in groups):
        raise fail(token, f"{token[:40]} is not bytes; write them like 0a:1b:2c, or as a quoted string")
    return bytes.fromhex("".join(group.zfill(2) for group in groups))


def _nanoseconds(field: Field, token: Token) -> int:
    text = _text(token)
    if field.type == "time":
        if not re.fullmatch(r"-?\d{1,10}(\.\d*)?(e-\d)?", text, re.ASCII):
            raise fail(token, f"{field.name} takes seconds, such as 0.001")
        return int(Decimal(text).scaleb(9))
    try:
        return dates.nanoseconds(text)
    except (ValueError, OverflowError):
        raise fail(
            token,
            f'{field.name} takes a date and time, such as "2024-05-31 14:30:00.25"; '
            "it is local unless UTC or an offset such as +02:00 follows",
        ) from None


def _single(field: Field, token: Token) -> Any:
    if field.type == "text":
        return _text(token)
    if field.type in ("time", "date"):
        return max(1 - (1 << 63), min(_nanoseconds(field, token), (1 << 63) - 1))
    if field.type != "mac":
        return octets(token)
    address = octets(Token.new_borrow_pos("WORD", _text(token), token))
    if len(address) != 6:
        raise fail(token, f"{field.name} takes six bytes, such as 02:00:00:00:00:01")
    return int.from_bytes(address)


def intervals(field: Field, token: Token) -> list[Interval]:
    if field.type in ("uint", "bool", "status"):
        return _integer(field, token)
    if field.type in ("ipv4", "ipv6"):
        return [_network(field, token)]
    value = _single(field, token)
    return [(value, value)]
