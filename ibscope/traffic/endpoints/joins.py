"""What IPoIB asks of the subnet administrator, and an administrator that answers just that."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ibscope.decode import kinds, packing
from ibscope.decode.layouts import KINDS
from ibscope.traffic.endpoints import NEVER, SETUP, Outgoing, cm
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.routes import Route
from ibscope.wire import groups, mad
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path, solicited_node_group
from ibscope.wire.psn import PSN_MASK

Q_KEY = 0x0B1B
FIRST_MULTICAST_LID = 0xC000
_RECORDS = {mad.MC_MEMBER_RECORD: KINDS["SA_MC_MEMBER_RECORD"], mad.PATH_RECORD: KINDS["SA_PATH_RECORD"]}
_RETRY_NS, _TRIES = 10**9, 3
_FIRST_PSN = -64  # CM shares the QP, and counts from 0
_EXACTLY, _RATE_10G, _LIFETIME, _LINK_SCOPE = 2, 3, 18, 2
_FULL_MEMBER, _SEND_ONLY = 1, 8
# Linux's component masks. A group other than broadcast is asked for with the broadcast group's parameters.
_JOIN, _JOIN_OR_CREATE, _PATH = 0x10083, 0x173F7, 0x340C

# For a question's number, its attempt and the time: the answer's status, or None for no answer.
Verdict = Callable[[int, int, int], int | None]


class Subnet(NamedTuple):
    p_key: int
    mgids: Sequence[bytes]  # The groups to join, broadcast first. A third group is joined only to send to it.
    group_mtu: int
    path_mtu: int

    def parameters(self, mtu: int) -> dict[str, int]:
        selected = {"mtuselector": _EXACTLY, "rateselector": _EXACTLY}
        return {**selected, "p_key": self.p_key | 0x8000, "mtu": mtu.bit_length() - 8, "rate": _RATE_10G}


class _Question(NamedTuple):
    method: int
    attribute: int
    mask: int
    record: dict[str, int | bytes]


class _Port:
    def __init__(self, path: Path, subnet: Subnet) -> None:
        self._path = path
        self._subnet = subnet
        self._route = Route(path)
        self._psn = _FIRST_PSN

    def _frame(
        self, question: _Question, transaction: int, status: int = 0, is_repeat: bool = False
    ) -> Outgoing:
        header = packing.pack(
            kinds.MAD,
            baseversion=mad.BASE_VERSION,
            mgmtclass=mad.SA,
            classversion=2,
            method=question.method,
            status=status,
            transactionid=transaction,
            attributeid=question.attribute,
        )
        kind = _RECORDS[question.attribute]
        words = -(-packing.size(kind) // 8) if question.method & mad.RESPONSE else 0
        body = packing.pack(KINDS["SA"], componentmask=question.mask, attributeoffset=words)
        payload = (header + body + packing.pack(kind, **question.record)).ljust(n.MAD_SIZE, b"\0")
        self._psn += 1
        packet = Packet(
            n.UD_SEND_ONLY, self._psn & PSN_MASK, payload, qp=1, p_key=0xFFFF, q_key=cm.Q_KEY, source_qp=1
        )
        return Outgoing(self._route.wrap(packet), SETUP, transaction >> 32, 0, is_repeat)

    def _unwrapped(self, frame: bytes) -> bytes | None:
        packet = self._route.unwrap(frame)
        is_ours = packet and packet.qp == n.GENERAL_SERVICES_QP and packet.payload[1:2] == bytes([mad.SA])
        return packet.payload if packet and is_ours else None


class Client(_Port):
    """Joins groups and asks for a path, one query at a time. It stops if the broadcast join or path fails."""

    def __init__(self, path: Path, subnet: Subnet, start: int) -> None:
        super().__init__(path, subnet)
        self._questions = [self._join(at, mgid) for at, mgid in enumerate(subnet.mgids)]
        self._done = self._tries = self._refusals = 0
        self._timer = start

    @property
    def is_satisfied(self) -> bool:
        return self._done == len(self._questions)

    def _join(self, at: int, mgid: bytes) -> _Question:
        record: dict[str, int | bytes] = {
            "mgid": mgid,
            "portgid": self._path.source,
            "p_key": self._subnet.p_key | 0x8000,
            "joinstate": _SEND_ONLY if at == 2 else _FULL_MEMBER,
        }
        if at:
            record |= {**self._subnet.parameters(self._subnet.group_mtu), "q_key": Q_KEY}
        return _Question(mad.SET, mad.MC_MEMBER_RECORD, _JOIN_OR_CREATE if at else _JOIN, record)

    def ask_for_path(self, now: int) -> None:
        ends = {"sgid": self._path.source, "dgid": self._path.destination}
        record: dict[str, int | bytes] = {**ends, "numbpath": 1, "p_key": self._subnet.p_key | 0x8000}
        self._questions.append(_Question(mad.GET, mad.PATH_RECORD, _PATH, record))
        self._timer = now

    @property
    def _transaction(self) -> int:
        return self._done + 1 << 32 | self._refusals << 16 | self._path.destination_lid

    def deadline(self) -> int:
        return self._timer

    def transmit(self, now: int) -> list[Outgoing]:
        if self._timer > now:
            return []
        question = self._questions[self._done]
        if self._tries == _TRIES:
            self._timer = NEVER
            if question.mask == _JOIN_OR_CREATE:
                self._go_on(now)
            return []
        self._tries, self._timer = self._tries + 1, now + _RETRY_NS
        return [self._frame(question, self._transaction, is_repeat=self._tries > 1)]

    def _go_on(self, now: int) -> None:
        self._done, self._tries, self._refusals = self._done + 1, 0, 0
        self._timer = NEVER if self.is_satisfied else now

    def receive(self, frame: bytes, now: int) -> bool:
        """Take a frame, and return whether it came from the subnet administrator."""
        payload = self._unwrapped(frame)
        if payload and (header := packing.unpack(kinds.MAD, payload))["transactionid"] == self._transaction:
            if header["status"]:
                self._refusals += 1
            else:
                self._go_on(now)
        return payload is not None


class Administrator(_Port):
    is_satisfied = True

    def __init__(self, path: Path, subnet: Subnet, verdict: Verdict) -> None:
        super().__init__(path, subnet)
        self._verdict = verdict
        self._answers: list[Outgoing] = []
        self._number = self._attempt = 0

    def deadline(self) -> int:
        return 0 if self._answers else NEVER

    def transmit(self, now: int) -> list[Outgoing]:
        answers, self._answers = self._answers, []
        return answers

    def receive(self, frame: bytes, now: int) -> bool:
        if (payload := self._unwrapped(frame)) is None:
            return False
        header = packing.unpack(kinds.MAD, payload)
        attribute, transaction = header["attributeid"], header["transactionid"]
        self._attempt = self._attempt + 1 if self._number == transaction >> 32 else 1
        self._number = transaction >> 32
        status = self._verdict(self._number, self._attempt, now)
        if status is not None and attribute in _RECORDS:
            mask = packing.unpack(KINDS["SA"], payload, n.MAD_HEADER_SIZE)["componentmask"]
            record = packing.unpack(_RECORDS[attribute], payload, mad.SA_DATA_AT)
            record |= {} if status else self._granted(record.get("mgid"))
            answer = _Question(mad.GET | mad.RESPONSE, attribute, mask, record)
            self._answers.append(self._frame(answer, transaction, status))
        return True

    def _granted(self, mgid: bytes | None) -> dict[str, int]:
        subnet, path = self._subnet, self._path
        shared = {"packetlifetimeselector": _EXACTLY, "packetlifetime": _LIFETIME, "sl": path.priority}
        if mgid is None:
            ends = {"slid": path.destination_lid, "dlid": path.source_lid, "reversible": 1, "numbpath": 0}
            return shared | subnet.parameters(subnet.path_mtu) | ends
        lid = FIRST_MULTICAST_LID + [*subnet.mgids, mgid].index(mgid)
        return (
            shared | subnet.parameters(subnet.group_mtu) | {"q_key": Q_KEY, "mlid": lid, "scope": _LINK_SCOPE}
        )


def mgids_for(target: bytes, p_key: int) -> list[bytes]:
    """Return the MGIDs to join: broadcast, all hosts and, for IPv6, the target's solicited-node group."""
    others = [bytes([224, 0, 0, 1])]
    if len(target) == 16:
        others = [b"\xff\x02" + (1).to_bytes(14), solicited_node_group(target)]
    return [groups.mgid_of(group, p_key) for group in (groups.BROADCAST, *others)]
