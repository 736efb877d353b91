"""The data of Connect, Identify and the discovery log, on real captures of Linux hosts."""

import pytest

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.capture.reader import Reader
from ibscope.decode import registry
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder
from support import PUBLIC, run
from support.differential import compare

_FOLDER = PUBLIC.parents[1] / "cases/field"
_DISCOVERY = _FOLDER / "rocev2-connectx-nvmeof-discover-spdk.pcap"
_PREFIXES = "nvme.fabrics.cmd.connect.data.", "nvme.cmd.identify.", "nvme.cmd.get_logpage.identify."
_PRIVATE = [
    "nvme.connect.hostnqn",
    "nvme.controller.subnqn",
    "nvme.discovery.subnqn",
    "nvme.discovery.traddr",
]
pytestmark = pytest.mark.skipif(not _DISCOVERY.exists(), reason="the hardware captures are absent")


@pytest.mark.parametrize(("name", "least"), [("spdk", 30), ("target-disconnects", 4)])
def test_the_fields_equal_tsharks(name, least):
    equal, differences = compare(_FOLDER / f"rocev2-connectx-nvmeof-discover-{name}.pcap", prefixes=_PREFIXES)
    assert [(each.packet.number, *each[:3]) for each in differences] == []
    assert len(equal) >= least


def test_a_transfer_may_be_in_a_later_chunk_than_its_command():
    batches = list(Passes(_DISCOVERY, chunk_bytes=1200).batches())
    frames = [
        [int(each) for batch in batches for each in batch.numbers[registry.field(name).rows(batch)]]
        for name in _PRIVATE
    ]
    assert (len(batches) > 5, frames) == (True, [[11], [36], [53], [53]])


def test_anonymizing_leaves_no_nqn_host_identifier_or_address(tmp_path):
    names = [*_PRIVATE, "nvme.connect.hostid"]
    secrets = [
        value for packet in ibscope.open(_DISCOVERY) for name in names for value in packet.values(name)
    ]
    secrets = [each if isinstance(each, bytes) else each.strip().encode() for each in secrets]
    assert len(secrets) == 5
    assert all(each in _DISCOVERY.read_bytes() for each in secrets)
    assert run("rewrite", _DISCOVERY, "--anonymize", "-w", tmp_path / "out.pcap").returncode == 0
    hidden = (tmp_path / "out.pcap").read_bytes()
    assert [each for each in (*secrets, b"nqn.") if each in hidden] == []


def test_a_chunk_is_decoded_again_from_its_journal():
    decoder, field, found = (
        Decoder(PortRules(), keeps_journal=True),
        registry.field("nvme.discovery.traddr"),
        [],
    )
    with Reader(_DISCOVERY, 1200) as reader:
        for records in reader:
            decoder.decode(records)
            again = Decoder(PortRules(), journal=decoder.journal).decode(records)
            found += [each.strip() for each in field.column(again).values]
    assert found == ["2.2.2.3"]
