"""ibscope capture"""

import signal
import sys
import time
from typing import TYPE_CHECKING

import click

from ibscope import units
from ibscope.cli import common
from ibscope.cli.sending import DURATION
from ibscope.errors import IbscopeError, PortError

if TYPE_CHECKING:
    from ibscope.capture.live.stream import Live

_SMALLEST_FILE = 1 << 10
_SHORTEST_FILE_NS = 100_000_000
_BUFFERS = range(1 << 20, (2 << 30) + 1)
_IMPATIENCE_SECONDS = 3


@click.command(
    epilog="PORT is an interface such as eth0 or ib0, or an RDMA device such as mlx5_0 or mlx4_0:2."
)
@click.option("-i", "--interface", "port", metavar="PORT", required=True, help="`ibscope ports` lists them.")
@click.option("-w", "--write", metavar="OUT", required=True, help="A .pcap or .pcapng file, or -.")
@common.force
@click.option("-c", "--count", type=click.IntRange(1), metavar="N", help="Stop after writing N packets.")
@click.option(
    "--duration", type=DURATION, metavar="S", help="Stop after S seconds, or such as 500ms or 2min."
)
@click.option(
    "-s",
    "--snaplen",
    type=click.IntRange(0),
    default=0,
    metavar="SNAPLEN",
    help="Keep so many bytes of a packet.",
)
@common.capture_filter
@common.display_filter
@common.decode_as
@click.option(
    "-Q",
    "--direction",
    type=click.Choice(("in", "out", "inout")),
    default="inout",
    help="Only what the port receives, or sends.",
)
@click.option("-p", "--no-promiscuous", is_flag=True, help="Leave out frames for other hosts.")
@click.option("--buffer", metavar="SIZE", help="The kernel's buffer, 128MiB unless given, or ibdump's ring.")
@click.option("--file-size", metavar="SIZE", help="Begin a new numbered file at this size, such as 100MiB.")
@click.option("--file-duration", type=DURATION, metavar="S", help="Begin a new numbered file after so long.")
@click.option("--files", type=click.IntRange(1), metavar="N", help="Keep only the newest N of those files.")
@click.option("--max-files", type=click.IntRange(1), metavar="N", help="Stop when N such files are done.")
@click.option("--max-size", metavar="SIZE", help="Stop when the one file has this size.")
@common.as_json
def capture(
    port: str,
    write: str,
    force: bool,
    count: int | None,
    duration: int | None,
    snaplen: int,
    capture_filter: str | None,
    display_filter: str | None,
    decode_as: tuple[str, ...],
    direction: str,
    no_promiscuous: bool,
    buffer: str | None,
    file_size: str | None,
    file_duration: int | None,
    files: int | None,
    max_files: int | None,
    max_size: str | None,
    as_json: bool,
) -> None:
    """Record a port's packets until Ctrl-C, a count or a duration.

    Example: ibscope capture -i mlx5_0 -s 192 --duration 10 -w job.pcap
    """
    from ibscope.analysis.session.live_filter import live_filter
    from ibscope.capture.destination import Destination
    from ibscope.capture.kinds import CAPTURE
    from ibscope.capture.live import stream
    from ibscope.capture.live.opening import open_live
    from ibscope.capture.live.recording import record
    from ibscope.capture.output import NothingRecorded, unfinished_files
    from ibscope.capture.series import Limits, Series, earlier_run
    from ibscope.report import recording as report

    options = stream.Options(
        snaplen=min(snaplen, stream.SNAPLEN) or stream.SNAPLEN,
        duration_ns=duration,
        promiscuous=not no_promiscuous,
        direction=direction,
        buffer_bytes=None if buffer is None else units.parse_size(buffer),
        capture_filter=capture_filter,
    )
    file_bytes, most_bytes = (
        None if each is None else units.parse_size(each) for each in (file_size, max_size)
    )
    limits = Limits(file_bytes, file_duration, files, max_files, most_bytes)
    if options.buffer_bytes is not None and options.buffer_bytes not in _BUFFERS:
        raise IbscopeError("--buffer must be from 1MiB to 2GiB")
    for option, size in (("--file-size", file_bytes), ("--max-size", most_bytes)):
        if size is not None and size < _SMALLEST_FILE:
            raise IbscopeError(f"{option} must be at least 1KiB; write it with its unit, like 100MiB")
    if file_duration is not None and file_duration < _SHORTEST_FILE_NS:
        raise IbscopeError("a file must last at least 0.1 seconds")
    if (files or max_files) and not limits.is_numbered:
        option = "--files" if files else "--max-files"
        raise IbscopeError(
            f"{option} needs --file-size or --file-duration, to know when to begin the next file"
        )
    if most_bytes and limits.is_numbered:
        raise IbscopeError("--max-size is for one file; end a series with --max-files")
    if as_json and write == "-":
        raise IbscopeError("the capture and --json cannot both go to standard output")
    if display_filter is None:
        common.refuse_given("without -Y, since packets are written as they came", among=["decode_as"])
    select = live_filter(display_filter, decode_as)
    earlier = earlier_run(write, force) if limits.is_numbered else []
    wanted = Destination(write) if limits.is_numbered else common.output(write, CAPTURE, (), force)
    unfinished = [] if limits.is_numbered or write == "-" else unfinished_files(write)

    with open_live(port, options) as live:
        for file in earlier:
            file.remove()
        with Series(wanted, limits) as output:
            stop_on_signals(live)
            live.on_notice = common.notice
            common.notice(f"listening on {live.name} ({live.description}); Ctrl-C stops")
            for path in unfinished:
                common.notice(f"{path} is from an interrupted run, and stays as it is")
            recorded = record(live, output, count, select)
            if live.failure and not recorded.packets:
                raise NothingRecorded(live.failure)  # an earlier capture of that name is worth more
    totals = (report.as_json if as_json else report.as_text)(recorded)
    if write == "-":
        common.notice(totals)
    else:
        common.emit([totals, "\n"])
    if live.failure:
        raise PortError(live.failure)


def stop_on_signals(live: "Live") -> None:
    asked: list[float] = []

    def stop(number: int, _: object) -> None:
        live.stop()
        asked.append(time.monotonic())
        # `timeout` signals twice at once. A later one means that the output is stuck, as a full pipe is.
        if asked[-1] - asked[0] > _IMPATIENCE_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            sys.exit(128 + number)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, stop)
