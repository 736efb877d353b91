"""The allow-list of fields above the transport: those that identify nobody, and those that have a role.

A word is a field that anonymizing keeps, and `first..last` is a run of them. `field:ROLE` is changed as that
role is, once for each such value that the field holds. `key+address` names memory, and moves with the RETHs.
Anonymizing zeroes every field and every header that is not listed.
"""

from functools import cache
from typing import Literal, NamedTuple

from ibscope.decode import packing
from ibscope.decode.layouts import HEADERS, KINDS
from ibscope.traffic.rewrite.roles import Changes, Role

_NVME_COMMAND = "opcode psdt fuse cid nsid length sgl_type sgl_subtype key+address"
_SMC_QP = "gid:GID mac:MAC qpn:QP psn:PSN"
_SRP_LOGIN = "opcode tag max_request formats flags immediate_offset initiator:GUID target:GUID"

_PAYLOADS = {
    "NVME_IO": f"{_NVME_COMMAND} slba blocks control",
    "NVME_ADMIN": f"{_NVME_COMMAND} dword10",
    "NVME_FABRICS": "opcode..fctype length sgl_type..dword11 key+address",
    "NVME_COMPLETION": "sqhd..status",
    "NVME_CONNECT_DATA": "cntlid",
    "NVME_REQUEST": "recfmt..cntlid",
    "NVME_REPLY": "recfmt crqsize",
    "NVME_REJECTION": "recfmt status",
    "ISER": "opcode..rsv write_stag+write_base_offset read_stag+read_base_offset",
    "ISER_HELLO": "opcode..depth",
    "ISER_PRIVATE": "no_zero_base no_invalidate",
    "ISCSI_COMMAND": "immediate..options ahs_words..expected_status_sn",
    "ISCSI_RESPONSE": "immediate..tag status_sn..residual",
    "ISCSI_OTHER": "immediate..data_length tag..outcome",
    "SCSI_CDB": "opcode",
    "SCSI_SENSE": "format flags key length code",
    "SCSI_DESCRIPTOR_SENSE": "format..code",
    "SRP_LOGIN SRP_RDMA_LOGIN": _SRP_LOGIN,
    "SRP_LOGIN_RESPONSE": "opcode credits..flags",
    "SRP_LOGIN_REJECTION": "opcode reason tag formats",
    "SRP_COMMAND": "opcode notify out_format..tag lun attribute cdb_words",
    "SRP_BUFFER SMB2_BUFFER": "length key+address",
    "SRP_TABLE": "length total key+address",
    "SRP_IMMEDIATE NFS_HANDLE": "length",
    "SRP_RESPONSE": "opcode notify credits tag residuals..response_length",
    "SRP_RESPONSE_DATA": "response",
    "SRP_TASK": "opcode notify tag lun function task",
    "SRP_OTHER": "opcode notify value tag",
    "RPCRDMA": "xid..type",
    "RPCRDMA_ERROR": "error",
    "RPCRDMA_PRIVATE": "magic..receive_size",
    "RPCRDMA_READ": "position length handle+offset",
    "RPCRDMA_WRITE RPCRDMA_REPLY": "length handle+offset",
    "RPC_CALL": "xid..procedure",
    "RPC_REPLY": "xid..state",
    "RPC_AUTH": "flavor length",
    "RPC_ACCEPTED": "state_accept",
    "RPC_DENIED": "state_reject",
    "NFS_COMPOUND": "minorversion operations",
    "NFS_OPERATION": "opcode",
    "NFS_RESULT": "opcode status",
    "NFS_STATUS": "status",
    "NFS_RANGE NFS_WRITE": "offset..count",
    "SMBD_REQUEST SMBD_RESPONSE": "min_version..max_fragmented_size",
    "SMBD_DATA": "requested..data_length",
    "SMB2_REQUEST SMB2_RESPONSE": "magic..msg_id",
    "SMB2_READ": "size..offset minimum..info_length",
    "SMB2_WRITE": "size..offset channel..options",
    "SMB2_ENCRYPTED": "magic size flags",
    "SMB2_COMPRESSED": "magic size",
    "IPOIB_CM": "qpn:QP receive_size",
    "NCCL_MAGIC": "magic",
    "NCCL_SOCKET": "socket",
    "RDS": "sequence..credit",
    "RDS_CONNECT": "src:IPV4 dst:IPV4 major..tos ack credit",
    "RDS_CONNECT6": "src6:GID dst6:GID major..tos ack credit",
    "SDP_BSDH": "mid..mseqack",
    "SDP_HELLO": "majv..localport src_ip:GID dst_ip:GID",
    "SDP_HELLO_ACK": "majv..actrcvsz",
    "SDP_SIZE": "size",
    "SDP_SOURCE": "len key+address",
    "SMC_PROPOSAL": "gid:GID mac:MAC",
    "SMC_ACCEPT SMC_CONFIRM SMC_ADD_LINK": _SMC_QP,
    "SMC_CONFIRM_LINK": "gid:GID mac:MAC qpn:QP",
    "UCX_CONNECT": "qpn:QP",
    "DAPL_CM": "version..dport private_length reads..mtu family lid:LID qpn:QP gid:GID port..qp_type"
    " cm_sqpn:QP cm_dqpn:QP",
    "UET_STANDARD": "opcode..message_id request_length",
    "UET_MEDIUM UET_SMALL": "opcode..som req_length",
    "UET_ATOMIC": "atomic_opcode..sem_ctl",
    "UET_RESPONSE": "list..message_id mod_length",
    "UET_RESPONSE_DATA": "list..message_id read_req_message_id payload_length..message_offset",
    "UET_RESPONSE_SMALL": "list..return_code payload_length request_psn",
    "CC_SWITCH_EVENT": "slid:LID dlid:LID sl timestamp",
    "CC_CA_EVENT": "local_qp:QP sl service_type remote_qp:QP local_lid:LID remote_lid:LID timestamp",
    "CC_LOG": "key:M_KEY logtype..events",
}
# These lie at fixed places in a MAD, or are spelt out in text.
_OTHERS = {
    "PINGPONG": "lid:LID qpn:QP psn:PSN gid:GID",
    "PERFTEST": "lid:LID reads qpn:QP psn:PSN key+address gid:GID srqn",
    "PERFTEST_LOCAL": "lid:LID reads qpn:QP psn:PSN key+address srqn",
    "SMP": "mkey:M_KEY",
    "SMP_DIRECTED": "mkey:M_KEY drslid:LID drdlid:LID",
    "SMP_NODE_INFO": "baseversion..numports systemimageguid:GUID nodeguid:GUID portguid:GUID"
    " partitioncap..vendorid",
    "SMP_SWITCH_INFO": "linearfdbcap..multicastfdbtop",
    "SMP_GUID_INFO": "table:GUID",
    "SMP_PORT_INFO": "m_key:M_KEY gidprefix:PREFIX lid:LID mastersmlid:LID"
    " capabilitymask..linkspeedextenabled",
    "SMP_P_KEY_TABLE": "table:P_KEY",
    "SMP_SL_TO_VL SMP_VL_ARBITRATION SMP_LINEAR_TABLE SMP_MULTICAST_TABLE CC_PORT_SETTING": "table",
    "SMP_SM_INFO": "guid:GUID sm_key:M_KEY actcount..smstate",
    "MAD_CLASS_PORT_INFO": "baseversion..resptimevalue redirectgid:GID redirecttc..redirectfl redirectlid:LID"
    " redirectpkey:P_KEY redirectqp:QP redirectqkey:Q_KEY trapgid:GID traptc..trapfl traplid:LID"
    " trappkey:P_KEY traphl trapqp:QP trapqkey:Q_KEY",
    "MAD_INFORM_INFO": "gid:GID lidrangebegin:LID lidrangeend:LID isgeneric..trapnumberdeviceid qpn:QP"
    " resptimevalue producertypevendorid",
    "MAD_NOTICE": "isgeneric..trapnumberdeviceid issuerlid:LID noticetoggle noticecount",
    "SA": "rmpp_version..length smkey:M_KEY attributeoffset componentmask",
    "SA_ISSUER": "issuergid:GID",
    "SA_RECORD_ID": "lid:LID",
    "SA_PORT_RECORD_ID": "endportlid:LID portnum options",
    "SA_LINK_RECORD": "fromlid:LID fromport toport tolid:LID",
    "SA_MC_MEMBER_RECORD": "mgid:GID portgid:GID q_key:Q_KEY mlid:LID mtuselector..tclass p_key:P_KEY"
    " rateselector..proxyjoin",
    "SA_PATH_RECORD": "service_id:SERVICE dgid:GID sgid:GID dlid:LID slid:LID rawtraffic..numbpath"
    " p_key:P_KEY qos_class..preference",
    "SA_SERVICE_RECORD": "id:SERVICE gid:GID p_key:P_KEY lease",
    "PERF_COUNTERS": "portselect..portxmitwait",
    "PERF_COUNTERS_EXTENDED": "portselect..qp1dropped",
    "CC": "key:M_KEY",
    "CC_INFO": "flags table_blocks",
    "CC_KEY_INFO": "key:M_KEY protected lease violations",
    "CC_SWITCH_SETTING": "control_map..marking_rate",
    "CC_CA_SETTING": "port_control..table",
    "CC_TABLE": "limit table",
    "CC_TIMESTAMP": "timestamp",
}
_WORDS = {
    KINDS[name]: words.split() for names, words in (_PAYLOADS | _OTHERS).items() for name in names.split()
}
PAYLOAD_KINDS = frozenset(KINDS[name] for names in _PAYLOADS for name in names.split())


