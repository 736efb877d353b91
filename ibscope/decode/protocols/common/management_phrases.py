"""What management attributes add to the packet list. One that is all zeros, as in a Get, adds nothing."""

from collections.abc import Iterable

from ibscope.decode.dispatch.protocol import Phrase
from ibscope.decode.layouts import KINDS
from ibscope.decode.text import ipv6
from ibscope.wire import mad, names

_MOST_LISTED = 6


def _given(**values: object) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items() if value)


def _listed(name: str, values: Iterable[str]) -> str:
    every = list(values)
    return _given(**{name: ",".join(every[:_MOST_LISTED]) + ",…" * (len(every) > _MOST_LISTED)})


def _gid(value: bytes) -> str:
    return ipv6(value.ljust(16, b"\0")) if any(value) else ""


def _mtu(code: int) -> int:
    return 128 << code if code in names.MTUS else 0


def _numbers(table: bytes, size: int) -> list[int]:
    return [int.from_bytes(table[at : at + size]) for at in range(0, len(table), size)]


def _rmpp(kind: int, flags: int, status: int, segment: int) -> str:
    if not flags & mad.RMPP_ACTIVE or (kind == mad.RMPP_DATA and segment == 1 and flags & mad.RMPP_LAST):
        return ""
    if kind == mad.RMPP_DATA:
        return f"Segment {segment}" + " (last)" * bool(flags & mad.RMPP_LAST)
    if kind == mad.RMPP_ACK:
        return f"ACK of segment {segment}"
    return f"RMPP {mad.RMPP_TYPES.get(kind, kind)}: {mad.RMPP_STATUSES.get(status, status)}"


def _node(kind: int, guid: int) -> str:
    return f"{mad.NODE_TYPES.get(kind, 'Node')} 0x{guid:016x}" if guid else ""


def _port(lid: int, state: int, width: int, speed: int, extended: int) -> str:
    link = (mad.WIDTHS.get(width), mad.speed_name(speed, extended)) if state > mad.PORT_DOWN else ()
    return " ".join(filter(None, (_given(LID=lid), mad.PORT_STATES.get(state) if state else "", *link)))


def _manager(guid: int, priority: int, state: int) -> str:
    return f"0x{guid:016x} {mad.SM_STATES.get(state, state)} Priority={priority}" if guid else ""


def _notice(is_generic: int, number: int, issuer: int) -> str:
    if not is_generic:
        return f"Vendor's notice from LID {issuer}" if issuer else ""
    return f"{mad.TRAPS.get(number, 'Trap')} ({number}) from LID {issuer}"


def _path(destination: bytes, lid: int, sl: int, mtu: int) -> str:
    return _given(DGID=_gid(destination), DLID=lid, SL=sl, MTU=_mtu(mtu))


def _member(group: bytes, lid: int, mtu: int) -> str:
    return _given(MGID=_gid(group), MLID=lid and hex(lid), MTU=_mtu(mtu))


def _counters(port: int, *errors: int) -> str:
    counted = _given(**dict(zip(mad.ERROR_COUNTERS, errors, strict=False)))
    return f"Port={'all' if port == mad.ALL_PORTS else port} {counted}".rstrip()


_BY_NAME: dict[str, Phrase] = {
    "SMP_ROUTE": ("route", lambda route: f"Route={mad.route_name(route)}"),
    "SMP_NODE_DESCRIPTION": ("nodestring", lambda name: name and f'"{name}"'),
    "SMP_NODE_INFO": ("nodetype nodeguid", _node),
    "SMP_PORT_INFO": ("lid portstate linkwidthactive linkspeedactive linkspeedextactive", _port),
    "SMP_SWITCH_INFO": (
        "linearfdbtop portstatechange",
        lambda top, changed: _given(TopLID=top, Changed=changed),
    ),
    "SMP_SM_INFO": ("guid priority smstate", _manager),
    "SMP_P_KEY_TABLE": (
        "table",
        lambda table: _listed("P_Keys", (f"0x{key:04x}" for key in _numbers(table, 2) if key)),
    ),
    "MAD_NOTICE": ("isgeneric trapnumberdeviceid issuerlid", _notice),
    "MAD_INFORM_INFO": (
        "subscribe trapnumberdeviceid",
        lambda on, trap: f"{'Subscribe' if on else 'Unsubscribe'} Trap={'all' if trap == 0xFFFF else trap}",
    ),
    "SA": ("rmpp_type rmpp_flags rmpp_status segment", _rmpp),
    "SA_RECORD_ID": ("lid", lambda lid: _given(LID=lid)),
    "SA_PORT_RECORD_ID": ("endportlid portnum", lambda lid, port: f"Port={lid}/{port}" if lid else ""),
    "SA_LINK_RECORD": (
        "fromlid fromport tolid toport",
        lambda *ends: "{}/{}→{}/{}".format(*ends) * any(ends),
    ),
    "SA_PATH_RECORD": ("dgid dlid sl mtu", _path),
    "SA_MC_MEMBER_RECORD": ("mgid mlid mtu", _member),
    "SA_SERVICE_RECORD": ("id service_name", lambda id, name: _given(ID=id and hex(id), Name=name)),
    "PERF_COUNTERS": ("portselect " + " ".join(mad.ERROR_COUNTERS).lower(), _counters),
    "PERF_COUNTERS_EXTENDED": ("portselect", _counters),
    "CC_LOG": ("logtype events", lambda kind, events: f"Events={events}" if kind else ""),
    "CC_SWITCH_SETTING": (
        "threshold marking_rate",
        lambda level, rate: _given(Threshold=level, MarkingRate=rate),
    ),
}
PHRASES = {KINDS[name]: phrase for name, phrase in _BY_NAME.items()}
