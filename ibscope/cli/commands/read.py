"""ibscope read"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, BinaryIO, cast

import click

import ibscope
from ibscope.cli import common, tshark
from ibscope.errors import IbscopeError, PortError

if TYPE_CHECKING:
    from ibscope.capture.writer import Writer
    from ibscope.decode.batch import Batch

_FORMATS = ("text", "fields", "csv", "json", "jsonl", "ek", "pdml", "psml")
_TIME_STYLES = ("r", "a", "ad", "adoy", "d", "dd", "e", "u", "ud", "udoy")


def _print_version(context: click.Context, _: object, wanted: bool) -> None:
    if wanted:  # Programs such as pyshark choose their options by the last version in this line.
        print(f"ibscope {ibscope.__version__}, which takes options of TShark 4.0.0")
        context.exit()


def _print_glossary(context: click.Context, _: object, wanted: str | None) -> None:
    if wanted is None:
        return
    if wanted != "fields":
        raise IbscopeError(
            f"-G {wanted}: there is only -G fields; `ibscope fields NAME` lists a field's values"
        )
    from ibscope.report.dissections import glossary

    common.emit(glossary())
    context.exit()


@click.command(cls=tshark.Command, epilog=common.FILE_HELP)
@common.file_argument
@common.read_file
@common.display_filter
@click.option("-c", "--count", type=click.IntRange(1), metavar="N", help="Stop after reading N packets.")
@click.option("-V", "--tree", is_flag=True, help="Print every field of each packet.")
@click.option("-x", "--hex", "dump", is_flag=True, help="Print each packet's bytes.")
@click.option("-w", "--write", metavar="OUT", help="Write the packets to a .pcap or .pcapng file.")
@common.force
@click.option("-T", "--format", type=click.Choice(_FORMATS, case_sensitive=False), help="What to print.")
@click.option("-e", "--field", "fields", metavar="FIELD", multiple=True, help="A field to print; repeat it.")
@click.option(
    "-E", "options", metavar="OPTION", multiple=True, help="As in tshark: header=y, occurrence=f ..."
)
@common.decode_as
@click.option(
    "-t", "time_style", type=click.Choice(_TIME_STYLES), default="r", help="The time column's style."
)
@click.option("-O", "only", metavar="PROTOCOLS", help="As -V, but open only these protocols.")
@click.option("-F", "file_type", type=click.Choice(("pcap", "nsecpcap", "pcapng")), help="What -w writes.")
@click.option("-P", "--print", "also_prints", is_flag=True, help="Print the packets, even with -w.")
@click.option("-q", "quiet", is_flag=True, help="Print no packet list.")
@click.option(
    "-z", "tables", metavar="TABLE", multiple=True, help="io,stat,1 io,phs conv,ip endpoints,ip expert"
)
@click.option("-R", "read_filter", metavar="FILTER", help="Read only these packets, and number them anew.")
@click.option("-o", "preferences", metavar="NAME:VALUE", multiple=True, help="A preference of Wireshark's.")
@click.option("--disable-protocol", "disabled", metavar="NAME", multiple=True, help="Leave it undecoded.")
@click.option("-i", "--interface", "port", metavar="PORT", help="Read a port's packets as they come.")
@common.capture_filter
@click.option("-s", "snaplen", type=click.IntRange(0), default=0, metavar="N", help="Keep N bytes of each.")
@click.option("-p", "no_promiscuous", is_flag=True, help="Leave out frames for other hosts.")
@click.option(
    "-a",
    "autostop",
    metavar="WHEN",
    multiple=True,
    help="Stop at duration:S, packets:N, filesize:KB or files:N.",
)
@click.option(
    "-b", "ring", metavar="LIMIT", multiple=True, help="Write a ring: filesize:KB, duration:S, files:N."
)
@click.option("-G", metavar="fields", callback=_print_glossary, expose_value=False, help="List the fields.")
@click.option("-v", is_flag=True, callback=_print_version, expose_value=False, help="Print the version.")
# These tshark flags are accepted and ignored, because names are never resolved, output is never held back,
# and a second pass is made whenever a field needs one.
@click.option("-n", "-l", "-2", is_flag=True, hidden=True, expose_value=False)
def read(
    file: str | None,
    read_file: str | None,
    display_filter: str | None,
    count: int | None,
    tree: bool,
    dump: bool,
    write: str | None,
    force: bool,
    format: str | None,
    fields: tuple[str, ...],
    options: tuple[str, ...],
    decode_as: tuple[str, ...],
    time_style: str,
    only: str | None,
    file_type: str | None,
    also_prints: bool,
    quiet: bool,
    tables: tuple[str, ...],
    read_filter: str | None,
    preferences: tuple[str, ...],
    disabled: tuple[str, ...],
    port: str | None,
    capture_filter: str | None,
    snaplen: int,
    no_promiscuous: bool,
    autostop: tuple[str, ...],
    ring: tuple[str, ...],
) -> None:
    """Print, filter or convert the packets of a capture.

    Example: ibscope read job.pcap -Y 'aeth.kind == nak' -T fields -e frame.number -e bth.psn
    """
    from ibscope.analysis.passes import Passes, compile_filter
    from ibscope.capture.kinds import CAPTURE
    from ibscope.report import statistics
    from ibscope.report.listing import Listing

    tree = tree or only is not None
    decode_as = (*tshark.decode_rules(disabled, preferences), *decode_as)
    stop = tshark.conditions("-a", autostop, "duration", "packets", "filesize", "files")
    count = min(filter(None, (count, int(stop.get("packets", 0)))), default=None)
    duration = int(stop.get("duration", 0) * 1e9) or None
    prints = bool(also_prints or tree or dump or format or fields or (write is None and not quiet))
    if write is None:
        common.refuse_given("without -w", among=["force", "file_type", "ring"])
    if port is None:
        common.refuse_given("without -i", among=["capture_filter", "snaplen", "no_promiscuous", "ring"])
        if stop.keys() - {"packets"}:
            raise IbscopeError(
                "without -i, -a takes only packets:N; use -Y, as in -Y 'frame.time_relative < 5'"
            )
    elif port == "-" or (os.sep in port and os.path.exists(port)):
        raise IbscopeError(f"-i takes a port; read a pipe or a file with -r {port}")
    else:
        common.refuse_given("with -i", among=["file", "read_file"])
    if (format or ("fields" if fields else "text")) not in ("fields", "csv"):
        common.refuse_given("without -T fields or -T csv", among=["options"])
    if port and write and not (prints or tables or file_type or read_filter):
        from ibscope.cli.commands.capture import capture

        click.get_current_context().invoke(
            capture,
            port=port,
            write=write,
            force=force,
            count=count,
            duration=duration,
            snaplen=snaplen,
            capture_filter=capture_filter,
            display_filter=display_filter,
            decode_as=decode_as,
            no_promiscuous=no_promiscuous,
            **tshark.file_limits(stop, ring),
        )
        return
    common.refuse_given("with printing, -z, -R or -F; write the ring with -w alone", among=["ring"])
    if stop.keys() & {"filesize", "files"}:
        raise IbscopeError("-a filesize and -a files need -w, without printing, -z, -R or -F")
    taps = {
        each: statistics.statistic(each, time_style)
        for each in tables
        if each not in statistics.EXPERT_LEVELS
    }
    location = None if port else common.the_file(file, read_file)
    wanted = (
        None if write is None else common.output(write, CAPTURE, [location], force, prints or bool(tables))
    )
    listing = Listing(
        format or ("fields" if fields else "text"),
        fields,
        options,
        tree,
        dump,
        time_style,
        only.split(",") if only else (),
    )
    if set(tables) - set(taps) and (count or read_filter or not os.path.isfile(location or "")):
        raise IbscopeError(
            "-z expert judges a whole file; save the packets with -w, or use `ibscope diagnose`"
        )
    shown, kept = compile_filter(display_filter), compile_filter(read_filter)
    live = None
    with ExitStack() as stack:
        if port:
            from ibscope.capture.live import opening, stream
            from ibscope.cli.commands.capture import stop_on_signals

            size = min(snaplen, stream.SNAPLEN) or stream.SNAPLEN
            settings = stream.Options(size, duration, not no_promiscuous, capture_filter=capture_filter)
            live = stack.enter_context(opening.open_live(port, settings))
            stop_on_signals(live)
            live.on_notice = common.notice
            common.notice(f"listening on {live.name} ({live.description}); Ctrl-C stops")
        source = cast(BinaryIO, live) if location is None else location
        passes = statistics.TappedPasses(source, decode_as, kept, list(taps.values()))
        batches: Iterable[Batch] = passes.batches(shown, listing.needs, count)
        stack.enter_context(common.showing_progress(passes, not prints and not live))
        if wanted:
            from ibscope.capture.writer import open_writer

            classic = None if file_type is None else file_type != "pcapng"
            writer = open_writer(
                wanted, microseconds=file_type == "pcap", keep_partial=bool(live), classic=classic
            )
            batches = _written(batches, stack.enter_context(writer))
        if prints and not all(map(common.emit, listing.render(batches))) and write is None:
            return
        for _ in batches:  # the file is finished even if nobody reads the listing to its end
            sys.stdout.flush()
    for each in reversed(tables):  # tshark prints the last one first.
        if each in taps:
            lines = taps[each].lines()
        else:
            findings = Passes(source, decode_as).diagnose().findings
            lines = statistics.expert_lines(findings, statistics.EXPERT_LEVELS[each])
        common.emit(line + "\n" for line in lines)
    if live and (dropped := sum(filter(None, live.drops()))):
        common.notice(f"{dropped:,} packets were dropped; narrow the capture with -f or -s")
    if live and live.failure:
        raise PortError(live.failure)
    if passes.damage:
        raise passes.damage


def _written(batches: Iterable["Batch"], writer: "Writer") -> Iterator["Batch"]:
    for batch in batches:
        writer.add_records(batch.records)
        yield batch
