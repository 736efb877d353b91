"""Where `fleet` finds captures and who reads them. Every server here is the test's own, on loopback."""

import contextlib
import dataclasses
import functools
import gzip
import http.server
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

import ibscope
from ibscope.analysis.fleet import cluster, gathering, summary
from support import ROOT
from support.fleets import address, mesh

_NODE = """
import asyncio, sys
from distributed import Scheduler, Worker, worker
worker.get_ip = lambda *_: sys.argv[1]  # it would ask the routing table
async def serve(host, scheduler=None):
    options = {"host": host, "port": 0, "dashboard": False, "dashboard_address": f"{host}:0"}
    node = Worker(scheduler, nthreads=1, **options) if scheduler else Scheduler(**options)
    async with node:
        print(node.address, flush=True)
        await node.finished()
asyncio.run(serve(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return mesh(24, bad=5).write(tmp_path_factory.mktemp("fleet"))


@pytest.fixture(scope="module")
def expected(folder):
    fleet = ibscope.fleet(folder, workers=1)
    assert (fleet.captures, fleet.hosts[0].address, fleet.hosts[0].accused) == (24, address(5), True)
    return fleet


def conclusions(fleet):
    return fleet.captures, fleet.hosts, fleet.pairs, fleet.patterns, fleet.problems


def test_a_glob_a_url_and_names_that_overlap_give_the_same(folder, expected):
    pytest.importorskip("fsspec")
    for paths in ([f"{folder}/host*.pcap", folder / "host0001.pcap"], [f"file://{folder}"]):
        assert conclusions(ibscope.fleet(*paths, workers=2)) == conclusions(expected)


def test_compressed_captures_in_another_file_system(folder, expected):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    for path in folder.iterdir():
        memory.pipe(f"/job/{path.name}.gz", gzip.compress(path.read_bytes()))
    try:
        assert conclusions(ibscope.fleet("memory://job/*.gz")) == conclusions(expected)
    finally:
        memory.rm("/job", recursive=True)


def test_captures_on_a_web_server(folder, expected):
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            fleet = ibscope.fleet(f"http://127.0.0.1:{server.server_port}/*.pcap")
            some = ibscope.fleet(
                *(
                    f"http://me:secret@127.0.0.1:{server.server_port}/{name}.pcap"
                    for name in ("host0005", "gone")
                )
            )
        finally:
            server.shutdown()
    assert conclusions(fleet) == conclusions(expected)
    assert (some.captures, len(some.problems), "secret" in repr(some)) == (1, 1, False)


def test_a_rerun_reads_only_what_is_unfinished_or_changed(folder, expected, tmp_path, monkeypatch):
    copy, cache = shutil.copytree(folder, tmp_path / "fleet"), tmp_path / "cache"

    def interrupt(progress):
        if progress[0] == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gathering.survey_fleet([str(copy)], cache=cache, on_progress=interrupt)
    assert not multiprocessing.active_children()
    resumed = ibscope.fleet(copy, cache=cache)
    assert (resumed.cached, conclusions(resumed)) == (20, conclusions(expected))

    next(cache.iterdir()).write_text("damaged\n[")
    assert ibscope.fleet(copy, cache=cache).cached == 23
    shutil.copy(copy / "host0001.pcap", copy / "host0005.pcap")
    assert ibscope.fleet(copy, cache=cache).cached == 23
    assert ibscope.fleet(copy / "host0001.pcap", cache=cache, decode_as="udp.port==4792,roce").cached == 0
    monkeypatch.setattr(summary, "VERSION", summary.VERSION + 1)
    assert ibscope.fleet(copy / "host0002.pcap", cache=cache).cached == 0


def test_a_killed_process_costs_nothing(folder, expected):
    def kill(progress):
        if progress[0] == 3:
            multiprocessing.active_children()[0].kill()

    fleet = gathering.survey_fleet([str(folder)], workers=2, on_progress=kill)
    assert len(fleet.lost_workers) == 1
    assert dataclasses.replace(fleet, lost_workers=[]) == expected


def test_a_file_that_kills_every_process_costs_only_itself(folder, monkeypatch):
    def crash(capture, reduce=gathering.reduce, **options):
        if capture.name.endswith("0004.pcap"):
            os.kill(os.getpid(), signal.SIGKILL)
        return reduce(capture, **options)

    monkeypatch.setattr(gathering, "reduce", crash)
    fleet = ibscope.fleet(folder, workers=2)
    assert (fleet.captures, len(fleet.lost_workers)) == (23, 2)
    assert [(each.capture[-9:], each.reason) for each in fleet.problems] == [
        ("0004.pcap", "two workers ended while reading it (Killed)")
    ]


@pytest.fixture
def start(tmp_path):
    """Starts a Dask scheduler, or with its address a worker, in a folder of its own."""
    pytest.importorskip("distributed")
    settings = {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    with contextlib.ExitStack() as cleanup:

        def node(host, *scheduler):
            (tmp_path / host).mkdir(exist_ok=True)
            process = subprocess.Popen(
                [sys.executable, "-c", _NODE, host, *scheduler],
                stdout=subprocess.PIPE,
                text=True,
                cwd=tmp_path / host,
                env=os.environ | settings,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            process.address = process.stdout.readline().strip()
            assert process.address.startswith(f"tcp://{host}:")
            return process

        yield node


def test_dask_gives_what_the_pool_gives_even_as_workers_die(folder, expected, start, tmp_path, monkeypatch):
    scheduler = start("127.0.0.1").address
    workers = [start(host, scheduler) for host in ("127.0.0.2", "127.0.0.3")]
    assert ibscope.fleet(folder, scheduler=scheduler) == expected

    # Each machine has half of the captures, under a name that means nothing here.
    for number, path in enumerate(sorted(folder.iterdir())):
        shutil.copy(path, tmp_path / f"127.0.0.{2 + number % 2}")
    assert conclusions(ibscope.fleet("host*.pcap", scheduler=scheduler, on_workers=True)) == conclusions(
        expected
    )

    def kill_the_first(progress):
        if progress[0] == 3:
            workers[0].kill()
            workers[0].wait()  # only then does the scheduler see its connection close

    fleet = gathering.survey_fleet([str(folder)], scheduler=scheduler, on_progress=kill_the_first)
    assert fleet.lost_workers == [f"the worker {workers[0].address} was lost"]
    assert dataclasses.replace(fleet, lost_workers=[]) == expected

    def kill_the_last(progress):
        if progress[0] == 3:
            workers[1].kill()
            monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 1.0)

    fleet = gathering.survey_fleet([str(folder)], scheduler=scheduler, on_progress=kill_the_last)
    assert {each.reason for each in fleet.problems} == {"no worker was there to read it"}
    assert fleet.captures + len(fleet.problems) == 24


def test_the_client_waits_for_dask_and_outlives_its_scheduler(folder, start, monkeypatch):
    import distributed

    scheduler = start("127.0.0.1")
    start("127.0.0.2", scheduler.address)
    real, returned = distributed.wait, []
    monkeypatch.setattr(distributed, "wait", lambda *arguments: returned.append(real(*arguments)))

    def kill(progress):
        if progress[0] == 1:
            scheduler.kill()
            scheduler.wait()
            monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 1.0)

    fleet = gathering.survey_fleet([str(folder)], scheduler=scheduler.address, on_progress=kill)
    assert returned
    assert fleet.captures + len(fleet.problems) == 24


@pytest.mark.parametrize(
    ("path", "options", "words"),
    [
        ("gone", {}, "gone: No such file"),
        ("*.pcap", {}, "no capture file is there"),
        (".", {"workers": 0}, "--workers takes"),
        (".", {"on_workers": True}, "needs --scheduler"),
        (".", {"rail_prefix": 200}, "--rail-prefix takes"),
        (".", {"decode_as": "nonsense"}, "nonsense"),
        (".", {"cache": os.devnull}, "cannot keep summaries there"),
        (".", {"scheduler": "unused"}, r"^--scheduler needs distributed: pip install distributed$"),
        ("memory://job", {}, r"^a URL needs fsspec: pip install 'fsspec\[http\]'$"),
    ],
)
def test_bad_usage_and_missing_extras_get_one_line(home, monkeypatch, path, options, words):
    for module in ("distributed", "fsspec"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ibscope.IbscopeError, match=words):
        ibscope.fleet(path, **options)
