"""Writes wire/offsets.py from the layers, so that code without Scapy finds each field by name."""

from collections.abc import Iterator
from pathlib import Path

from scapy.packet import Packet

from ibscope.layers.declaration import DECLARATIONS, layout

PATH = Path(__file__).parent.parent / "wire" / "offsets.py"
_PREAMBLE = '''"""The offset, from the start of its header, of the byte in which each field begins.

`python -m ibscope.layers.table` writes this file from the layers. The build turns it into C constants.
"""
'''
# The headers that code reads by offset, each with the fields that it needs.
_FIELDS = {
    "ETHERNET": "dst src type",
    "VLAN": "type",
    "IPV4": "tos len id flags ttl proto chksum src dst",
    "IPV6": "plen nh hlim src dst",
    "UDP": "sport dport len chksum",
    "TCP": "sport dport seq ack dataofs window chksum",
    "ARP": "ptype hwlen plen op hwsrc",
    "ICMP": "code chksum",
    "ICMPV6": "code cksum tgt",
    "LRH": "lnh dlid pktlen slid",
    "GRH": "paylen nxthdr hoplmt sgid dgid",
    "BTH": "opcode padcnt p_key fecn destqp ackreq psn",
    "DETH": "q_key srcqp",
    "RETH": "va r_key dmalen",
    "ATOMICETH": "va r_key swapdt cmpdt",
    "AETH": "syndrome msn",
    "MAD": "mgmtclass classversion method status transactionid attributeid attributemodifier",
    "CM_REQ": "local_id service_id guid qpn transport starting_psn retry_count p_key mtu"
    " prim_local_lid prim_remote_lid prim_local_gid prim_remote_gid prim_ack_timeout"
    " alt_local_lid alt_remote_lid alt_local_gid alt_remote_gid",
    "CM_REP": "local_id remote_id qpn starting_psn rnr_retry_count guid",
    "CM_REJ": "reason",
    "CM_DREQ": "remote_qpn",
    "CM_SIDR_REQ": "p_key service_id",
    "CM_SIDR_REP": "status qpn service_id q_key",
    "CM_LAP": "remote_qpn local_lid remote_lid local_gid remote_gid",
    "CM_IP": "ipv sport src dst",
    "ARP_IPOIB": "src_qpn src_gid psrc dst_qpn dst_gid pdst",
}


def _constants(kind: str, layer: type[Packet]) -> Iterator[str]:
    bit_offsets = {field.name: offset for field, offset, _ in layout(layer)}
    for name in _FIELDS[kind].split():
        yield f"{kind}_{name.upper()} = {bit_offsets[name] // 8}\n"


def render() -> str:
    layers = {declaration.kind: declaration.layer for declaration in DECLARATIONS if declaration.layer}
    return "\n".join([_PREAMBLE, *("".join(_constants(kind, layers[kind])) for kind in _FIELDS)])
