import csv
import gzip
import io
import json
import random
import sys

import pytest

import ibscope
from ibscope import limits
from ibscope.analysis.passes import Passes
from ibscope.errors import IbscopeError
from ibscope.report import export
from ibscope.report.export_files import csv_bytes, writer_for
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from support import every_public, made, run, tshark_fields
from support.dialogue import Dialogue
from support.generating import random_healthy, scenario


def _rows(table):
    return list(csv.DictReader(io.StringIO(b"".join(csv_bytes(table)).decode())))


def _parquet(tmp_path, table):
    parquet = pytest.importorskip("pyarrow.parquet")
    writer_for(str(tmp_path / "out.parquet"))(table)
    return parquet.read_table(tmp_path / "out.parquet")


def _generated(tmp_path, made):
    Generator(made).write(tmp_path / "in.pcapng")
    return tmp_path / "in.pcapng"


def _messages(path, **options):
    return sorted(_rows(export.messages(Passes(path, **options))), key=lambda row: int(row["frame"]))


def test_packets_agree_with_tshark():
    path = made("packet-loss")
    theirs = tshark_fields(path, ["frame.number", "frame.len", "ip.src", "infiniband.bth.psn"])
    ours = _rows(export.packets(Passes(path), None, ()))
    assert [[row[name] for name in ("frame", "length", "source", "psn")] for row in ours] == theirs


def test_parquet_has_types_and_nulls_and_loses_no_bit(tmp_path):
    talk = Dialogue()
    talk.now += 1
    talk.write(0, size=4, va=2**64 - 8)
    talk.ack(0)
    names = ["frame.time_epoch", "reth.va", "bth.ackreq", "ip.src", "data.data"]
    table = _parquet(tmp_path, export.packets(Passes(io.BytesIO(talk.data())), None, names))
    assert list(map(str, table.schema.types)) == ["int64", "uint64", "bool", "string", "binary"]
    assert table["frame_time_epoch_ns"].to_pylist() == talk.times
    assert table["reth_va"].to_pylist() == [2**64 - 8, None]
    assert [value and len(value) for value in table["data_data"].to_pylist()] == [4, None]


@pytest.mark.parametrize("name", ["packets", "messages", "flows", "findings"])
def test_both_formats_have_the_same_rows_and_an_empty_table_its_columns(tmp_path, name):
    arguments = {"packets": (None, ()), "messages": (), "flows": (None,), "findings": (None,)}[name]

    def table(source):
        return getattr(export, name)(Passes(source), *arguments)

    typed, rows = _parquet(tmp_path, table(made("packet-loss"))), _rows(table(made("packet-loss")))
    assert typed.column_names == list(rows[0])
    for column in typed.schema:
        if str(column.type) in ("int64", "string"):
            cells = ["" if value is None else str(value) for value in typed[column.name].to_pylist()]
            assert cells == [row[column.name] for row in rows]
    assert _parquet(tmp_path, table(io.BytesIO(Dialogue().data()))).schema == typed.schema


def test_flows_and_findings_are_those_of_the_json():
    path = made("packet-loss")
    [flow], [row] = (
        json.loads(run("flows", path, "--json").stdout)["flows"],
        _rows(export.flows(Passes(path), None)),
    )
    assert (int(row["b_qp"]), int(row["latency_p99_ns"]), int(row["from_a_dscp"]), row["a_port"]) == (
        flow["b"]["qp"],
        flow["latency_ns"]["p99"],
        flow["from_a"]["dscp"],
        "",
    )
    [finding], [row] = ibscope.open(path).diagnose().findings, _rows(export.findings(Passes(path), None))
    assert (row["code"], tuple(map(int, row["frames"].split()))) == (finding.code, finding.frames)
    assert json.loads(row["details"]) == finding.details


def _adds_up_to_the_flows(path):
    rows = _messages(path)
    for flow in ibscope.open(path).flows():
        own = [row for row in rows if row["flow"] == str(flow.id) and row["whole"] == "true"]
        for verb in ("send", "write", "read"):
            assert sum(verb in row["operation"].lower() for row in own) == getattr(flow.messages, verb)
        if flow.latency_ns and not flow.messages.atomic:
            assert max(int(row["latency_ns"] or 0) for row in own) == flow.latency_ns.max


