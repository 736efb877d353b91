"""The connection manager: REQ, REP and RTU, or SIDR for datagrams; then DREQ and DREP."""

from dataclasses import dataclass, replace

from ibscope.decode import kinds, packing
from ibscope.native import be16
from ibscope.traffic.endpoints import NEVER, SETUP, Outgoing
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import READS_AT_ONCE, Settings
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.inet import Path, as_gid

Q_KEY = n.GENERAL_SERVICES_Q_KEY_HIGH << 16
_TIMEOUT_CODE = 18  # This CM timeout code means 1.07 s.
TIMEOUT_NS = 4096 << _TIMEOUT_CODE
ID_BASE = 0x1000_0000  # a connection's ID is this plus its QP number
_SEND = 3
_NO_LISTENER = 8
_RATE_10G = 3
_TCP_SPACE, _UDP_SPACE = 0x0106, 0x0111


@dataclass(frozen=True)
class Service:
    """The service ID and private data that a client asks with, or that a server listens with."""

    id: int
    private_data: bytes = b""
    reject_reason: int | None = None


def ip_service(path: Path, port: int, is_datagram: bool) -> Service:
    """Return the RDMA-CM service for a port and the path's addresses. A mapped IPv4 GID counts as IPv4."""
    addresses = [as_gid(each).removeprefix(as_gid(bytes(4))[:12]) for each in (path.source, path.destination)]
    header = packing.pack(kinds.CM_IP, ipv=4 if len(addresses[0]) == 4 else 6, sport=path.port)[:4]
    private = header + b"".join(address.rjust(16, b"\0") for address in addresses)
    return Service((_UDP_SPACE if is_datagram else _TCP_SPACE) << 16 | port, private)


