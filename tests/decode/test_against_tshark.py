"""Where tshark is wrong the specification wins; tshark_faults.py lists each case."""

import asyncio
from functools import cache
from random import Random

import pytest

import ibscope
from ibscope.analysis.session.second_opinion import all_packets
from ibscope.decode import registry
from support import PUBLIC, corpus, every_capture, public, run, tool, tshark, tshark_fields, tshark_names
from support.craft import CARRIERS, pcap, saved
from support.differential import compare, shared_names, unexcused
from support.tshark_faults import FAULTS

_CRAFTED = {
    **{
        carrier: lambda random, carrier=carrier: [
            *corpus.every_opcode(carrier, random),
            *corpus.every_cm_message(carrier, random),
        ]
        for carrier in CARRIERS
    },
    "iwarp": corpus.iwarp_stream,
    "ethernet": corpus.ethernet_extras,
    "flow-control": corpus.flow_control,
}
_BY_POSITION = (
    "frame.number",
    "frame.time_delta",
    "frame.time_delta_displayed",
    "frame.time_relative",
    "frame.interface_name",
)


@cache
def _compared(path):
    if "3-sections" in path.name:
        # tshark numbers custom blocks as frames, and names every section's interfaces after the first's.
        equal, differences = compare(path, "-Y", "frame.interface_id")
        return equal, [each for each in differences if each.name not in _BY_POSITION]
    equal, differences = compare(path)
    if "long-markers" in path.name:
        # From frame 37 this sample's markers are not where RFC 5044 puts them, and tshark gives up.
        differences = [
            each
            for each in differences
            if each.packet.number < 37 or not each.name.startswith(("iwarp_", "data."))
        ]
    return equal, differences


@pytest.fixture(scope="module")
def crafted(tmp_path_factory):
    @cache
    def path(name):
        packets, folder = _CRAFTED[name](Random(name)), tmp_path_factory.mktemp(name)
        if name in ("ib", "ib-global", "flow-control"):  # tshark reads these only inside ERF
            ibscope.write(folder / "test.pcap", packets)
            return folder / "test.pcap"
        return saved(folder, pcap(packets))

    return path


def _assert_agreement(path):
    equal, differences = _compared(path)
    assert [(each.packet.number, *each[:3]) for each in unexcused(differences, FAULTS)] == []
    assert len(equal) >= 10


@pytest.mark.xdist_group("tshark")
@pytest.mark.parametrize("path", every_capture())
def test_every_shared_field_of_a_capture_is_equal(path):
    _assert_agreement(path)


@pytest.mark.xdist_group("tshark")
@pytest.mark.parametrize("name", _CRAFTED)
def test_tshark_reads_what_the_layers_build(crafted, name):
    _assert_agreement(crafted(name))


@pytest.mark.xdist_group("tshark")
def test_the_comparison_reaches_nearly_every_shared_field_and_needs_every_excuse(crafted):
    public("rocev2")
    paths = [*(each.values[0] for each in every_capture()), *map(crafted, _CRAFTED)]
    equal = set().union(*(_compared(path)[0] for path in paths))
    differences = [each for path in paths for each in _compared(path)[1]]
    assert len(equal) > 0.93 * len(shared_names()), sorted(set(shared_names()) - equal)
    if " 4.0." in tool("tshark", "--version").splitlines()[0]:  # later ones mend some of the faults
        assert [fault.reason for fault in FAULTS if not any(map(fault.covers, differences))] == []


def test_every_name_said_to_be_wiresharks_is():
    claimed = {entry.wireshark for entry in registry.entries() if entry.wireshark}
    assert {name for name in claimed - set(tshark_names()) if not name.startswith("_ws.col.")} == set()


def test_pyshark_sees_the_same_transport_headers():
    tool("tshark", "--version")
    import pyshark

    path = public("rocev2-rxe-rping")
    ours = [(each["opcode"], each["qp"], each["psn"]) for each in ibscope.open(path).packets("bth")]
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    capture = pyshark.FileCapture(str(path), display_filter="infiniband.bth", eventloop=loop)
    layers = [packet.infiniband for packet in all_packets(capture)]
    loop.close()
    assert ours == [(int(each.bth_opcode), int(each.bth_destqp, 16), int(each.bth_psn)) for each in layers]
    assert len(ours) > 50


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-E header=y -E separator=, -E quote=d",
        "-E occurrence=f -E separator=/s",
        "-E occurrence=l",
        "-E aggregator=; -c 7",
    ],
)
def test_a_script_changes_only_the_programs_name(crafted, options):
    names = (
        "frame.number",
        "frame.time_epoch",
        "ip.src",
        "vlan.id",
        "infiniband.bth.destqp",
        "infiniband.reth.va",
    )
    arguments = ["-T", "fields", *options.split(), *(word for name in names for word in ("-e", name))]
    assert run("-r", crafted("ethernet"), *arguments).stdout == tshark(crafted("ethernet"), *arguments)


def test_the_sniffer_file_is_refused_with_the_line_that_converts_it(tmp_path):
    path = public("eth-pause-sniffer")
    refusal = run("read", path)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)
    assert "Sniffer" in refusal.stderr
    tool("sh", "-c", refusal.stderr.partition("convert it with: ")[2], cwd=tmp_path)
    [converted] = tmp_path.iterdir()
    ours = [[str(packet["pause.quanta"])] for packet in ibscope.open(converted)]
    assert ours == tshark_fields(path, ["macc.pause_time"]) != []


def test_no_public_capture_is_left_out():
    sniffer = public("eth-pause-sniffer")
    tested = {each.values[0] for each in every_capture()}
    assert {path.name for path in PUBLIC.iterdir() if path not in tested} == {"INDEX.tsv", sniffer.name}
