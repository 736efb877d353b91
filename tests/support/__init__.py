"""Where captures are, and how ibscope and its peers are run."""

import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = sorted((ROOT / "tests/samples").glob("*.pcap"))
PUBLIC = Path(os.environ.get("IBSCOPE_PUBLIC_CAPTURES", ROOT.parent / "shared/captures/public"))
_ABSENT = "the public captures are absent; set IBSCOPE_PUBLIC_CAPTURES to their folder"
# Without these tshark takes short SENDs for broken RPC, source port 69 for TFTP and port 5445 for Artemis.
_TSHARK_OPTIONS = "-n --disable-protocol rpcordma -d udp.port==69,infiniband -o tcp.try_heuristic_first:TRUE"


def sample(name):
    return ROOT / "tests/samples" / f"{name}.pcap"


def made(name):
    """A built-in scenario's capture."""
    return ROOT / "pcaps" / f"{name}.pcap"


def public(prefix):
    """The public capture whose name starts so; the shortest, if several do."""
    if not PUBLIC.is_dir():
        pytest.skip(_ABSENT)
    return min(PUBLIC.glob(f"{prefix}*"), key=lambda path: len(path.name))


def every_public(*prefixes):
    """Test parameters: the public captures that ibscope reads."""
    if not PUBLIC.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason=_ABSENT))]
    paths = [path for path in sorted(PUBLIC.iterdir()) if path.suffix in (".pcap", ".pcapng", ".gz", ".erf")]
    return [pytest.param(path, id=path.name) for path in paths if path.name.startswith(prefixes or "")]


def every_capture():
    return [*(pytest.param(path, id=path.name) for path in SAMPLES), *every_public()]


def tool(name, *arguments, **options):
    """Another program's output."""
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    options.setdefault("text", True)
    return subprocess.run([name, *map(str, arguments)], capture_output=True, check=True, **options).stdout


def tshark(path, *arguments):
    return tool("tshark", "-r", path, *_TSHARK_OPTIONS.split(), *arguments)


def tshark_fields(path, names, *arguments):
    """A list of cells for each frame."""
    options = [word for name in names for word in ("-e", name)]
    return [line.split("\t") for line in tshark(path, "-T", "fields", *options, *arguments).splitlines()]


@cache
def tshark_names():
    rows = (line.split("\t") for line in tool("tshark", "-G", "fields").splitlines())
    return {row[2]: "FT_PROTOCOL" if row[0] == "P" else row[3] for row in rows}


def wait_until(condition):
    """The limit is for a hang, and far beyond what a busy machine takes."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def command(*arguments):
    return [sys.executable, "-m", "ibscope", *map(str, arguments)]


def run(*arguments, stdin=b"", **options):
    """The real process, with its output as text."""
    done = subprocess.run(command(*arguments), input=stdin, capture_output=True, timeout=120, **options)
    done.raw, done.stdout, done.stderr = (
        done.stdout,
        done.stdout.decode(errors="replace"),
        done.stderr.decode(),
    )
    return done
