"""--decode-as rules, in tshark's spelling: `udp.port==4792,roce`, or `qp==0x12,nvme`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ibscope.decode import constants as slot
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.dispatch.protocol import SENDS
from ibscope.errors import IbscopeError

_CARRIED = {
    "udp.port": {
        "roce": slot.AS_ROCE,
        "infiniband": slot.AS_ROCE,
        "mrc": slot.AS_MRC,
        "uet": slot.AS_UET,
        "falcon": slot.AS_FALCON,
        "vxlan": slot.AS_VXLAN,
        "geneve": slot.AS_GENEVE,
        "sflow": slot.AS_SFLOW,
        "data": slot.AS_DATA,
    },
    "tcp.port": {"iwarp": slot.AS_IWARP, "iwarp_mpa": slot.AS_IWARP, "data": slot.AS_DATA},
}
_NUMBER = r"(0x[0-9a-f]{1,8}|\d{1,9})"
_RULE = re.compile(rf"((?:udp|tcp|cm)\.port|qp)==?{_NUMBER}(?:([-:]){_NUMBER})?,([\w-]+)", re.ASCII)
_PORTS = 1 << 16
_NO_PROTOCOL = -1

_Ranges = tuple[tuple[int, int, int], ...]  # from, to, and an upper protocol's number


class PortRules(NamedTuple):
    """What each port or destination QP is decoded as; 0 leaves it to the decoder."""

    udp: bytes = bytes(_PORTS)
    tcp: bytes = bytes(_PORTS)
    services: _Ranges = ()
    qps: _Ranges = ()

    def for_port(self, port: int) -> int:
        return _last_match(self.services, port)

    def for_qp(self, qp: int) -> int:
        return _last_match(self.qps, qp)


def _last_match(ranges: _Ranges, number: int) -> int:
    return next((protocol for low, high, protocol in reversed(ranges) if low <= number <= high), 0)


def _upper_protocol(subject: str, name: str) -> int:
    known = {each.name: number for number, each in enumerate(protocols()) if number and each.rides == SENDS}
    known = {} if subject == "udp.port" else known | {"data": _NO_PROTOCOL}
    if name not in known:
        choices = ", ".join(_CARRIED.get(subject, {}) | known)
        raise IbscopeError(f"a {subject.replace('.', ' ')} can be decoded as {choices}; not {name}")
    return known[name]


def parse_rules(rules: Iterable[str]) -> PortRules:
    tables = {subject: bytearray(_PORTS) for subject in _CARRIED}
    services: list[tuple[int, int, int]] = []
    qps: list[tuple[int, int, int]] = []
    for rule in rules:
        match = _RULE.fullmatch(rule.lower().replace(" ", ""))
        if not match:
            raise IbscopeError(
                f"cannot read the decode-as rule {rule!r}; write it like udp.port==4792,roce or qp==0x12,nvme"
            )
        subject, first, separator, second, name = match.groups()
        low, other = (int(each, 16 if "x" in each else 10) for each in (first, second or first))
        high, most = (
            low + other - 1 if separator == ":" else other,
            (1 << 24 if subject == "qp" else _PORTS) - 1,
        )
        carried = _CARRIED.get(subject, {}).get(name)
        if carried is None:
            (qps if subject == "qp" else services).append((low, high, _upper_protocol(subject, name)))
        if not low <= high <= most:
            raise IbscopeError(f"the decode-as rule {rule!r} names no {subject[-4:]} from 0 to {most}")
        if subject in tables:
            tables[subject][low : high + 1] = bytes([carried or slot.AS_IWARP]) * (high + 1 - low)
    return PortRules(bytes(tables["udp.port"]), bytes(tables["tcp.port"]), tuple(services), tuple(qps))
