"""Runs `rewrite` in this process, and reads what it wrote."""

import contextlib
import io

import pytest
from scapy.utils import RawPcapReader

import ibscope
from ibscope.cli.commands.rewrite import rewrite
from support import PUBLIC, ROOT, tshark_fields


def _captures(folder):
    paths = [path for path in sorted(folder.glob("*.pcap*")) if path.stem != "capture-damaged"]
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"there are no captures in {folder}"))
    return [pytest.param(path, id=path.name) for path in paths] or [absent]


UNDAMAGED = _captures(ROOT / "pcaps")
FIELD = _captures(PUBLIC.parents[1] / "cases/field")

_VALIDATE = [word for name in ("ip", "udp", "tcp") for word in ("-o", f"{name}.check_checksum:TRUE")]
STATUSES = [f"{name}.checksum.status" for name in ("ip", "udp", "tcp", "icmp", "icmpv6", "gre")]


def rewritten(source, folder, options="", name="out.pcapng", notices=None):
    """`source` is a path, or a file's bytes."""
    if isinstance(source, bytes):
        (folder / "in").write_bytes(source)
        source = folder / "in"
    words = options.split() if isinstance(options, str) else options
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        rewrite.main([str(source), "-w", str(folder / name), *words], standalone_mode=False)
    if notices is not None:
        notices += errors.getvalue().splitlines()
    return folder / name


def through(data, folder, options):
    """The frames that come of a pcap file's, as Scapy reads them."""
    with RawPcapReader(str(rewritten(data, folder, options, "out.pcap"))) as reader:
        return [frame[16:] if reader.linktype == 197 else frame for frame, _ in reader]


def validated(path, names=()):
    return tshark_fields(path, [*STATUSES, *names], *_VALIDATE)


def values(path, *names):
    return [[packet.get(name) for name in names] for packet in ibscope.open(path)]


def crc_statuses(path):
    return values(path, "icrc.status", "vcrc.status", "mpa.crc.status", "malformed")


def story(path):
    """The flows and findings, without what names a host."""
    capture = ibscope.open(path)
    flows = [
        (
            each.transport,
            each.paired_by,
            each.a.qp,
            each.b.qp,
            each.packets,
            each.payload_bytes,
            each.messages,
        )
        for each in capture.flows()
    ]
    findings = capture.diagnose().findings
    return flows, [(each.code, each.severity, each.flow, each.count, each.frames) for each in findings]
