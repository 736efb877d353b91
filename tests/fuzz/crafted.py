"""The targets wrappers and transports. They work as those of `packets.py` do, but from crafted seeds.

`wrappers` has mirrors, tunnels, IP fragments and sFlow. `transports` has DC and Ultra Ethernet.
"""

from functools import cache, partial
from itertools import cycle

from scapy.layers.inet import IP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE

from fuzz import packets
from fuzz.packets import MOST_BYTES, Frame, Sample
from fuzz.target import Target
from fuzz.uses import USES
from ibscope import layers as ib
from ibscope.capture import constants as record
from ibscope.decode import kinds
from ibscope.layers import uet
from ibscope.wire import numbers as n
from support import made, wrapping
from support.craft import packets_of, route

_WRAPPERS = (
    *wrapping.WRAPPERS.values(),
    lambda frame: bytes(wrapping.OUTER / GRE(proto=n.ETHERTYPE_ERSPAN_2) / frame),
    lambda frame: bytes(
        wrapping.OUTER_6 / GRE(proto=n.ETHERTYPE_ERSPAN_2, seqnum_present=1) / (wrapping.ERSPAN + frame)
    ),
    lambda frame: wrapping.erspan_3(frame, sum(frame), 1),
    lambda frame: wrapping.erspan_3(frame, sum(frame), 2),
    lambda frame: bytes(wrapping.OUTER_6 / IPv6ExtHdrDestOpt(nh=n.IP_IPV4) / frame[14:]),
    lambda frame: bytes(wrapping.OUTER / GRE(proto=0x1234) / frame),  # which ibscope does not open
    wrapping.tagged("88a8 0005 8100 0006"),
)
_INSIDE = ("packet-loss", "rocev2-ipv6", "rocev1", "iwarp", "cm-rejected", "ud", "undeliverable")
_SEED_FRAMES, _LONGEST_WRAPPED = 6, 1500
_SAMPLE_FORMS = (n.SFLOW_FLOW, n.SFLOW_EXPANDED_FLOW, n.SFLOW_DROP)
_PDS_HEADERS = (
    uet.PDSRequest(psn=7, spdcid=3),
    uet.PDSRequest(type="RUD_CC_REQ", syn=1) / uet.PDSRequestCC(),
    uet.PDSAck(spdcid=4),
    uet.PDSAck(type="ACK_CC") / uet.PDSAckCC(),
    uet.PDSAck(type="ACK_CCX") / uet.PDSAckCCX(),
    uet.PDSNack(nack_psn=7),
    uet.PDSNack(type="NACK_CCX") / uet.PDSNackCCX(),
    uet.PDSControl(),
    uet.PDSRudi(),
    uet.PDSUud(),
)
_SES_HEADERS = (  # in the order of their numbers
    uet.SESSmallRequest(),
    uet.SESMediumRequest(),
    uet.SESRequest(opcode="ATOMIC") / uet.SESAtomic(),
    uet.SESResponse(),
    uet.SESDataResponse(),
    uet.SESSmallDataResponse(),
)


def _packed(captures):
    """Each list of frames as a seed, with the uses in turn."""
    return [
        Sample(
            record.LINK_ETHERNET, [Frame(10**18 + 1000 * at, each) for at, each in enumerate(frames)], use
        ).packed()
        for frames, use in zip(captures, cycle(range(len(USES))))
    ]


def _fragments(frame, size, number):
    """A frame of plain IPv4 or IPv6 as fragments of about this size. Any other stays whole."""
    link, packet, ethertype = frame[:14], frame[14:], int.from_bytes(frame[12:14])
    if ethertype == n.ETHERTYPE_IPV4 and len(packet) > 20:
        outer = IP(src="198.51.100.1", dst="198.51.100.2", id=number, proto=packet[9])
        return [link + bytes(each) for each in fragment(outer / packet[20:], size)]
    if ethertype == n.ETHERTYPE_IPV6 and len(packet) > 40:
        outer = IPv6(src="2001:db8::1", dst="2001:db8::2") / IPv6ExtHdrFragment(id=number, nh=packet[6])
        return [link + bytes(each) for each in fragment6(outer / packet[40:], 48 + size)]
    return [frame]


def _sampled(frames, forms):
    return wrapping.sflow(*map(wrapping.sample, frames, forms))


