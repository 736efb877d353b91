"""Nothing that names a site is left in the bytes, and the capture still tells the same story."""

import gzip
import ipaddress
import re
import struct
from random import Random

import numpy as np
import pytest
from scapy.layers.inet import ICMP, IP, TCP, IPOption_RR

import ibscope
from ibscope import layers as ib
from ibscope.analysis.passes import Passes
from ibscope.capture.writer import open_writer
from ibscope.cli.commands.generate import generate
from ibscope.decode import kinds
from ibscope.decode.dispatch.catalog import number_of, protocols
from ibscope.decode.protocols.common.storage import Storage
from ibscope.traffic.rewrite import fpdu_rewriter
from ibscope.traffic.rewrite.allowed import PAYLOAD_KINDS
from ibscope.traffic.rewrite.plan import Plan
from ibscope.traffic.rewrite.pseudonyms import Pseudonyms
from ibscope.traffic.rewrite.rewriter import Rewriter
from ibscope.traffic.rewrite.roles import Role
from support import ROOT, craft, every_public, tool, tshark_fields, tshark_names
from support.craft import conversation, ether, pcap, route, segment, transport
from support.fpdu_stream import Stream
from support.rewriting import FIELD, UNDAMAGED, crc_statuses, rewritten, story, validated, values

_KEYED = "--anonymize --key test"
_FORMAT_SAMPLES = ("pcapng", "erf")  # tshark counts some of their blocks as frames, and ibscope does not
_SECRET_WORDS = ("guid", "gid", "r_key", "q_key", "qkey", "mkey", "m_key", "sm_key", "stag", ".va", "private")
_TEXTS = (
    *("nvme.fabrics.cmd.connect.data.subnqn", "nvme.fabrics.cmd.connect.data.hostnqn"),
    *("nvme.fabrics.cmd.connect.data.hostid", "nvme.cmd.sgl1.addr", "nvme.cmd.sgl.key", "iscsi.keyvalue"),
    *("iser.read_base_offset", "iser.write_base_offset", "rpcordma.rdma_offset", "rpcordma.rdma_handle"),
    *("nfs.name", "nfs.fhandle", "nfs.pathname.component", "rpc.auth.machinename", "smb2.sesid"),
    *("smb2.filename", "smb2.tree", "infiniband.nodedescription.nodestring"),
    "data.data",
    "lldp.tlv.system.name",
    "lldp.port.desc",
    "iwarp_ddp.tagged_offset",
    "arp.src.hw",
)
# QP numbers: before a pingpong offer's GID, before an IPoIB address's GID, and in IPoIB's private data.
_KEPT_ON_PURPOSE = re.compile(rb"^(\w{4}:\w{6}:\w{6}:|....\xfe\x80\0{6}|\0...\0\0\xff\xf4)", re.DOTALL)
_PERFTEST = re.compile(rb"^\w{4}:\w{4}:\w{6}:\w{6}:(.*):\w{8}:?\0$")  # its key, address and GID are private


def _secret_fields():
    for name, kind in tshark_names().items():
        protocol = name.partition(".")[0]
        if kind in ("FT_ETHER", "FT_IPv4", "FT_IPv6"):
            if protocol in ("eth", "ip", "ipv6", "arp", "icmpv6", "infiniband", "ipoib", "lldp", "dhcp"):
                yield name, kind
        elif (
            protocol.startswith(("infiniband", "iwarp")) and any(word in name for word in _SECRET_WORDS)
        ) or name in _TEXTS:
            yield name, kind


