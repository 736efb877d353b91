"""`watch` on a pipe, a growing file, a veth pair and sFlow, with its kept files and its metrics."""

import gc
import json
import select
import signal
import struct
import subprocess
import sys
import time
from dataclasses import replace
from ipaddress import ip_address

import pytest

import ibscope
from ibscope import limits
from ibscope.analysis.watching import watcher as watching
from ibscope.capture.reader import Reader
from ibscope.decode.decode_as import PortRules
from support import command, made, run, wait_until
from support.craft import pcap, saved

_SLACK_SECONDS = 30  # An idle machine needs under two.
_FAULTS = ("packet-loss", "stopped-answering", "rnr-stall", "pfc-storm", "nak-remote-access", "tcp-loss")


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def faults(path):
    return [each.code for each in ibscope.open(path).diagnose().findings if each.severity != "note"]


def next_finding(process):
    assert select.select([process.stdout], [], [], _SLACK_SECONDS)[0]
    return json.loads(process.stdout.readline())


def packets_of(path):
    with Reader(path) as reader:
        return [records.packet(row) for records in reader for row in range(len(records))]


def followed(chunks):
    watcher = watching.Watcher("test", PortRules())
    return watcher, [each.code for news in watcher.follow(chunks) for each in news]


@pytest.mark.parametrize("code", _FAULTS)
def test_a_pipe_gives_the_findings_of_diagnose_and_a_kept_file_gives_them_again(code, tmp_path):
    done = run("watch", "-", "--json", "--keep", tmp_path, stdin=made(code).read_bytes())
    whole = json.loads(run("diagnose", made(code), "--json").stdout)["findings"]
    assert (done.returncode, lines(done.stdout)) == (0, [each for each in whole if not each["caused_by"]])
    (kept,) = tmp_path.glob(f"*-{code}-1.pcapng")
    assert code in faults(kept)


