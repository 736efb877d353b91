"""A packet of every kind that the layers can build, with random values in its free fields."""

from ipaddress import IPv6Address

from scapy.contrib.erspan import ERSPAN_I, ERSPAN_II, ERSPAN_III
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_RA, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP, GRE, Dot1AD, Dot1Q
from scapy.layers.vxlan import VXLAN

from ibscope import layers as ib
from ibscope.layers import cm, rdmap
from ibscope.layers.declaration import Gid, Octets, Uint
from ibscope.wire import iwarp, names
from ibscope.wire.opcodes import OPCODES
from support.craft import conversation, ether, route, transport

# These decide what follows, or what kind of packet it is.
_STRUCTURAL = {
    *[
        "opcode",
        "lnh",
        "lver",
        "ipver",
        "nxthdr",
        "pktlen",
        "paylen",
        "padcnt",
        "tver",
        "mgmtclass",
        "attributeid",
        "method",
        "ipv",
        "service_id",
    ],
    *[
        "tagged",
        "version",
        "rdmap_version",
        "queue",
        "message_offset",
        "length",
        "baseversion",
        "classversion",
    ],
}


def filled(packet, random):
    """The packet, with every free field of our own layers set."""
    for layer in packet.iterpayloads():
        for field in layer.fields_desc:
            if field.name in _STRUCTURAL or field.name in layer.fields or "reserved" in field.name:
                continue
            if isinstance(field, Uint):
                lowest = 2 if field.name in ("destqp", "srcqp") else 0  # QP 0 and 1 carry MADs
                layer.setfieldval(field.name, random.randint(lowest, 2**field.size - 1))
            elif isinstance(field, Gid):
                layer.setfieldval(field.name, str(IPv6Address(0xFE80 << 112 | random.getrandbits(64))))
            elif isinstance(field, Octets):
                layer.setfieldval(field.name, random.randbytes(round(field.sz)))
    return packet


def with_opcode(opcode, carrier, random):
    # A first byte of 0xEE keeps either program from guessing at a protocol in the payload.
    payload = b"\xee" * 4 + random.randbytes(random.randrange(40)) if OPCODES[opcode].carries_payload else b""
    payload = payload.ljust(8)[:8] if opcode == 0x1D else payload
    return filled(route(carrier) / transport(opcode, payload), random)


def every_opcode(carrier, random):
    return [with_opcode(opcode, carrier, random) for opcode in OPCODES]


def every_cm_message(carrier, random):
    messages = [
        layer(service_id=0x1234) if "service_id" in layer().fieldtype else layer() for layer in cm.MESSAGES
    ]
    messages = [message / random.randbytes(20) for message in messages]
    for source, destination in (("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")):
        gids = {"prim_local_gid": source, "prim_remote_gid": destination}
        messages.append(ib.ConnectRequest(**gids) / ib.RDMACM(src=source, dst=destination) / b"hello")
    return [route(carrier) / ib.BTH() / ib.DETH() / filled(ib.MAD() / each, random) for each in messages]


def every_fpdu(random):
    """Each carries a whole message, and the Terminates come last."""
    fpdus = []
    for opcode, message in iwarp.MESSAGES.items():
        ddp = ib.DDPTagged if message.queue is None else ib.DDPUntagged
        body = (
            rdmap.BODIES[message.header]()
            if message.header
            else b"\xee" + random.randbytes(random.randrange(40))
        )
        bodies = [ib.AtomicRequest(operation=code) for code in (0, 2)] if opcode == 10 else [body]
        if message.name != "Terminate":
            fpdus += [filled(ib.FPDU() / ddp(opcode=opcode, last=1) / each, random) for each in bodies]
    for cause in names.TERMINATE_CAUSES:
        terminate = ib.Terminate(layer=cause >> 12, type=cause >> 8 & 15, code=cause & 255)
        fpdus.append(ib.FPDU() / ib.DDPUntagged() / terminate)
    return fpdus


def iwarp_stream(random):
    return conversation(every_fpdu(random))


def ethernet_extras(random):
    """Flow control, tags, tunnels and neighbour traffic."""
    inner = with_opcode(0x0A, "ipv4", random)
    outer = ether(8, 9) / IP(src="198.51.100.1", dst="198.51.100.2", tos=random.randrange(256))
    ipv6 = ether() / IPv6(src="fe80::1", dst="fe80::2")
    option = ICMPv6NDOptSrcLLAddr(lladdr="02:00:00:00:00:01")
    return [
        filled(ether() / ib.Pause(), random),
        filled(ether() / ib.PFC(enable=random.randrange(256)), random),
        ether() / Dot1Q(vlan=5, prio=3) / inner.payload,
        ether() / Dot1AD(vlan=7, prio=1) / Dot1Q(vlan=5, prio=3, dei=1) / inner.payload,
        outer / GRE(proto=0x88BE) / ERSPAN_I() / inner,
        outer
        / GRE(seqnum_present=1, sequence_number=9)
        / ERSPAN_II(ver=1, vlan=5, session_id=3, index=77)
        / inner,
        outer / GRE(proto=0x22EB) / ERSPAN_III(ver=2, cos=3, session_id=4, timestamp=99, d=1) / inner,
        outer / GRE(key_present=1, key=0xABCD, proto=0x6558) / inner,
        outer / GRE(chksum_present=1, key_present=1, seqnum_present=1, key=1) / inner.payload,
        outer / UDP(sport=50000, dport=4789) / VXLAN(flags=8, vni=4242) / inner,
        outer / ICMP(id=1, seq=2),
        ether() / ARP(hwsrc="02:00:00:00:00:01", psrc="192.0.2.1", pdst="192.0.2.2"),
        ipv6 / ICMPv6ND_NA(tgt="fe80::1") / option,
        ipv6 / ICMPv6ND_RA() / option,
    ]


def flow_control(random):
    # tshark looks for an LRH in these too, and fails on the bare six bytes.
    return [filled(ib.FlowControl(op=op), random) / bytes(60) for op in (0, 1)]
