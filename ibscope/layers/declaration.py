"""How a header is declared: Scapy fields that also say how they are named, filtered and printed."""

import difflib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from scapy.config import conf
from scapy.fields import BitField, Field, IP6Field, StrFixedLenField, XStrFixedLenField
from scapy.packet import Packet

SAME = "="


@dataclass(frozen=True)
class Spec:
    """How a field is labelled, filtered and printed.

    `wireshark` is a full name, a suffix after a dot, SAME for the field's own suffix, or None.
    """

    label: str
    wireshark: str | None = SAME
    hex: int = 0  # How many hex digits to print, or 0 for decimal.
    enum: Mapping[int, str] | None = None
    alias: str | None = None
    type: str = "uint"
    scale: int = 1
    little: bool = False  # a little-endian number, of whole bytes


@dataclass(frozen=True)
class When:
    """A condition: `bits` bits, `skip` bits into a field, are (or are not) among `values`."""

    of: str | None  # None counts from the start of the header
    values: Sequence[int]
    skip: int = 0
    bits: int | None = None
    negated: bool = False


@dataclass(frozen=True)
class View:
    """A filter field of `bits` bits, `skip` bits into a declared field (or the header, if `of` is None).

    In a little-endian field, `skip` counts from the lowest bit, here and in When. A view of type bytes or
    text with no `bits` runs to the end of the header as it was found.
    """

    name: str
    of: str | None
    spec: Spec
    skip: int = 0
    bits: int | None = None
    when: Sequence[When] = ()
    shown: bool = False


@dataclass(frozen=True)
class Declaration:
    kind: str  # its name in `layouts.KINDS`
    title: str
    prefix: str
    layer: type[Packet] | None = None
    wireshark: str | None = None
    protocols: Sequence[str] = ()
    views: Sequence[View] = ()
    borrowed: Mapping[str, tuple[str, Spec]] = field(default_factory=dict)
    module: str = field(default_factory=lambda: _declaring_module())


def _declaring_module() -> str:
    frame = sys._getframe(3)
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


DECLARATIONS: list[Declaration] = []
_Layer = TypeVar("_Layer", bound=type[Packet])


def declare(
    kind: str,
    prefix: str,
    wireshark: str | None = None,
    protocols: Sequence[str] = (),
    views: Sequence[View] = (),
) -> Callable[[_Layer], _Layer]:
    def register(layer: _Layer) -> _Layer:
        DECLARATIONS.append(
            Declaration(kind, layer._name or kind, prefix, layer, wireshark, protocols, views)
        )
        return layer

    return register


def declare_views(
    kind: str, title: str, prefix: str, views: Sequence[View], wireshark: str | None = None
) -> None:
    """Declares a header that has no fixed size and no Scapy layer."""
    DECLARATIONS.append(Declaration(kind, title, prefix, None, wireshark, views=views))


