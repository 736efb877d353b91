"""SMC-R (RFC 7609): CLC messages on the TCP connection, then LLC and CDC messages as SENDs."""

from typing import Any

from ibscope.layers.declaration import Gid, Header, Octets, Spec, Uint, View, When, declare, flag, reserved
from ibscope.wire import smc


def _their(name: str | None) -> dict[str, Any]:
    return {"wireshark": name and f"smc.{name}"}


_FIRST_CONTACT = View(
    "first_contact",
    "type2",
    Spec("First contact", None, type="bool"),
    bits=1,
    when=[When("message", [smc.ACCEPT, smc.CONFIRM])],
    shown=True,
)


@declare("SMC_CLC", "smc.clc", None, ["smc", "smc.clc"], [_FIRST_CONTACT])
class SMCCLC(Header):
    name = "SMC Connection Layer Control"
    fields_desc = [
        Octets("eye_catcher", 4, "Eye catcher", smc.EYE_CATCHERS[0]),
        Uint("message", 8, "Message", smc.PROPOSAL, enum=smc.CLC_MESSAGES, **_their("clc_msg")),
        Uint("length", 16, "Length", **_their("length")),
        Uint("version", 4, "Version", 1),
        Uint("type2", 2, "Version 2 type, or flags"),
        Uint("type", 2, "Type", enum=smc.TYPES),
    ]


def _sender(peer: str, gid: str, mac: str) -> list[Any]:
    return [
        Uint("peer_id", 64, "Peer ID", hex=16, **_their(peer)),
        Gid("gid", "GID", **_their(gid)),
        Uint("mac", 48, "MAC", type="mac", **_their(mac)),
    ]


def _buffer(theirs: str) -> list[Uint]:
    """Returns the fields that describe a buffer.

    `theirs` lists Wireshark's names, which differ by message.
    """
    qp, key, index, token, size, mtu, address, psn = map(_their, theirs.split())
    return [
        Uint("qpn", 24, "Queue pair", hex=6, **qp),
        Uint("key", 32, "Remote key", hex=8, **key),
        Uint("index", 8, "Element of the buffer", **index),
        Uint("token", 32, "Alert token", hex=8, **token),
        Uint("size", 4, "Element size, as a power of two times 16 KiB", **size),
        Uint("mtu", 4, "MTU", enum=smc.MTUS, **mtu),
        reserved(8),
        Uint("address", 64, "Buffer address", hex=16, **address),
        reserved(8, "reserved2"),
        Uint("psn", 24, "First PSN", hex=6, **psn),
    ]


@declare("SMC_PROPOSAL", "smc.clc")
class SMCProposal(Header):
    name = "SMC Proposal"
    fields_desc = _sender(
        "proposal.sender.client.peer.id", "proposal.client.preferred.gid", "proposal.client.preferred.mac"
    )


@declare("SMC_ACCEPT", "smc.clc")
class SMCAccept(Header):
    name = "SMC-R Accept"
    fields_desc = [
        *_sender(
            "accept.sender.server.peer.id", "accept.server.preferred.gid", "accept.server.preferred.mac"
        ),
        *_buffer(
            "accept.server.qp.number accept.server.rmb.rkey accept.server.tcp.conn.index "
            "accept.server.rmb.element.alert.token accept.rmb.buffer.size accept.qp.mtu.value "
            "accept.server.rmb.virtual.address accept.initial.psn"
        ),
    ]


@declare("SMC_CONFIRM", "smc.clc")
class SMCConfirm(Header):
    name = "SMC-R Confirm"
    fields_desc = [
        *_sender("confirm.sender.client.peer.id", "client.gid", "confirm.client.mac"),
        *_buffer(
            "confirm.client.qp.number confirm.client.rmb.rkey confirm.client.tcp.conn.index "
            "client.rmb.element.alert.token confirm.rmb.buffer.size confirm.qp.mtu.value "
            "client.rmb.virtual.address initial.psn"
        ),
    ]


@declare("SMC_DECLINE", "smc.clc")
class SMCDecline(Header):
    name = "SMC Decline"
    fields_desc = [
        Uint("peer_id", 64, "Peer ID", hex=16, **_their("sender.peer.id")),
        Uint("diagnosis", 32, "Diagnosis", hex=8, enum=smc.DECLINES, **_their("peer.diag.info")),
    ]


_TYPES = smc.LLC_MESSAGES | {code | smc.VERSION_2: f"{name} v2" for code, name in smc.LLC_MESSAGES.items()}
_LENGTHS = [
    View("length", "sizes", Spec("Length", "smc.length"), 0, bits, [When("type", [2], 0, 4, is_old)], True)
    for bits, is_old in ((8, True), (16, False))
]


