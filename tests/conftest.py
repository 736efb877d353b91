import contextlib
import gc
import time

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
from support.dialogue import Dialogue  # noqa: E402
from support.lab import Lab  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


gc.set_threshold(50_000)  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # or every full collection would look through Scapy, Textual and all the tests


def pytest_addoption(parser):
    parser.addoption("--install", action="store_true", help="also build and install the package")
    parser.addoption(
        "--exhaustive", action="store_true", help="cut captures at every packet, and try many more seeds"
    )
    parser.addoption("--full-size", action="store_true", help="send 100 MB across each lossy path")
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/snapshots")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("install") and not config.getoption("--install"):
            item.add_marker(pytest.mark.skip(reason="needs a package index; run with --install"))
        # Traffic between namespaces runs by the real clock, and a shared host can hold up either end for
        # longer than any timer. The summary names each test that was run again.
        if not {"lab", "pair"}.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.flaky(reruns=2, reruns_delay=3))


@pytest.fixture(params=["ipv4", "ipv6", "rocev1", "ib", "wrap"])
def talk(request):
    """A dialogue on each carrier, and one whose PSNs wrap after the second."""
    return Dialogue("ipv4", 2**24 - 2) if request.param == "wrap" else Dialogue(request.param)


@pytest.fixture(params=["ipv4", "ipv6", "rocev1", "wrap"])
def roce(request):
    return Dialogue("ipv4", 2**24 - 2) if request.param == "wrap" else Dialogue(request.param)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty working folder, and settings, history and temporary files of its own."""
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "TMPDIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("NO_COLOR", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


@pytest.fixture
def lab():
    with contextlib.ExitStack() as cleanup:
        yield Lab(cleanup)


@pytest.fixture
def new_york():
    """A local zone that is not UTC and has summer time, for this process and the programs that it runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()