class ConnectionManager:
    """Runs one end of CM. `agreed` holds the queue pair's settings once the peer has supplied its part."""

    def __init__(self, route: Route, settings: Settings, service: Service, start: int | None) -> None:
        """The manager connects at the time `start`, or listens if that is None."""
        self.agreed: Settings | None = None
        self.is_active = start is not None
        self.is_closed = False
        self.private_data = b""  # The private data that the peer sent.
        self.rejection: int | None = None
        self.expires = NEVER  # when its last try will have gone unanswered
        self._route = route
        self._settings = settings
        self._service = service
        self._id = ID_BASE + settings.qp
        self._peer_id = self._psn = self._transaction = self._tries = 0
        self._guid = 0x0200_0000 << 32 | int.from_bytes(route.path.source[-4:])
        self._answers: list[bytes] = []
        self._question = b""
        self._timer = NEVER
        if start is not None:
            self._ask(self._request(), start)

    @property
    def is_waiting(self) -> bool:
        return min(self._timer, self.expires) < NEVER or bool(self._answers)

    def deadline(self) -> int:
        return 0 if self._answers else self._timer

    def transmit(self, now: int) -> list[Outgoing]:
        frames = [self._frame(mad) for mad in self._answers]
        self._answers.clear()
        if self._timer <= now:
            self._tries += 1
            self._timer = now + TIMEOUT_NS if self._tries <= self._settings.retries else NEVER
            self.expires = now + TIMEOUT_NS if self._timer == NEVER else NEVER
            frames.append(self._frame(self._question, self._tries > 1))
        return frames

    def _frame(self, mad: bytes, is_repeat: bool = False) -> Outgoing:
        packet = Packet(
            n.UD_SEND_ONLY, self._psn, mad, qp=1, p_key=self._settings.p_key, q_key=Q_KEY, source_qp=1
        )
        self._psn += 1
        return Outgoing(self._route.wrap(packet), SETUP, be16(mad, offsets.MAD_ATTRIBUTEID), 0, is_repeat)

    def _mad(self, kind: int, private_data: bytes = b"", /, **fields: int) -> bytes:
        header = packing.pack(
            kinds.MAD,
            baseversion=1,
            mgmtclass=n.CLASS_CM,
            classversion=2,
            method=_SEND,
            transactionid=self._transaction,
            attributeid=n.CM_REQ + kind - kinds.CM_REQ,
        )
        return (header + packing.pack(kind, **fields) + private_data).ljust(n.MAD_SIZE, b"\0")

    def _ask(self, mad: bytes, time: int) -> None:
        self._question, self._timer, self._tries, self.expires = mad, time, 0, NEVER

    def _request(self) -> bytes:
        settings, path, service = self._settings, self._route.path, self._service
        self._transaction = 1 << 32 | self._id
        if settings.transport == "ud":
            fields = {"request_id": self._id, "p_key": settings.p_key, "service_id": service.id}
            return self._mad(kinds.CM_SIDR_REQ, service.private_data, **fields)
        return self._mad(
            kinds.CM_REQ,
            service.private_data,
            **self._own_fields(settings.reads),
            service_id=service.id,
            remote_cm_timeout=_TIMEOUT_CODE,
            local_cm_timeout=_TIMEOUT_CODE,
            transport=settings.transport == "uc",
            extended_transport=settings.transport == "xrc",
            retry_count=settings.retries,
            cm_retries=settings.retries,
            p_key=settings.p_key,
            mtu=settings.mtu.bit_length() - 8,
            prim_local_lid=path.source_lid,
            prim_remote_lid=path.destination_lid,
            prim_local_gid=int.from_bytes(as_gid(path.source)),
            prim_remote_gid=int.from_bytes(as_gid(path.destination)),
            prim_rate=_RATE_10G,
            prim_traffic_class=path.tos,
            prim_hop_limit=path.ttl,
            prim_sl=path.priority,
            prim_subnet_local=path.carrier == n.IB_LOCAL,
            prim_ack_timeout=min(max(-(-settings.timeout_ns // 4096) - 1, 1).bit_length(), 31),
        )

    def _own_fields(self, inbound: int) -> dict[str, int]:
        settings = self._settings
        return {
            "local_id": self._id,
            "guid": self._guid,
            "qpn": settings.qp,
            "starting_psn": settings.expected_psn,  # CM names the PSN that the sender expects to receive.
            "responder_resources": min(inbound, READS_AT_ONCE),
            "initiator_depth": (self.agreed or settings).reads,
            "flow_control": settings.credits is not None,
            "rnr_retry_count": settings.rnr_retries,
        }

    def disconnect(self, now: int) -> None:
        self.is_closed = True
        if self.agreed and self._settings.transport != "ud":
            self._transaction = 2 << 32 | self._id
            self._ask(self._mad(kinds.CM_DREQ, **self._ids(), remote_qpn=self.agreed.peer_qp), now)

    def _ids(self) -> dict[str, int]:
        return {"local_id": self._id, "remote_id": self._peer_id}

    def receive(self, packet: Packet, now: int) -> None:
        mad = packing.unpack(kinds.MAD, packet.payload)
        kind = kinds.CM_REQ + mad["attributeid"] - n.CM_REQ
        if (
            packet.q_key != Q_KEY
            or mad["mgmtclass"] != n.CLASS_CM
            or not kinds.CM_REQ <= kind <= kinds.CM_APR
        ):
            return
        message = packing.unpack(kind, packet.payload, packing.size(kinds.MAD))
        self._transaction = mad["transactionid"]
        if kind == kinds.CM_REQ and not self.is_active:
            self._accept(message, now)
        elif kind == kinds.CM_SIDR_REQ and not self.is_active:
            self._resolve(message)
        elif message.get("remote_id", message.get("request_id")) == self._id and kind != kinds.CM_MRA:
            self._timer = self.expires = NEVER
            if kind == kinds.CM_REP:
                self.private_data = packet.payload[n.MAD_HEADER_SIZE + packing.size(kind) :]
            self._answered(kind, message)

    def _refusal(self, message: dict[str, int]) -> int | None:
        return _NO_LISTENER if message["service_id"] != self._service.id else self._service.reject_reason

    def _settled(self, said: dict[str, int]) -> Settings:
        reads = min(self._settings.reads, said["responder_resources"])
        return replace(self._settings, peer_qp=said["qpn"], psn=said["starting_psn"], reads=reads)

    def _accept(self, request: dict[str, int], now: int) -> None:
        self._peer_id = request["local_id"]
        if (reason := self._refusal(request)) is not None:
            self._answers.append(self._mad(kinds.CM_REJ, remote_id=self._peer_id, reason=reason))
            return
        mtu = 128 << min(max(request["mtu"], 1), 5)
        self.agreed = replace(self._settled(request), mtu=mtu)
        reply = self._mad(
            kinds.CM_REP,
            self._service.private_data,
            **self._own_fields(request["initiator_depth"]),
            remote_id=self._peer_id,
            ack_delay=self._settings.ack_delay,
        )
        self._ask(reply, now)

    def _resolve(self, request: dict[str, int]) -> None:
        reason, settings = self._refusal(request), self._settings
        status = 0 if reason is None else 1 if reason == _NO_LISTENER else 2
        self.agreed = None if status else settings
        fields = {"request_id": request["request_id"], "service_id": request["service_id"], "status": status}
        self._answers.append(self._mad(kinds.CM_SIDR_REP, **fields, qpn=settings.qp, q_key=settings.q_key))

    def _answered(self, kind: int, message: dict[str, int]) -> None:
        if kind == kinds.CM_REP:
            self._peer_id = message["local_id"]
            self.agreed = self._settled(message)
            self._answers.append(self._mad(kinds.CM_RTU, **self._ids()))
        elif kind == kinds.CM_SIDR_REP and not message["status"]:
            self.agreed = replace(self._settings, peer_qp=message["qpn"], q_key=message["q_key"])
        elif kind == kinds.CM_REJ:
            self.rejection = message["reason"]
        elif kind == kinds.CM_DREQ:
            self.is_closed = True
            self._answers.append(self._mad(kinds.CM_DREP, **self._ids()))