@declare("SMC_LLC", "smc.llc", None, ["smc", "smc.llc"], _LENGTHS)
class SMCLLC(Header):
    name = "SMC-R Link Layer Control"
    fields_desc = [
        Uint("type", 8, "Message", smc.TEST_LINK, hex=2, enum=_TYPES, **_their("llc_msg")),
        Uint("sizes", 16, "Length, in version 1 with a reason", smc.MESSAGE_SIZE << 8, hex=4),
        flag("response", "Response"),
        Uint("flags", 7, "Flags", hex=2),
    ]


@declare("SMC_CONFIRM_LINK", "smc.llc")
class SMCConfirmLink(Header):
    name = "SMC-R Confirm Link"
    fields_desc = [
        Uint("mac", 48, "MAC", type="mac", **_their("confirm.link.sender.mac")),
        Gid("gid", "GID", **_their("sender.gid")),
        Uint("qpn", 24, "Queue pair", hex=6, **_their("confirm.link.sender.qp.number")),
        Uint("link", 8, "Link", hex=2, **_their("confirm.link.number")),
        Uint("link_id", 32, "Link's user ID", hex=8, **_their("confirm.link.sender.link.userid")),
        Uint("max_links", 8, "Most links", hex=2, **_their("confirm.link.max.links")),
    ]


@declare("SMC_ADD_LINK", "smc.llc")
class SMCAddLink(Header):
    name = "SMC-R Add Link"
    fields_desc = [
        Uint("mac", 48, "MAC", type="mac", **_their("add.link.sender.mac")),
        reserved(16),
        Gid("gid", "GID", **_their("add.link.sender.gid")),
        Uint("qpn", 24, "Queue pair", hex=6, **_their("add.link.sender.qp.number")),
        Uint("link", 8, "Link", hex=2, **_their("add.link.link.number")),
        reserved(4, "reserved2"),
        Uint("mtu", 4, "MTU", enum=smc.MTUS, **_their("add.link.qp.mtu.value")),
        Uint("psn", 24, "First PSN", hex=6, **_their("add.link.initial.psn")),
    ]


@declare("SMC_DELETE_LINK", "smc.llc")
class SMCDeleteLink(Header):
    name = "SMC-R Delete Link"
    fields_desc = [
        Uint("link", 8, "Link", hex=2, **_their("delete.link.number")),
        Uint("reason", 32, "Reason", hex=8, enum=smc.DELETIONS, **_their("delete.link.reason.code")),
    ]


@declare("SMC_CONFIRM_KEY", "smc.llc")
class SMCConfirmKey(Header):
    name = "SMC-R Confirm RKey"
    fields_desc = [
        Uint("other_links", 8, "Other links"),
        Uint("key", 32, "Remote key", hex=8),
        Uint("address", 64, "Buffer address", hex=16),
    ]


def _cursor(end: str) -> list[Uint]:
    return [
        reserved(16, f"{end}_reserved"),
        Uint(f"{end}_wrap", 16, f"{end.title()}'s wraps", hex=4, wireshark=".prod.wrap.seq"),
        Uint(end, 32, f"{end.title()}'s cursor", hex=8, wireshark=".peer.prod.curs"),
    ]


@declare("SMC_CDC", "smc.cdc", "smc.rmbe.ctrl", ["smc", "smc.cdc"])
class SMCCDC(Header):
    name = "SMC-R Connection Data Control"
    fields_desc = [
        Uint("type", 8, "Message", smc.CDC, hex=2, **_their("llc_msg")),
        Uint("length", 8, "Length", smc.MESSAGE_SIZE, **_their("length")),
        Uint("seqno", 16, "Sequence number", hex=4),
        Uint("token", 32, "Alert token", hex=8, wireshark=".alert.token"),
        *_cursor("producer"),
        *_cursor("consumer"),
        flag("blocked", "Writer is blocked", wireshark=".write.blocked"),
        flag("urgent_pending", "Urgent data is pending", wireshark=".urgent.pending"),
        flag("urgent_present", "Urgent data is present", wireshark=".urgent.present"),
        flag("update_wanted", "Asks for the consumer's cursor", wireshark=".cons.update.requested"),
        flag("failover", "Failover validation", wireshark=".failover.validation"),
        reserved(3),
        flag("done", "Sending is done", wireshark=".peer.sending.done"),
        flag("closed", "Connection closed", wireshark=".peer.closed.conn"),
        flag("aborted", "Abnormal close", wireshark=".peer.abnormal.close"),
        reserved(5, "reserved2"),
    ]
