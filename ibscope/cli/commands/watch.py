"""ibscope watch"""

import gc
import ipaddress
import os
import shlex
import signal
import sys
import time
from importlib.util import find_spec
from itertools import takewhile
from typing import TYPE_CHECKING, BinaryIO, cast

import click

from ibscope import units
from ibscope.cli import common, failing
from ibscope.cli.sending import DURATION
from ibscope.errors import CaptureError, IbscopeError, PortError

if TYPE_CHECKING:
    from ibscope.capture.live.stream import Live

_RING, _KEEP_LIMIT, _SMALLEST_RING = "256MiB", "1GiB", 16 << 20


@click.command(epilog="FILE is followed as it grows. With -, it reads standard input to its end.")
@click.argument("file", required=False)
@click.option("-i", "--interface", "port", metavar="PORT", help="`ibscope ports` lists them.")
@click.option("--sflow", metavar="ADDRESS:PORT", help="Receive the switches' sFlow on this address.")
@click.option(
    "-s", "--snaplen", type=click.IntRange(0), metavar="SNAPLEN", help="Read so many bytes of each."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line for each finding.")
@click.option("--keep", metavar="FOLDER", help="Save the packets around each incident there.")
@click.option(
    "--keep-limit", metavar="SIZE", help=f"The most that the folder holds; {_KEEP_LIMIT} unless given."
)
@click.option("--ring", metavar="SIZE", help=f"The recent packets to save from; {_RING} unless given.")
@click.option("--metrics", metavar="ADDRESS:PORT", help="Serve Prometheus metrics on this address only.")
@click.option("--duration", type=DURATION, metavar="S", help="Stop after S seconds, or such as 10min.")
@click.option("--ignore", metavar="CODE", multiple=True, help="Leave out a finding that is expected.")
@click.option("--link-speed", metavar="SPEED", help="Such as 100G. It gives pauses their length.")
@common.decode_as
def watch(
    file: str | None,
    port: str | None,
    sflow: str | None,
    snaplen: int | None,
    as_json: bool,
    keep: str | None,
    keep_limit: str | None,
    ring: str | None,
    metrics: str | None,
    duration: int | None,
    ignore: tuple[str, ...],
    link_speed: str | None,
    decode_as: tuple[str, ...],
) -> None:
    """Follow a port, a pipe or a growing file, and print each finding as it arises.

    Example: ibscope watch -i mlx5_0 -s 192 --keep incidents --metrics 127.0.0.1:9464
    """
    from ibscope.analysis.watching.keeper import Keeper
    from ibscope.analysis.watching.watcher import Watcher, arrivals
    from ibscope.capture.source import display_name
    from ibscope.decode.decode_as import parse_rules
    from ibscope.report import verdict

    if sum(each is not None for each in (file, port, sflow)) != 1:
        raise IbscopeError("give one thing to watch: a FILE, -, -i PORT or --sflow ADDRESS:PORT")
    if port is None:
        common.refuse_given("without -i", among=["snaplen"])
    if keep is None:
        common.refuse_given("without --keep", among=["keep_limit", "ring"])
    ring_bytes, most_bytes = units.parse_size(ring or _RING), units.parse_size(keep_limit or _KEEP_LIMIT)
    if ring_bytes < _SMALLEST_RING:
        raise IbscopeError("--ring must be at least 16MiB")
    served = None if metrics is None else _endpoint(metrics, "--metrics")
    if served and not find_spec("prometheus_client"):
        command = f"{shlex.quote(sys.executable)} -m pip install prometheus-client"
        raise IbscopeError(f"--metrics needs the Prometheus client: run `{command}`")
    speed = None if link_speed is None else units.parse_rate(link_speed)
    rules, ignored = parse_rules(decode_as), failing.words(ignore, "--ignore", ())

    live = _live(file, port, sflow, snaplen)
    source = cast(BinaryIO, live) if live else file or ""
    watcher = Watcher(display_name(source), rules, speed, None if keep is None else ring_bytes, ignored)
    keeper = None if keep is None else Keeper(keep, most_bytes, common.notice, decode_as, speed)
    if served:
        from ibscope.report.metrics import Metrics

        Metrics(watcher, keeper, live).serve(*served)
    gc.freeze()  # so that the frequent collections pass over the imported modules
    ending = _Ending(live, duration)
    common.notice(f"watching {display_name(source)}{f' ({live.description})' if live else ''}; Ctrl-C stops")
    try:
        for news in filter(None, watcher.follow(takewhile(ending.goes_on, arrivals(source)))):
            if not common.emit(
                verdict.as_json_lines(news) if as_json else verdict.as_log(news, common.screen())
            ):
                return
            if keeper:
                keeper.keep(news, watcher.ring.chunks)
    except CaptureError:
        if not (ending.is_asked and watcher.packets):  # A growing file may end inside a packet.
            raise
    finally:
        if keeper:
            keeper.wait()
    totals = [
        units.several(watcher.packets, "packet"),
        units.several(watcher.incidents.begun.total(), "finding"),
    ]
    if live and (missed := live.drops().buffer):
        totals.append(f"{units.several(missed, 'packet')} missed and not judged")
    common.notice(", ".join(totals))
    if live and not ending.is_asked:
        raise PortError(live.failure or f"{live.name}: {'the file was cut' if file else 'the capture ended'}")


def _endpoint(text: str, option: str) -> tuple[str, int]:
    address, _, port = text.rpartition(":")
    try:
        if int(port) in range(1, 1 << 16):
            return str(ipaddress.ip_address(address.strip("[]").replace("localhost", "127.0.0.1"))), int(port)
    except ValueError:
        pass
    raise IbscopeError(f"{option} takes an IP address and a port, such as 127.0.0.1:9464 or [::1]:9464")


def _live(file: str | None, port: str | None, sflow: str | None, snaplen: int | None) -> "Live | None":
    """Open the source, unless it is a pipe."""
    from ibscope.capture.live import stream
    from ibscope.capture.live.growing import GrowingFile
    from ibscope.capture.live.opening import open_live

    if sflow is not None:
        from ibscope.capture.live.collector import SflowCollector

        return SflowCollector(*_endpoint(sflow, "--sflow"), stream.Options())
    if port is not None:
        live = open_live(port, stream.Options(snaplen=min(snaplen or stream.SNAPLEN, stream.SNAPLEN)))
        live.on_notice = common.notice
        return live
    is_pipe = file == "-" or (os.path.exists(file or "") and not os.path.isfile(file or ""))
    return None if is_pipe else GrowingFile(file or "")


class _Ending:
    """Ends the watch at a signal or a deadline. A live source first gives what it has already received."""

    def __init__(self, live: "Live | None", duration_ns: int | None) -> None:
        self.is_asked = False
        self._live = live
        self._deadline_ns = float("inf") if duration_ns is None else time.monotonic_ns() + duration_ns
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        if self.is_asked and time.monotonic_ns() > self._deadline_ns + 3e9:  # The output must be stuck.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.is_asked, self._deadline_ns = True, min(self._deadline_ns, time.monotonic_ns())

    def goes_on(self, _: object) -> bool:
        self.is_asked |= time.monotonic_ns() > self._deadline_ns
        if self.is_asked and self._live:
            self._live.stop()
        return not self.is_asked or self._live is not None