def declare_checksum(kind: str, title: str, name: str, bits: int, wireshark: str | None) -> None:
    view = View("", None, Spec(title, wireshark, hex=bits // 4), bits=bits, shown=True)
    DECLARATIONS.append(Declaration(kind, title, name, views=[view]))


def declare_bytes(
    kind: str, title: str, name: str, wireshark: str | None = None, protocol: str | None = None
) -> None:
    """Declares a run of bytes with no structure."""
    view = View("", None, Spec(title, wireshark, type="bytes"), shown=True)
    DECLARATIONS.append(
        Declaration(kind, title, name, protocols=[protocol] if protocol else [], views=[view])
    )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


class Uint(BitField):
    """An unsigned field, big-endian unless `little`.

    A default of None is computed when the packet is built. An enum's names serve as values.
    """

    __slots__ = ["bits", "spec"]

    def __init__(self, name: str, bits: int, label: str, default: int | None = 0, **spec: Any) -> None:
        self.spec, self.bits = Spec(label, **spec), bits
        super().__init__(name, default, -bits if self.spec.little else bits)

    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        if isinstance(x, int) and not 0 <= x < 1 << self.bits:
            raise ValueError(f"{x} does not fit in {self.name}, which has {self.bits} bits")
        if not isinstance(x, str):
            return x
        for value, words in (self.spec.enum or {}).items():
            if _letters(words) == _letters(x):
                return value
        names = {_letters(words): words for words in (self.spec.enum or {}).values()}
        hints = [
            f"; did you mean {names[each]!r}?"
            for each in difflib.get_close_matches(_letters(x).replace("rdma", ""), names, 1)
        ]
        raise ValueError(f"{self.name} has no value named {x!r}{''.join(hints)}")

    def i2m(self, pkt: Packet | None, x: Any) -> Any:
        return super().i2m(pkt, self.any2i(pkt, x))  # A range or a default reaches this unchecked.

    def i2repr(self, pkt: Packet | None, x: Any) -> str:
        if not isinstance(x, int):
            return repr(x)
        return (self.spec.enum or {}).get(x) or (hex(x) if self.spec.hex else str(x))


def flag(name: str, label: str, default: int | None = 0, **spec: Any) -> Uint:
    return Uint(name, 1, label, default, type="bool", **spec)


def little(name: str, bits: int, label: str, default: int | None = 0, **spec: Any) -> Uint:
    return Uint(name, bits, label, default, little=True, **spec)


def reserved(bits: int, name: str = "reserved", wireshark: str | None = None, **spec: Any) -> Uint:
    return Uint(name, bits, "Reserved", wireshark=wireshark, **spec)


def _fitting(declared: StrFixedLenField, value: Any) -> Any:
    # Scapy converts the default before the field has its size or its spec.
    if hasattr(declared, "spec") and isinstance(value, bytes) and len(value) > declared.sz:
        raise ValueError(f"{len(value)} bytes do not fit in {declared.name}, which has {declared.sz}")
    return value


class Octets(XStrFixedLenField):
    __slots__ = ["spec"]

    def __init__(self, name: str, size: int, label: str, default: bytes = b"", **spec: Any) -> None:
        super().__init__(name, default.ljust(size, b"\0"), size)
        self.spec = Spec(label, type="bytes", **spec)

    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        return _fitting(self, super().any2i(pkt, x))


class Text(StrFixedLenField):
    """A text field of fixed size, padded with zeros."""

    __slots__ = ["spec"]

    def __init__(self, name: str, size: int, label: str, default: bytes = b"", **spec: Any) -> None:
        super().__init__(name, default, size)
        self.spec = Spec(label, type="text", **spec)

    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        return _fitting(self, super().any2i(pkt, x))


class Gid(IP6Field):
    """A GID. An IPv4 address is taken as its mapped form."""

    __slots__ = ["spec"]

    def __init__(self, name: str, label: str, default: str = "::", **spec: Any) -> None:
        super().__init__(name, default)
        self.spec = Spec(label, type="ipv6", **spec)

    def h2i(self, pkt: Packet | None, x: Any) -> Any:
        return super().h2i(pkt, f"::ffff:{x}" if isinstance(x, str) and ":" not in x else x)


class Verified(int):
    """A checksum that was right when read. It is computed again on building, so edits keep it right."""


class Trailer(Field[Any, Any]):
    """Bytes after the payload, which the layer places itself. None computes them; b"" leaves them out."""

    __slots__ = ["size"]

    def __init__(self, name: str, size: int = 0) -> None:
        super().__init__(name, None)
        self.size = size
        self.sz = 0

    def addfield(self, pkt: Packet, s: bytes, val: Any) -> bytes:
        return s

    def getfield(self, pkt: Packet, s: bytes) -> tuple[bytes, Any]:
        return s, b""

    def i2repr(self, pkt: Packet | None, x: Any) -> str:
        return f"0x{x:0{2 * self.size}x}" if isinstance(x, int) else repr(x)

    def randval(self) -> Any:
        return None


def read_checksum(found: bytes, expected: bytes | None) -> int:
    return Verified.from_bytes(found) if found == expected else int.from_bytes(found)


def checksum_bytes(value: int | bytes | None, size: int, compute: Callable[[], bytes]) -> bytes:
    if value is None or isinstance(value, Verified):
        return compute()
    return value if isinstance(value, bytes) else value.to_bytes(size)


def checksum_status(value: object) -> str:
    return "good" if isinstance(value, Verified) else "bad" if isinstance(value, int) else "unchecked"


def layout(layer: type[Packet]) -> Iterator[tuple[Any, int, int]]:
    """Yields each field of the layer with its offset and width in bits."""
    offset = 0
    for declared in layer.fields_desc:
        bits = round(declared.sz * 8)
        yield declared, offset, bits
        offset += bits


def size_of(layer: type[Packet]) -> int:
    return sum(bits for _, _, bits in layout(layer)) // 8


class Header(Packet):
    """A fixed-size header. Bytes too few to hold it stay Raw, rather than show defaults as if read."""

    @classmethod
    def dispatch_hook(cls, _pkt: bytes | None = None, *args: Any, **kwargs: Any) -> type[Packet]:
        return conf.raw_layer if _pkt and len(_pkt) < size_of(cls) else cls

    def computed(self, payload: bytes) -> Mapping[str, int]:
        """Returns the values for the fields that were left None."""
        return {}

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        return header + payload

    def do_build(self) -> bytes:
        # Unlike Scapy's own, this also assembles a dissected header, whose trailer is not in its cache.
        packet = self if self.explicit else next(iter(self))
        header, payload = packet.self_build(), packet.do_build_payload()
        values = packet.computed(payload)
        number = int.from_bytes(header)
        for declared, offset, bits in layout(type(self)):
            if declared.name in values and packet.getfieldval(declared.name) is None:
                if values[declared.name] >> bits:
                    raise ValueError(f"{self.name}: {values[declared.name]} does not fit in {declared.name}")
                value = values[declared.name]
                if declared.spec.little:
                    value = int.from_bytes(value.to_bytes(bits // 8, "little"))
                number |= value << 8 * len(header) - offset - bits
        return bytes(packet.assemble(number.to_bytes(len(header)), payload))