@pytest.mark.parametrize("name", ["write", "read", "iwarp", "many-qps", "congestion-control", "nvme"])
def test_healthy_traffic_is_no_incident_wherever_a_look_falls(name, monkeypatch):
    monkeypatch.setattr(watching, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(watching, "_REST_PER_LOOK", 0)
    watcher = watching.Watcher("test", PortRules())
    with Reader(made(name), made(name).stat().st_size // 8) as reader:
        # Each None lets a look confirm what the one before it saw.
        found = [each for news in watcher.follow(x for each in reader for x in (each, None)) for each in news]
    assert [each.code for each in found if each.severity != "note"] == faults(made(name))


def test_a_fault_that_repeats_through_many_surveys_is_one_incident(monkeypatch):
    monkeypatch.setattr(limits, "WATCHED_PACKETS", 50)
    monkeypatch.setattr(watching, "OVERLAP_BYTES", 20_000)
    with Reader(made("random-loss"), 5000) as reader:
        watcher, found = followed(reader)
    assert watcher.packets > 150
    assert watcher.ring.chunks[0].place.first_number > 1
    assert found.count("packet-loss") == 1


def in_chunks_of(size, name):
    with Reader(made(name)) as reader:
        (whole,) = reader
    return [
        replace(whole, table=whole.table[row : row + size], place=replace(whole.place, first_number=row + 1))
        for row in range(0, len(whole), size)
    ]


@pytest.mark.parametrize("size", [2, 4, 7])
def test_reordering_that_trickles_in_is_not_taken_for_skewed_clocks(size, monkeypatch):
    monkeypatch.setattr(watching, "_LOOK_SECONDS", 1e9)
    assert followed(in_chunks_of(size, "reordering"))[1] == ["reordering"]


def cut_at(name, frame, monkeypatch):
    """Return a capture's packets one to a chunk, and have a new survey begin two before this frame."""
    monkeypatch.setattr(watching, "_LOOK_SECONDS", 1e9)
    monkeypatch.setattr(watching.Watcher, "_is_spent", lambda self, *_: self.packets == frame - 1)
    monkeypatch.setattr(watching.Ring, "newest", lambda self, *_: list(self.chunks)[-2:])
    return in_chunks_of(1, name)


@pytest.mark.parametrize("frame", range(10, 17))
def test_a_peer_that_dies_as_a_survey_begins_had_been_answering(frame, monkeypatch):
    assert followed(cut_at("stopped-answering", frame, monkeypatch))[1] == ["stopped-answering"]


def test_no_spent_survey_stays_in_memory(monkeypatch):
    monkeypatch.setattr(limits, "WATCHED_PACKETS", 50)
    monkeypatch.setattr(watching, "OVERLAP_BYTES", 20_000)

    def surveys():
        return sum(type(each) is watching.Survey for each in gc.get_objects())

    gc.collect()
    before = surveys()
    with Reader(made("random-loss"), 5000) as reader:
        watcher, _ = followed(reader)
    assert (watcher.packets > 150, surveys()) == (True, before + 1)


def test_a_fault_that_returns_after_an_hour_is_a_new_incident():
    with Reader(made("packet-loss")) as first, Reader(made("packet-loss")) as second:
        (early,), (late,) = first, second
    late.table[:, watching.record.TIME] += 3600 * 10**9
    assert followed([early, late])[1] == ["packet-loss"] * 2


def test_a_growing_file_is_followed_until_a_signal(tmp_path):
    whole, path = made("packet-loss").read_bytes(), tmp_path / "growing.pcap"
    path.write_bytes(whole[:100])
    with subprocess.Popen(command("watch", path, "--json"), stdout=-1, stderr=-1, text=True) as process:
        try:
            assert "watching" in process.stderr.readline()
            with path.open("ab") as file:
                file.write(whole[100:-10])
            assert next_finding(process)["code"] == "packet-loss"
        finally:
            process.terminate()
        assert process.wait(60) == 0


def test_the_limit_of_disk_is_kept_and_nothing_is_deleted(tmp_path):
    (tmp_path / "earlier.pcapng").write_bytes(bytes(90_000))
    options = "--keep", tmp_path, "--keep-limit", "100kB"
    done = run("watch", "-", *options, stdin=made("packet-loss").read_bytes())
    assert "packet-loss is not saved" in done.stderr
    assert (done.returncode, [each.name for each in tmp_path.iterdir()]) == (0, ["earlier.pcapng"])


def test_a_full_disk_costs_only_the_incident_being_saved(lab, tmp_path):
    loss = packets_of(made("packet-loss"))
    other = [frame.replace(b"\xc0\0\2", b"\xc0\0\3") for frame in packets_of(made("cm-rejected"))]
    # The mount belongs to the namespace of this one process.
    script = 'mount -t tmpfs -o size=64k none "$0" && head -c 64k /dev/zero > "$0/full" && exec "$@"'
    (folder := tmp_path / "kept").mkdir()
    path = saved(tmp_path, pcap(loss))
    process = lab.a.start("sh", "-c", script, folder, *command("watch", path, "--keep", folder))
    if "watching" not in process.stderr.readline():
        pytest.skip("a small file system cannot be mounted here")
    assert "No space left on device" in process.stderr.readline()
    lab.a.run("rm", f"/proc/{process.pid}/root{folder}/full")
    with path.open("ab") as file:
        file.write(pcap([*loss, *other])[path.stat().st_size :])
    assert " is saved in " in process.stderr.readline()


@pytest.mark.parametrize("code", ["packet-loss", "stopped-answering"])
def test_a_fault_on_a_veth_pair_is_reported_while_the_watch_goes_on(lab, tmp_path, code):
    process = lab.b.start(*command("watch", "-i", lab.b.port, "--json", "--keep", tmp_path))
    assert "watching" in process.stderr.readline()
    lab.a.run("tcpreplay", "-i", lab.a.port, made(code))
    sent = time.monotonic()
    while next_finding(process)["code"] != code:
        pass
    print(f"{code} was reported {time.monotonic() - sent:.2f} s after the last packet")
    wait_until(lambda: list(tmp_path.glob(f"*-{code}-*")))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    for kept in tmp_path.iterdir():
        assert kept.name.split("-", 1)[1].rsplit("-", 1)[0] in faults(kept)


def drop_notification(agent, frame):
    header = struct.pack(">6I", 1, 16 + 128, 1, len(frame) + 4, 4, 128) + frame[:128]
    sample = struct.pack(">8I", 1, 0, 7, 0, 7, 9, 259, 1) + header
    return struct.pack(">2I4s6I", 5, 1, ip_address(agent).packed, 0, 1, 1, 1, 5, len(sample)) + sample


def test_each_switch_that_reports_drops_by_sflow_is_one_incident(lab, tmp_path):
    lab.a.run("ip", "link", "set", "lo", "up")
    process = lab.a.start(*command("watch", "--sflow", "127.0.0.1:16343", "--json", "--keep", tmp_path))
    assert "watching" in process.stderr.readline()
    frames, agents = packets_of(made("many-qps")), ["203.0.113.1", "203.0.113.2"]
    send = (
        "import socket, sys\nfor each in sys.argv[1:]:"
        " socket.socket(type=socket.SOCK_DGRAM).sendto(bytes.fromhex(each), ('127.0.0.1', 16343))"
    )
    datagrams = map(drop_notification, agents * 3, [each for each in frames if len(each) >= 128])
    lab.a.run(sys.executable, "-c", send, *(each.hex() for each in datagrams))
    wait_until(lambda: list(tmp_path.iterdir()))
    process.send_signal(signal.SIGINT)
    found = [each for each in lines(process.communicate(timeout=60)[0]) if each["code"] == "switch-drop"]
    assert [each["details"]["agent"] for each in found] == agents
    for agent, kept in zip(agents, sorted(tmp_path.iterdir()), strict=True):
        assert f"{agent} reports by sFlow" in " ".join(run("diagnose", kept).stdout.split())


def test_prometheus_scrapes_the_metrics_and_promtool_accepts_them(lab, tmp_path):
    host = lab.a
    host.run("ip", "link", "set", "lo", "up")
    process = host.start(*command("watch", made("packet-loss"), "--json", "--metrics", "127.0.0.1:9464"))
    next_finding(process)
    assert host.run("ss", "-Hltn").stdout.split()[3::5] == ["127.0.0.1:9464"]
    fetch = "import http.client as h; c = h.HTTPConnection('127.0.0.1:9464'); c.request('GET', '/metrics')"
    page = host.run(sys.executable, "-c", f"{fetch}; print(c.getresponse().read().decode(), end='')").stdout
    assert "ibscope_packets_total 26.0" in page
    subprocess.run(host.inside("promtool", "check", "metrics"), input=page, text=True, check=True)
    job = {
        "job_name": "ibscope",
        "scrape_interval": "1s",
        "static_configs": [{"targets": ["127.0.0.1:9464"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"
    host.start("prometheus", *options, "--web.listen-address=127.0.0.1:9090", "--log.level=error")
    query = "promtool", "query", "instant", "http://127.0.0.1:9090", "ibscope_incidents_total > 0"
    wait_until(lambda: time.sleep(0.5) or 'code="packet-loss"' in host.run(*query, check=False).stdout)


@pytest.mark.parametrize(
    "words",
    [(), ("absent.pcap",), ("-",), ("-", "-i", "lo"), ("-", "--metrics", "9464"), ("-", "--ring", "1GiB")],
)
def test_bad_input_gets_one_line_and_fails(words):
    done = run("watch", *words, stdin=b"\1\2\3" * 99)
    said = [line for line in done.stderr.splitlines() if "Ctrl-C stops" not in line]
    assert (done.returncode, done.stdout, len(said)) == (2, "", 1)