@pytest.mark.parametrize(
    "path", every_public("rocev2-rxe-r", "rocev2-rxe-u", "ib-", "iwarp-smb", "iwarp-write")
)
def test_real_messages_add_up_to_the_flows(path):
    _adds_up_to_the_flows(path)


@pytest.mark.parametrize("seed", range(4))
def test_random_messages_add_up_to_the_flows(tmp_path, seed):
    _adds_up_to_the_flows(
        _generated(tmp_path, load_scenario(random_healthy(random.Random(seed), ("rocev2", "ib"))))
    )


@pytest.mark.parametrize("carrier", ["rocev2", "iwarp"])
def test_messages_are_the_same_however_early_they_are_given_up(tmp_path, monkeypatch, carrier):
    flow = {"op": ["write", "read", "send"], "size": 1100, "mtu": 512, "count": 150, "carrier": carrier}
    flow |= {"psn": 2**24 - 200} if carrier == "rocev2" else {}
    path = _generated(tmp_path, scenario({"kind": "drop", "packet": [20, 201]}, **flow))
    whole = _messages(path)
    assert [row["bytes"] for row in whole] == ["1100"] * 150 or carrier == "iwarp"
    monkeypatch.setattr(limits, "PAIRING_LOOKAHEAD", 64)
    assert _messages(path, chunk_bytes=16384) == whole


def test_unanswered_messages_are_not_held_for_ever(tmp_path, monkeypatch):
    from ibscope.analysis.messages.stream import messages_in
    from ibscope.decode import registry

    path = _generated(tmp_path, scenario(transport="uc", size=600, mtu=256, count=300))
    monkeypatch.setattr(limits, "PAIRING_LOOKAHEAD", 32)
    monkeypatch.setattr(limits, "TRACE_PACKETS", 64)
    given = list(messages_in(Passes(path, chunk_bytes=16384).batches(None, [registry.field("flow")])))
    assert max(map(len, given)) < 100
    assert [(each.message.size, each.message.is_whole) for some in given for each in some] == [
        (600, True)
    ] * 300


def test_a_refused_message_says_why(tmp_path):
    rows = _messages(_generated(tmp_path, scenario({"kind": "wrong-rkey", "message": 2}, size=8, count=2)))
    assert [(bool(row["latency_ns"]), "access" in row["refusal"].lower()) for row in rows] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "\r=1", 'a"\n=1,\x1b[2J'])
def test_text_from_the_wire_is_no_formula(text):
    [row] = _rows(export.Table({"name": "text", "number": "int"}, iter([[[text], [-1]]])))
    assert not row["name"].lstrip().startswith(tuple("=+-@"))
    assert (row["name"].isprintable(), row["number"]) == (True, "-1")


def test_a_failure_part_way_leaves_the_old_file(tmp_path):
    def chunks():
        yield [[1]]
        raise KeyboardInterrupt

    for name in ("out.csv", "out.parquet"):
        if name == "out.parquet":
            pytest.importorskip("pyarrow")
        (tmp_path / name).write_text("old")
        with pytest.raises(KeyboardInterrupt):
            writer_for(str(tmp_path / name), force=True)(export.Table({"n": "int"}, chunks()))
        assert {each.read_text() for each in tmp_path.iterdir()} == {"old"}


def test_without_pyarrow_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(IbscopeError, match="-m pip install pyarrow"):
        writer_for("out.parquet")


def test_a_damaged_pipe_gives_its_good_packets(tmp_path):
    whole = made("packet-loss").read_bytes()
    done = run("export", "-", "-w", tmp_path / "out.csv.gz", stdin=whole[:-5])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    lines = gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).splitlines()
    assert len(lines) == len(list(ibscope.open(made("packet-loss"))))


@pytest.mark.parametrize(
    "flags", [["-w", "out.xlsx"], ["--table", "findings", "-Y", "bth"], ["-e", "nothing", "-w", "out.csv"]]
)
def test_bad_usage_is_one_line(tmp_path, flags):
    done = run("export", made("packet-loss"), *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n"), list(tmp_path.iterdir())) == (2, "", 1, [])