@cache
def _wrapper_seeds():
    captures, insides = [], [packets_of(made(name))[:_SEED_FRAMES] for name in _INSIDE]
    for wrap, frames in zip(_WRAPPERS * 2, cycle(insides)):
        first, *others = map(wrap, frames)
        captures.append([*_fragments(first, 64 + len(first) // 3, 1), *others])
    captures += [[_sampled(frames, cycle(_SAMPLE_FORMS))] * 2 for frames in insides]
    return _packed(captures)


def _mutate_wrappers(data, random, scramble):
    """Besides changing bytes, it wraps, fragments and samples whole frames."""
    sample = packets.unpacked(data)
    if not sample.frames or random.random() < 0.75:
        return packets.mutate(_is_wrapper, _wrapper_seeds, data, random, scramble)
    start = random.randrange(len(sample.frames))
    chosen = slice(start, start + random.choice((1, 1, 3)))
    frames, dice = [bytes(each.data[:_LONGEST_WRAPPED]) for each in sample.frames[chosen]], random.random()
    if dice < 0.45:
        frames = list(map(random.choice(_WRAPPERS), frames))
    elif dice < 0.85:
        size = random.choice((8, 16, 64)) + len(frames[0]) // random.choice((2, 3, 12))
        frames[:1] = _fragments(frames[0], size, random.randrange(3))[:: random.choice((1, 1, -1))]
    else:
        frames = [_sampled(frames, random.choices(_SAMPLE_FORMS, k=len(frames)))]
    sample.frames[chosen] = [Frame(sample.frames[start].time, each) for each in frames]
    return sample._replace(use=random.randrange(len(USES))).packed()


def _dc_frames(carrier):
    """DC has the opcodes of RD. Host 1 writes, sends, reads and swaps, and host 2 answers."""

    def frame(hosts, opcode, psn, rest):
        own, peer = (0x20 + host for host in hosts)
        headers = ib.BTH(opcode=opcode, destqp=peer, psn=psn) / ib.DCETH(srcqp=own)
        return bytes(route(carrier, *hosts) / headers / rest)

    return [
        frame((1, 2), "RD WRITE Only", 7, ib.RETH(va=0x1000, r_key=5, dmalen=8) / bytes(8)),
        frame((2, 1), "RD Acknowledge", 7, ib.AETH()),
        frame((1, 2), "RD SEND Only", 8, bytes(24)),
        frame((2, 1), "RD Acknowledge", 8, ib.AETH(syndrome=0x2E)),
        frame((1, 2), "RD READ Request", 9, ib.RETH(dmalen=8)),
        frame((2, 1), "RD READ Response Only", 9, ib.AETH() / bytes(8)),
        frame((1, 2), "RD CmpSwap", 10, ib.AtomicETH()),
    ]


def _uet_frames(carrier, pds):
    frames = []
    for number, ses in enumerate(_SES_HEADERS, 1):
        headers = pds / ses
        if "nh" in headers.fieldtype:
            headers.nh = number
        frames.append(bytes(uet.with_crc(route(carrier) / headers / bytes(8))))
    return frames


@cache
def _transport_seeds():
    captures = [_dc_frames(carrier) for carrier in ("ipv4", "ipv6", "rocev1")] * 3
    captures += map(_uet_frames, cycle(("ipv4", "ipv6")), _PDS_HEADERS)
    captures += [list(map(wrap, frames)) for wrap, frames in zip(_WRAPPERS, cycle(captures[::5]))]
    return _packed(captures)


def _is_wrapper(kind):
    return (
        kind in (kinds.IPV4, kinds.IPV6, kinds.IPV6_EXTENSION, kinds.UDP)
        or kinds.GRE <= kind <= kinds.IP_FRAGMENT
    )


def _is_transport(kind):
    return (
        kind in (kinds.UDP, kinds.BTH, kinds.DCETH, kinds.RETH, kinds.AETH, kinds.UET) or kind >= kinds.COUNT
    )


TARGETS = {
    "wrappers": Target(packets.run, _wrapper_seeds, _mutate_wrappers, MOST_BYTES),
    "transports": Target(
        packets.run, _transport_seeds, partial(packets.mutate, _is_transport, _transport_seeds), MOST_BYTES
    ),
}
