import json
import os
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import IP, UDP

import ibscope
from ibscope import layers as ib
from ibscope import limits
from ibscope.analysis.tracking.latencies import Latencies
from ibscope.codes import NUMBERS, TITLES
from ibscope.decode import registry
from support import ROOT, run, sample
from support.craft import route, saved
from support.dialogue import Dialogue


def _lossy(talk):
    talk.exchange(0)
    talk.write(2)
    talk.ack(1, 0x60)
    talk.write(1, 2)
    talk.ack(2)


def _on_qps(talk, number):
    talk.qps, talk.base, talk.defaults = (
        (0x100 + number, 0x900 + number),
        5000 * number,
        {"sport": 49152 + number},
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """500 flows that each lose a packet, and then one that is refused."""
    talk = Dialogue()
    for number in range(500):
        _on_qps(talk, number)
        _lossy(talk)
    _on_qps(talk, 500)
    talk.write(0)
    talk.ack(0, 0x62)
    return saved(tmp_path_factory.mktemp("job"), talk.data())


def test_the_report_is_ranked_and_500_flows_with_one_fault_read_as_one(job):
    done = run("diagnose", job, env=os.environ | {"COLUMNS": "80", "LINES": "24"})
    assert (done.returncode, done.stderr, "\x1b" in done.stdout) == (0, "", False)
    lines = done.stdout.splitlines()
    assert [line.split(":")[0].split() for line in lines if line.startswith(("ERROR", "WARNING"))] == [
        ["ERROR", "nak-remote-access"],
        ["WARNING", "packet-loss"],
    ]
    assert "in 500 flows" in done.stdout
    assert len(lines) <= 24
    assert run("diagnose", job, "--all").stdout.count("WARNING") == 500


def test_json_has_a_finding_for_each_code_and_flow(job):
    report = json.loads(run("diagnose", job, "--json").stdout)
    assert (report["capture"]["packets"], report["capture"]["rdma_packets"], len(report["findings"])) == (
        3502,
        3502,
        501,
    )
    expected = {
        "code": "packet-loss",
        "severity": "warning",
        "flow": 1,
        "count": 1,
        "frames": [3, 4, 5],
        "connection": "192.0.2.1 QP 0x000100 ↔ 192.0.2.2 QP 0x000900",
    }
    assert report["findings"][1].items() >= expected.items()


def test_a_healthy_capture():
    done = run("diagnose", sample("rocev2"), "--fail-on", "note")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "No fault found.")


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--fail-on error", 1),
        ("--fail-on error --ignore nak-remote-access", 0),
        ("--fail-on warning --ignore nak-remote-access", 1),
        ("--fail-on pfc-storm --fail-on packet-loss", 1),
        ("--fail-on pfc-storm,congestion", 0),
        ("--fail-on packet-los", 2),
        ("--link-speed fast", 2),
        ("--log /no/such/log", 2),
    ],
)
def test_exit_status(job, options, status):
    done = run("diagnose", job, *options.split())
    assert (done.returncode, done.stderr.count("\n")) == (status, status // 2)


def test_a_damaged_file_gives_its_findings_and_then_2(job):
    done = run("diagnose", "-", "--json", stdin=job.read_bytes()[:-9])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "capture-damaged" in [each["code"] for each in json.loads(done.stdout)["findings"]]


def test_the_finding_field_cuts_an_extract_that_shows_the_same_fault(job, tmp_path):
    run("read", job, "-Y", 'finding == "packet-loss" and flow == 2', "-w", tmp_path / "extract.pcap")
    extract = ibscope.open(tmp_path / "extract.pcap")
    assert (len(list(extract)), extract.diagnose().findings[0].code) == (3, "packet-loss")
    assert (
        run("read", "-", "-Y", "finding == nak", "-e", "finding", stdin=job.read_bytes()).stdout
        == "nak-remote-access\n" * 2
    )


@pytest.mark.parametrize(
    ("line", "flows"),
    [
        (
            (
                "[n1:77:0:77] ib_mlx5_log.c:143  RC QP 0x107 wqe[0]: SEND s-e [inl len 18] [rqpn 0x907"
                " dgid=::ffff:192.0.2.2]"
            ),
            [8],
        ),
        (
            "n1:9:12 [3] NCCL WARN NET/IB: Got completion with status=12 qpn=264 localGid ::ffff:192.0.2.1",
            [9],
        ),
        (
            "n1:9:12 [3] NCCL WARN NET/IB: Got completion with status=12 qpn=264 localGid ::ffff:192.0.2.77",
            [],
        ),
        (
            (
                "NCCL WARN NET/IB : Got completion from peer 10.1.1.1<55921> with status=12 opcode=1 len=0"
                " vendor err 129 (Send) localGid ::ffff:192.0.2.1 remoteGids::ffff:192.0.2.2"
            ),
            list(range(1, 502)),
        ),
        (
            "NCCL WARN NET/IB : Got completion from peer 192.0.2.2<36315> with error 12, opcode 0, len 0",
            list(range(1, 502)),
        ),
        ("n1:9:12 [3] NCCL INFO NET/IB: Dev 0 Port 1 qpn 264 mtu 5", []),
    ],
    ids=["UCX", "QP and GID", "another host", "NCCL", "peer only", "no error"],
)
def test_the_report_leads_with_the_connections_that_a_log_names(job, tmp_path, line, flows):
    diagnosis = ibscope.open(job).diagnose(
        log=saved(tmp_path, f"\xff noise\n{line}\n".encode("latin-1"), "job.log")
    )
    assert diagnosis.log_flows == flows
    assert diagnosis.findings[0].flow == (flows[0] if len(flows) == 1 else 501)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [
            value for name, value in attributes if name in ("src", "href") or name.startswith("on")
        ]

    def handle_data(self, data):
        self.text += data


def test_the_page_has_its_plots_loads_nothing_and_keeps_text_as_text(job, tmp_path):
    hostile = saved(tmp_path, job.read_bytes(), "<img src=x onerror=alert(1)>.pcap")
    assert run("diagnose", hostile, "--html", tmp_path / "out.html").returncode == 0
    source = (tmp_path / "out.html").read_text()
    page = Page(source)
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert not re.search(r"url\(|@import|https?:", source)
    assert hostile.name in page.text
    assert "[NAK, PSN sequence error]" in page.text
    assert re.findall('aria-label="(\\w+)', source) == ["Throughput", "Ladder", "PSN", "Ladder"]


def test_hostile_text_from_the_wire_stays_text_in_the_ladder(tmp_path):
    talk, name = Dialogue("ib"), "</text><script>alert(1)</script>"
    query = IP(src="10.0.0.1", dst="10.0.0.2") / UDP(dport=53) / DNS(qd=DNSQR(qname=name))
    talk.add(route("ib") / ib.BTH(icrc=1) / ib.DETH() / ib.IPoIB() / query)
    run("diagnose", "-", "--html", tmp_path / "out.html", stdin=talk.data())
    page = Page((tmp_path / "out.html").read_text())
    assert (name in page.text, "script" in page.tags) == (True, False)


def test_the_page_is_the_same_from_a_pipe(job, tmp_path):
    run("diagnose", job, "--html", tmp_path / "file.html")
    run("diagnose", "-", "--html", tmp_path / "pipe.html", stdin=job.read_bytes())
    assert (tmp_path / "pipe.html").read_text().replace("standard input", job.name) == (
        tmp_path / "file.html"
    ).read_text()


@pytest.mark.parametrize(("exact", "tolerance"), [(10**6, 0), (1000, 0.02)])
def test_latency_percentiles_are_exact_until_they_are_many(monkeypatch, exact, tolerance):
    monkeypatch.setattr(limits, "EXACT_LATENCIES", exact)
    values = np.random.default_rng(1).lognormal(10, 2, 9500).astype(np.int64)
    latencies = Latencies()
    for part in np.array_split(values, 7):
        latencies.add(np.arange(len(part)) % 2, part.copy())
    expected = np.percentile(values, (50, 90, 99, 100), method="inverted_cdf")
    assert latencies.percentiles(np.array([4, 4])) == {4: pytest.approx(expected.tolist(), rel=tolerance)}


def test_every_code_has_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [code for code in TITLES if f'"{code}"' not in tests] == []


def test_the_finding_field_holds_more_codes_than_a_word_has_bits(job, monkeypatch):
    for number in range(len(NUMBERS) + 1, 101):
        monkeypatch.setitem(NUMBERS, f"unused-{number}", number)
    monkeypatch.setitem(NUMBERS, "nak-remote-access", 100)
    monkeypatch.setitem(registry.field("finding").enum, 100, "hundredth")
    assert ibscope.open(job).columns("finding")["finding"][-2:].tolist() == ["hundredth"] * 2