def _as_bytes(text, kind):
    if kind in ("FT_IPv4", "FT_IPv6"):
        address = ipaddress.ip_address(text)
        return b"" if address.is_multicast or address.is_loopback else address.packed[-8:]
    if kind.startswith("FT_UINT"):
        return int(text, 0).to_bytes(int(kind[7:]) // 8)
    if kind in ("FT_STRING", "FT_STRINGZ"):
        return text.encode()
    value = bytes.fromhex(text.replace(":", ""))
    value = _KEPT_ON_PURPOSE.sub(b"", _PERFTEST.sub(rb"\1", value))
    return b"" if kind == "FT_ETHER" and value[0] & 1 else value


def _with_unknown_headers(paths):
    """For each frame, whether it has headers that tshark may show as plain bytes."""
    known = [*PAYLOAD_KINDS, kinds.MRC_BTH, kinds.UET]
    for batch in (batch for path in paths for batch in Passes(path).batches(None)):
        # A TCP segment may hold the headers of an FPDU that ends in a later one.
        is_storage_on_iwarp = kinds.FPDU in batch.kinds and batch.has_upper_layers
        rows = batch.spans[np.isin(batch.spans[:, 0], known), 1]
        yield from np.isin(np.arange(len(batch)), rows) | is_storage_on_iwarp


@pytest.mark.parametrize("captures", [UNDAMAGED, every_public(), FIELD], ids=["samples", "public", "field"])
def test_nothing_private_that_tshark_finds_is_left(captures, tmp_path):
    if captures[0].marks:
        pytest.skip(captures[0].marks[0].kwargs["reason"])
    paths = [each.values[0] for each in captures if not each.id.startswith(_FORMAT_SAMPLES)]
    source = tmp_path / "all.pcapng"
    tool("mergecap", "-a", "-w", source, *paths)
    fields, secrets = dict(_secret_fields()), {}
    rows = tshark_fields(source, [*fields, "infiniband.rmpp.segmentnumber"])
    for (*row, segment_number), has_headers in zip(rows, _with_unknown_headers(paths), strict=True):
        for (name, kind), cell in zip(fields.items(), row, strict=True):
            if "nodeinfo" in name and int(segment_number or "0", 0) > 1:
                continue  # tshark takes every segment of a table to start with a record
            for text in cell.split(",") if cell and cell != "<MISSING>" else ():
                value = _as_bytes(text, kind)
                if has_headers and (name == "data.data" or "private" in name):
                    value = value[400:]  # the headers' harmless fields stay, and the data after them must not
                pieces = (
                    [value] if len(value) <= 16 else [value[:12], value[-12:], value[len(value) // 2 :][:12]]
                )
                # Fewer different bytes than this turn up by chance, in headers.
                secrets |= {piece: name for piece in pieces if len(set(piece) - {0, 255}) >= 3}
    assert len(secrets) > 100
    out = tmp_path / "hidden.pcapng"
    hidden = [rewritten(path, tmp_path, _KEYED, f"{number}.pcapng") for number, path in enumerate(paths)]
    tool("mergecap", "-a", "-w", out, *hidden)
    data = out.read_bytes()
    assert {secret: name for secret, name in secrets.items() if secret in data} == {}
    # Short keys are looked for in their own fields.
    keys = ["infiniband.reth.r_key", "infiniband.reth.va", "iwarp_ddp.stag", "iwarp_rdma.srcstag"]
    names = [*keys, "ip.bogus_ip_length"]
    for (*old, is_partial), (*new, _) in zip(validated(source, names), validated(out, names), strict=True):
        # tshark sums only the first packet of an IP datagram that a connected IPoIB QP sends in several.
        assert is_partial or new[: -len(keys)] == old[: -len(keys)]
        for before, after in zip(old[-len(keys) :], new[-len(keys) :], strict=True):
            assert before != after or not before.strip("0x,")


@pytest.mark.parametrize("path", [*UNDAMAGED, *every_public(), *FIELD])
def test_flows_findings_and_crcs_are_as_before(path, tmp_path):
    out = rewritten(path, tmp_path, "--anonymize")
    assert story(out) == story(path)
    assert crc_statuses(out) == crc_statuses(path)


@pytest.mark.parametrize("path", [*UNDAMAGED, *every_public(), *FIELD])
def test_no_text_is_left_in_the_file(path, tmp_path):
    """Names are found by their look alone, in ASCII and in UTF-16, whether or not anything decodes them."""
    before = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    after = rewritten(path, tmp_path, _KEYED).read_bytes()
    texts = set(
        re.findall(rb"[A-Za-z][a-z._/-]{5}|(?:[A-Za-z]\0){5}", re.sub(rb"MPA ID Re. Frame", b"", before))
    )
    assert [text for text in texts if text in after and text not in b"ibscope"] == []


@pytest.mark.parametrize("path", every_public(*_FORMAT_SAMPLES))
def test_no_address_is_left_in_any_kind_of_block(path, tmp_path):
    fields = {"eth.addr": "FT_ETHER", "ip.addr": "FT_IPv4", "ipv6.addr": "FT_IPv6"}
    cells = [each for row in tshark_fields(path, fields) for each in zip(row, fields.values(), strict=True)]
    found = {_as_bytes(text, kind) for cell, kind in cells if cell for text in cell.split(",")}
    secrets = [each for each in found if len(set(each) - {0, 255}) >= 3]
    after = rewritten(path, tmp_path, _KEYED).read_bytes()
    assert secrets
    assert [each for each in secrets if each in after] == []


def _commands(path):
    """What the storage analysis is told of each command and completion, without the memory."""
    found = []
    for batch in Passes(path).batches(None):
        for protocol in protocols():
            if isinstance(protocol, Storage):
                commands, buffers, completions = protocol.exchanges(batch)
                found += [list(map(int, each)) for each in (*commands, buffers.lengths, *completions)]
    return found


def _assert_storage_is_kept(source, out):
    assert any(_commands(source))
    assert _commands(out) == _commands(source)
    assert story(out) == story(source)
    assert crc_statuses(out) == crc_statuses(source)
    before, after = source.read_bytes(), out.read_bytes()
    names = re.findall(rb"(?:nqn|iqn)\.[ -~]{8}|(?:[a-z\\.]\0){6}", before)
    assert [name for name in names if name in after] == []


@pytest.mark.parametrize("carrier", ["rocev2", "iwarp"])
@pytest.mark.parametrize("name", ["nvme", "iser", "srp", "nfs3", "nfs4", "smb-direct", "storage-error"])
def test_storage_commands_survive_when_their_headers_span_packets(name, carrier, tmp_path):
    source = tmp_path / "made.pcap"
    generate.main(
        [name, "--set", "mtu=256", "--set", f"carrier={carrier}", "-w", str(source)], standalone_mode=False
    )
    _assert_storage_is_kept(source, rewritten(source, tmp_path, _KEYED))
    _in_small_chunks(source.read_bytes(), tmp_path, anonymizes=True)
    assert story(tmp_path / "out.pcap") == story(source)


def test_a_command_names_the_memory_that_its_transfers_reach(tmp_path):
    source = ROOT / "pcaps/nvme.pcap"

    def memory(path):
        [batch] = Passes(path).batches(None)
        buffers = protocols()[number_of("nvme")].exchanges(batch)[1]
        offered = set(zip(buffers.keys.tolist(), buffers.addresses.tolist(), strict=True))
        return offered, offered & set(map(tuple, values(path, "reth.r_key", "reth.va")))

    (old, old_reached), (new, new_reached) = memory(source), memory(rewritten(source, tmp_path, _KEYED))
    assert len(new_reached) == len(old_reached) > 0
    assert not {part for each in old for part in each} & {part for each in new for part in each}


def test_a_resumed_read_is_still_recognised(talk, tmp_path):
    address = 0x7FFF_FFFF_FC00  # so that the retry's differs in its high bits too
    talk.ask("READ Request", 0, va=address, r_key=9, dmalen=3072)
    talk.answer("READ Response First", 0, 1024)
    talk.answer("READ Response Last", 2, 1024)
    talk.ask("READ Request", 1, va=address + 1024, r_key=9, dmalen=2048)
    talk.answer("READ Response First", 1, 1024)
    talk.answer("READ Response Last", 2, 1024)
    source = craft.saved(tmp_path, talk.data())
    assert story(source)[1]
    assert story(rewritten(source, tmp_path, "--anonymize")) == story(source)


def test_files_agree_only_under_one_key(tmp_path):
    data = pcap([craft.quick(1, 2, "RC WRITE Only", 17, 0, 8, va=4096, r_key=7)])
    options = (_KEYED, _KEYED, "--anonymize --key other", "--anonymize", "--anonymize")
    outputs = [rewritten(data, tmp_path, each).read_bytes() for each in options]
    assert outputs[0] == outputs[1]
    assert len(set(outputs)) == 4


def test_stand_ins_are_one_to_one_and_keep_relations():
    changes = Pseudonyms("test").changes()
    for role in (Role.MAC, Role.IPV4, Role.GID, Role.GUID, Role.Q_KEY, Role.R_KEY):
        olds = {bytes([first]) + last.to_bytes(role.size - 1) for first in range(256) for last in (0, 1, 600)}
        assert len(set(map(changes[role], olds))) == len(olds)
    first, second = (changes[Role.IPV4](bytes([10, 1, 2, host])) for host in (3, 200))
    assert first[:3] == second[:3] != bytes([10, 1, 2])
    assert changes[Role.GID](bytes(10) + b"\xff\xff" + bytes([10, 1, 2, 3]))[12:] == first
    mac = changes[Role.MAC](bytes.fromhex("0002c9aabbcc"))
    guid = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    assert (
        changes[Role.GID](ipaddress.ip_address("fe80::202:c9ff:feaa:bbcc").packed)
        == b"\xfe\x80" + bytes(6) + guid
    )
    assert changes[Role.Q_KEY](b"\x80\x01\0\0") == b"\x80\x01\0\0"


@pytest.mark.parametrize(
    "block", ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "169.254.0.0/16", "192.168.0.0/16"]
)
def test_a_private_address_never_becomes_a_public_one(block):
    network, change = ipaddress.ip_network(block), Pseudonyms("test").changes()[Role.IPV4]
    olds = [network[at] for at in range(0, network.num_addresses, network.num_addresses // 100)]
    news = [ipaddress.ip_address(change(each.packed)) for each in olds]
    assert all(each in network for each in news)
    assert len(set(news)) == len(olds)
    assert news != olds


def test_what_is_not_understood_is_zeroed(tmp_path):
    secret = b"SECRET!!"
    ip = IP(src="192.0.2.1", dst="192.0.2.2", options=[IPOption_RR(routers=["83.69.67.82"])])
    mad = route() / ib.BTH() / ib.DETH()
    terminate = struct.pack(">HHHBB", 0x1100, 0xC000, 30, 0xC1, 0x40) + secret + secret[:4]
    packets = [
        ether() / ip / TCP(options=[(19, secret * 2), ("MSS", 1234)]) / secret,
        bytes(ether())[:12] + b"\x12\x34" + secret,
        bytes(route() / ib.BTH(opcode=0xC5) / secret) + secret,
        route() / transport("RC CmpSwap", swapdt=int.from_bytes(secret), va=int.from_bytes(secret)),
        route() / transport("RC SEND Only with Immediate", secret, value=int.from_bytes(secret[:4])),
        *(mad / ib.MAD(mgmtclass=group, attributeid=0x10) / (secret * 29) for group in (1, 9)),
        mad / ib.MAD() / ib.ConnectReject(info=secret * 9) / secret,
        *conversation(
            [ib.FPDU() / ib.DDPUntagged(opcode=7, queue=2, msn=1) / terminate], ib.MPARequest() / secret
        ),
    ]
    data = craft.section() + craft.interface(options=craft.option(2, secret))
    data += b"".join(craft.enhanced(each, options=craft.option(1, secret)) for each in packets)
    out = rewritten(data, tmp_path, _KEYED)
    assert secret[:4] not in out.read_bytes()
    assert struct.pack(">BBH", 2, 4, 1234) in out.read_bytes()
    assert len(values(out, "frame.len")) == len(packets)


def test_an_echo_reply_of_only_zeros_has_a_good_checksum(tmp_path):
    packet = ether() / IP(src="192.0.2.1", dst="192.0.2.2") / ICMP(type=0) / b"ping"
    assert rewritten(pcap([packet]), tmp_path, _KEYED, "out.pcap").read_bytes()[-12:] == bytes(
        ICMP(type=0) / bytes(4)
    )


def test_an_address_that_the_snapshot_cuts_is_hidden_too(tmp_path):
    packet = ether() / IP(src="83.69.67.82", dst="83.69.67.83")
    assert b"SEC" not in rewritten(pcap([packet], snap=33), tmp_path, _KEYED).read_bytes()


def _in_small_chunks(data, folder, **plan):
    with open_writer(folder / "out.pcap") as writer:
        for records in Rewriter(Plan(**plan)).run(Passes(craft.saved(folder, data), chunk_bytes=2000)):
            writer.add_records(records)
    return list(ibscope.open(folder / "out.pcap"))


def _stream_of(packets, cuts):
    """The bytes sent, once it is sure that repeated segments agree."""
    data = {}
    for packet, (start, _) in zip(packets[4:], cuts, strict=True):
        for at, byte in enumerate(packet.data[54:], start):
            assert data.setdefault(at, byte) == byte
    return bytes(data[at] for at in range(len(data)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("crc", "markers"), [(1, 0), (1, 1), (0, 0), (0, 1)])
def test_iwarp_comes_out_the_same_however_tcp_cut_it(crc, markers, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(fpdu_rewriter, "HELD_BYTES", 20_000)
    random = Random(seed)
    stream = Stream(random, crc, markers)
    cuts = stream.cuts(random)
    cuts += [(start, min(stop + 300, len(stream.data))) for start, stop in random.sample(cuts, 3)]
    cuts.sort(key=lambda cut: cut[0] + random.randrange(3000))
    packets = _in_small_chunks(pcap(stream.opening + stream.frames(cuts)), tmp_path, anonymizes=True, key="k")

    hide, wanted = Pseudonyms("k").changes()[Role.TAGGED], b""
    for number, payload in enumerate(stream.payloads, 1):
        stag, offset = struct.unpack(">IQ", hide(struct.pack(">IQ", 0x77, number)))
        ddp = ib.DDPUntagged(msn=number) if number % 3 else ib.DDPTagged(stag=stag, offset=offset)
        fpdu = ib.FPDU(crc=None if crc else 0, stream_offset=len(wanted) if markers else None)
        wanted += bytes(fpdu / ddp / bytes(len(payload)))
    assert _stream_of(packets, cuts) == wanted


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("markers", [0, 1])
@pytest.mark.parametrize("snap", [None, 128])
def test_iwarp_with_a_hole_tells_the_same_story(markers, seed, snap, tmp_path):
    random = Random(seed)
    stream = Stream(random, 1, markers)
    cuts = stream.cuts(random)
    del cuts[len(cuts) // 2]
    source = craft.saved(tmp_path, pcap(stream.opening + stream.frames(cuts), snap=snap))
    out = rewritten(source, tmp_path, _KEYED)
    assert crc_statuses(out) == crc_statuses(source)
    assert story(out) == story(source)
    assert not [each for each in stream.payloads if len(each) > 4 and each[:5] in out.read_bytes()]


@pytest.mark.parametrize("markers", [0, 1])
def test_a_bad_mpa_crc_across_segments_stays_bad_until_fixed(markers, tmp_path):
    stream = Stream(Random(1), 1, markers)
    good, end = stream.data, stream.edges[5]
    stream.data = good[: end - 4] + b"oops" + good[end:]
    cuts = [(0, end - 2), (end - 2, len(good))]
    data = pcap(stream.opening + stream.frames(cuts))
    hidden = _in_small_chunks(data, tmp_path, anonymizes=True)
    assert [status for each in hidden for status in each.values("mpa.crc.status")].count("bad") == 1
    assert _stream_of(_in_small_chunks(data, tmp_path, fixes=True), cuts) == good


def test_a_filter_does_not_hide_the_rest_of_an_fpdu(tmp_path):
    fpdu = bytes(ib.FPDU() / ib.DDPTagged(stag=0x77) / bytes(range(100)))
    data = pcap([*conversation([]), segment(fpdu[:50], 21), segment(fpdu[50:], 71)])
    whole = list(ibscope.open(rewritten(data, tmp_path, _KEYED)))
    [chosen] = ibscope.open(rewritten(data, tmp_path, f"{_KEYED} -Y frame.number==5"))
    assert chosen.data == whole[4].data
    assert chosen.data[54:58] == fpdu[:4]
