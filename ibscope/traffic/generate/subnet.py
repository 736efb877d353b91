"""The subnet that management flows describe. A node's name and GUIDs follow from its LID."""

from collections import Counter
from typing import NamedTuple

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.wire import mad

PREFIX = 0xFE80 << 48
SWITCH_PORTS = 4
_LOCAL_GUID = 0x0200 << 48
_LINK_UP, _POLLING = 5, 2


class Node(NamedTuple):
    lid: int
    is_switch: bool = False

    @property
    def name(self) -> bytes:
        return b"switch%02d" % self.lid if self.is_switch else b"node%02d HCA-1" % self.lid

    @property
    def guid(self) -> int:
        return _LOCAL_GUID | self.is_switch << 32 | self.lid << 8

    @property
    def port_guid(self) -> int:
        return self.guid + (not self.is_switch)

    @property
    def gid(self) -> bytes:
        return (PREFIX << 64 | self.port_guid).to_bytes(16)

    def info(self) -> bytes:
        return pack(
            KINDS["SMP_NODE_INFO"],
            baseversion=1,
            classversion=1,
            nodetype=mad.SWITCH if self.is_switch else 1,
            numports=SWITCH_PORTS if self.is_switch else 1,
            systemimageguid=self.guid,
            nodeguid=self.guid,
            portguid=self.port_guid,
            partitioncap=32,
            localportnum=1,
        )

    def port_info(self, port: int, manager_lid: int) -> bytes:
        """Return a port's PortInfo attribute. The hosts' links are 4x EDR, with an MTU of 4096."""
        is_up = port <= 2
        fields = {"localportnum": 1, "linkwidthsupported": 3, "linkwidthenabled": 3, "linkwidthactive": 2}
        fields |= {"linkspeedsupported": 7, "linkspeedenabled": 7, "linkspeedactive": 4 if is_up else 1}
        fields |= {"linkspeedextsupported": 3, "linkspeedextenabled": 3, "linkspeedextactive": 2 * is_up}
        fields |= {"mtucap": 5, "neighbormtu": 5, "vlcap": 3, "operationalvls": 3}
        if not (self.is_switch and port):
            fields |= {"gidprefix": PREFIX, "lid": self.lid, "mastersmlid": manager_lid}
            fields["capabilitymask"] = 0x4048 | 2 * (self.lid == manager_lid)  # extended speeds; is an SM
        return pack(
            KINDS["SMP_PORT_INFO"],
            portstate=mad.PORT_ACTIVE if is_up else mad.PORT_DOWN,
            portphysicalstate=_LINK_UP if is_up else _POLLING,
            linkdowndefaultstate=_POLLING,
            **fields,
        )


class Subnet:
    """Two hosts on one switch: `near` on port 1 and `far` on port 2. The counters are of `far`'s port."""

    def __init__(self, near: int, far: int) -> None:
        self.near, self.far = Node(near), Node(far)
        self.switch = Node(min({100, 101, 102} - {near, far}), is_switch=True)
        self.errors: Counter[str] = Counter()
        self.packets = 0

    def switch_info(self) -> bytes:
        top = max(self.near.lid, self.far.lid, self.switch.lid)
        sizes = {"linearfdbcap": mad.FIRST_MULTICAST_LID, "multicastfdbcap": 1024}
        return pack(KINDS["SMP_SWITCH_INFO"], linearfdbtop=top, lifetimevalue=18, **sizes)

    def forwarding(self) -> dict[int, bytes]:
        """Return the switch's linear forwarding table, by block of 64 LIDs."""
        ports = {self.switch.lid: 0, self.near.lid: 1, self.far.lid: 2}
        blocks = sorted({lid // 64 for lid in ports})
        return {block: bytes(ports.get(64 * block + at, 0xFF) for at in range(64)) for block in blocks}
