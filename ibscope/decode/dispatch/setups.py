"""Chooses a connection's protocol from its CM or MPA set-up."""

from typing import TYPE_CHECKING

from ibscope import limits
from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing
from ibscope.decode.dispatch import catalog
from ibscope.decode.dispatch.memory import Channel
from ibscope.decode.dispatch.protocol import SENDS, Setup
from ibscope.decode.layouts import SIZES
from ibscope.wire import numbers as n

if TYPE_CHECKING:
    from ibscope.decode.dispatch.stage import Stage

_MAPPED_IPV4 = bytes(10) + b"\xff\xff"
_IP_HEADER_SIZE = 36
_CM_BODY_SIZE = n.MAD_SIZE - n.MAD_HEADER_SIZE
_OWNER = "cm"
# Where the fields are. Unpacking whole headers is too slow for a flood of set-ups.
_LOCAL_ID, _SERVICE_ID, _REQ_QP = (
    packing.place_of(kinds.CM_REQ, name) for name in ("local_id", "service_id", "qpn")
)
_LOCAL_LID, _REMOTE_LID, _LOCAL_GID, _REMOTE_GID = (
    packing.place_of(kinds.CM_REQ, f"prim_{name}")
    for name in ("local_lid", "remote_lid", "local_gid", "remote_gid")
)
_REMOTE_ID, _REP_QP = (packing.place_of(kinds.CM_REP, name) for name in ("remote_id", "qpn"))


def qp_key(address: bytes, qp: int) -> bytes:
    return qp.to_bytes(3) + (address[12:] if address.startswith(_MAPPED_IPV4) else address)


def handle(stage: "Stage", kind: int, start: int, data: bytes) -> None:
    """Handles a set-up message at `start` in the batch. `data` is what was captured of it."""
    if kind >= kinds.MPA_REQUEST:
        if len(data) >= n.MPA_STARTUP_SIZE:
            _startup(stage, kind, start, data)
    elif len(data) >= SIZES[kind]:
        if kind == kinds.CM_REQ:
            _request(stage, start, data)
        else:
            _answer(stage, kind, start, data)


def _channels(
    stage: "Stage", port: int | None, service_id: int | None, private: bytes
) -> tuple[Channel, Channel] | None:
    """Returns the channels from the client and from the server, or None if no protocol accepts the set-up."""
    forced = stage.forced_for_port(port) if port is not None else 0
    number = max(forced, 0) if forced else stage.accepted(port, service_id, private)
    if not (number or forced):
        return None
    tries = 0 if forced else limits.PROTOCOL_TRIES
    forth, back = (Channel(number, each, 1, 0, tries, bool(forced)) for each in (True, False))
    return forth, back


def accepted(port: int | None, service_id: int | None, private: bytes) -> int:
    """Returns the number of the protocol that accepts a set-up, or 0."""
    setup = Setup(port, service_id, private)
    for number, each in enumerate(catalog.protocols()):
        if each.rides == SENDS and each.accepts(setup):
            return number
    return 0


def _vouch(channels: tuple[Channel, ...], is_sound: bool) -> None:
    for channel in channels if is_sound else ():
        channel.trust = slot.TRUSTED


def _request(stage: "Stage", start: int, data: bytes) -> None:
    service_id, at = int.from_bytes(data[_SERVICE_ID]), SIZES[kinds.CM_REQ]
    port = service_id & 0xFFFF if service_id >> 24 == 1 else None
    at += _IP_HEADER_SIZE * (port is not None)
    qp, source = int.from_bytes(data[_REQ_QP]), stage.address(slot.SOURCE)
    # On InfiniBand the data may use other LIDs than the MADs did, or GIDs.
    local = {source, data[_LOCAL_LID], data[_LOCAL_GID]}
    channels = _channels(stage, port, service_id, data[at:])
    if channels is None:
        for address in local:
            stage.renew(qp_key(address, qp), None)
        return
    if channels[0].protocol:
        is_sound = stage.private_data(
            channels[0], "dissect_request", start + at, data[at:], _CM_BODY_SIZE - at
        )
        _vouch(channels, is_sound)
    pending, key = stage.between_hosts(_OWNER), (source, data[_LOCAL_ID])
    if pending.get(key, (None,))[0] != qp:  # or it is a repeat
        remote = {stage.address(slot.DESTINATION), data[_REMOTE_LID], data[_REMOTE_GID]}
        pending[key] = qp, channels[0].protocol, (channels, local, remote)
        if len(pending) > limits.PENDING_SETUPS:
            del pending[next(iter(pending))]


def _answer(stage: "Stage", kind: int, start: int, data: bytes) -> None:
    pending = stage.between_hosts(_OWNER)
    key, at = (stage.address(slot.DESTINATION), data[_REMOTE_ID]), SIZES[kind]
    qp = int.from_bytes(data[_REP_QP]) if kind == kinds.CM_REP else None
    if key not in pending:
        if qp is not None:
            stage.renew(qp_key(stage.address(slot.SOURCE), qp), None)
        return
    client_qp, number, waiting = pending[key]
    if number:
        method = "dissect_rejection" if qp is None else "dissect_reply"
        channel = waiting[0][1] if waiting else Channel(number, False)
        stage.private_data(channel, method, start + at, data[at:], _CM_BODY_SIZE - at)
    if waiting and qp is not None:
        pending[key] = client_qp, number, None
        (forth, back), local, remote = waiting
        for addresses, own_qp, channel in ((remote, qp, forth), (local, client_qp, back)):
            for address in addresses - {b"\xff\xff", b"\0\0", bytes(16)}:
                stage.renew(qp_key(address, own_qp), channel)


def _startup(stage: "Stage", kind: int, start: int, data: bytes) -> None:
    header = packing.unpack(kind, data)
    at = n.MPA_STARTUP_SIZE + 4 * (header["enhanced"] and header["revision"] >= 2)
    size = max(n.MPA_STARTUP_SIZE + header["private_length"] - at, 0)
    key = stage.stream_key(False)
    if kind == kinds.MPA_REPLY:
        channel = stage.memory.channel(b"W" + key)
        if channel and channel.protocol:
            method = "dissect_rejection" if header["reject"] else "dissect_reply"
            stage.private_data(channel, method, start + at, data[at:], size)
        return
    channels = _channels(stage, int.from_bytes(key[-2:]), None, data[at:])
    if channels and channels[0].protocol:
        _vouch(channels, stage.private_data(channels[0], "dissect_request", start + at, data[at:], size))
    for is_reversed in (False, True):
        stage.renew(b"W" + stage.stream_key(is_reversed), channels[is_reversed] if channels else None)
