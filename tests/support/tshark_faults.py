"""Every way in which ibscope may differ from tshark 4.0, each with its reason."""

from support.differential import Excuse


def _only_ours(difference):
    return not difference.theirs


def _opcode(difference):
    return difference.packet.get("bth.opcode", -1)


def _after_bth(difference):
    return not difference.name.startswith(("infiniband.lrh", "infiniband.grh", "infiniband.bth."))


def _has_pad_appended(difference):
    pad = difference.packet.get("bth.pad")
    if pad and difference.name == "data.len":
        return str(int(difference.ours or 0) + len(pad)) == difference.theirs
    return bool(pad) and difference.ours + pad.hex() == difference.theirs


def _is_an_inner_part(difference):
    return not difference.theirs or difference.packet.get("tcp.srcport") == 5445  # SMB2's data, in SMB Direct


def _lacks_icmp_timestamp(difference):
    if "icmp" not in difference.packet:
        return False
    ours = difference.ours[16:] if difference.name == "data.data" else int(difference.ours or 0) - 8
    return str(ours) == difference.theirs


FAULTS = [
    # tshark is wrong
    Excuse("tshark counts the BTH's pad as data", "data.", _has_pad_appended),
    Excuse(
        "tshark reads a REQ's 20-bit flow label and 6-bit rate from the wrong bits",
        " ".join(
            f"infiniband.cm.req.{path}_{name}"
            for path in ("prim", "alt")
            for name in ("flowlabel", "pktrate")
        ),
        lambda difference: bool(difference.ours and difference.theirs),
    ),
    Excuse(
        "tshark puts the two pad bytes of IPoIB's neighbour discovery option in the address",
        "icmpv6.opt.linkaddr",
        lambda difference: difference.theirs == f"0000{difference.ours}",
    ),
    Excuse(
        "in link type 242 tshark can take the stale memory before a unicast packet for a GRH",
        "ipoib.grh. ipoib.daddr.qpn",
        lambda difference: difference.packet.data[0] >> 4 != 6,
    ),
    Excuse(
        "tshark stops after the BTH of a CNP, FLUSH, ATOMIC WRITE or XRC packet",
        "infiniband. data.",
        lambda difference: (
            _after_bth(difference)
            and (_opcode(difference) in (0x1C, 0x1D, 0x80, 0x81) or 0xA0 <= _opcode(difference) < 0xC0)
        ),
    ),
    Excuse(
        "tshark reads the extension headers of RD 8 bytes late, and leaves RDETH out of its Acknowledge",
        "infiniband. data.",
        lambda difference: _after_bth(difference) and 0x40 <= _opcode(difference) < 0x60,
    ),
    Excuse(
        "tshark shows no unused STag in the messages of RFC 7306",
        "iwarp_rdma.reserved",
        lambda difference: difference.packet["rdmap.opcode"] >= 8 and _only_ours(difference),
    ),
    Excuse(
        "tshark corrupts the payload of an FPDU that has two markers inside",
        "data.data",
        lambda difference: len(difference.packet.values("mpa.marker.pointer")) > 1,
    ),
    # The two only file things differently
    Excuse(
        "tshark has one subtree for all of an FPDU's markers",
        "iwarp_mpa.markers",
        lambda difference: difference.theirs == "1" != difference.ours != "",
    ),
    Excuse(
        "the IPoIB header has both of tshark's names here; tshark uses one in each link type",
        "ipoib.type ipoib.reserved infiniband.rwh.etype",
        lambda difference: "ipoib" in difference.packet and _only_ours(difference),
    ),
    Excuse("tshark dissects the payload as a further protocol", "data.", _is_an_inner_part),
    Excuse(
        "tshark shows the byte that a TCP keep-alive repeats",
        "data.",
        lambda difference: (
            difference.packet.get("tcp.len") == 1 and "[repeated]" in difference.packet.summary
        ),
    ),
    Excuse("tshark takes a timestamp from the front of a ping's data", "data.", _lacks_icmp_timestamp),
    Excuse(
        "tshark makes up a name for an ERF capture port",
        "frame.interface_name",
        lambda difference: "erf" in difference.packet and not difference.ours,
    ),
]


def _is_of_a_table(difference):
    return difference.packet.get("sa.rmpp_flags", 0) & 1


# For the fields of the management classes
MANAGEMENT_FAULTS = [
    Excuse(
        "tshark shows no CRCs in some MADs",
        "infiniband.invariant.crc infiniband.variant.crc",
        lambda difference: "management" in difference.packet.values("upper") and _only_ours(difference),
    ),
    Excuse(
        "tshark reads one record from the start of each RMPP segment, whatever is there",
        "infiniband.",
        lambda difference: (
            _is_of_a_table(difference)
            and not difference.name.startswith(("infiniband.rmpp", "infiniband.mad", "infiniband.sa.smkey"))
            and (
                difference.packet["sa.rmpp_flags"] != 7
                or not difference.ours
                or difference.ours.startswith(f"{difference.theirs},")
            )
        ),
    ),
    Excuse(
        "tshark decodes the unused data of an SMP's Get",
        "infiniband.",
        lambda difference: (
            "smp" in difference.packet and difference.packet["mad.method"] == 1 and not difference.ours
        ),
    ),
]