class _Layout(NamedTuple):
    size: int
    kept: int  # a mask over the whole header
    roles: list[tuple[Role, slice]]
    memory: list[tuple[slice, slice, Literal[1, -1]]]  # a key, its address, and -1 if they are little-endian


@cache
def _layout(kind: int) -> _Layout:
    fields = {each["attribute"]: each for each in HEADERS[kind]["fields"] if "attribute" in each}
    names, kept = list(fields), []
    layout = _Layout(packing.size(kind), 0, [], [])
    for word in _WORDS.get(kind, ()):
        if ":" in word:
            name, role = word.split(":")
            place, size = packing.place_of(kind, name), Role[role].size
            ends = range(place.stop, place.start + size - 1, -size)
            layout.roles.extend((Role[role], slice(end - size, end)) for end in ends)
        elif "+" in word:
            key, address = word.split("+")
            places = packing.place_of(kind, key), packing.place_of(kind, address)
            layout.memory.append((*places, -1 if "little" in fields[key] else 1))
        else:
            first, _, last = word.partition("..")
            kept += names[names.index(first) : names.index(last or first) + 1]
    return layout._replace(kept=int.from_bytes(packing.pack(kind, **dict.fromkeys(kept, -1))))


def is_changed(kind: int, changes: Changes) -> bool:
    return any(role in changes for role, _ in _layout(kind).roles)


def edited(kind: int, old: bytes, changes: Changes, hides: bool) -> bytearray:
    """Return a header with `changes` applied, and with `hides`, zeros for all that is not allowed.

    A header that is cut short is read as if zeros followed.
    """
    size, kept, roles, memory = _layout(kind)
    old = old[:size].ljust(size, b"\0")
    new = bytearray((int.from_bytes(old) & kept).to_bytes(size) if hides else old)
    for role, place in roles:
        new[place] = changes[role](old[place]) if role in changes else old[place]
    for key, address, order in memory if Role.TARGET in changes else ():
        if any(old[key]):
            moved = changes[Role.TARGET](old[address][::order] + old[key][::order])
            new[address], new[key] = moved[:8][::order], moved[8:][::order]
    return new
