"""ibscope read"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from ibscope.cli import common

if TYPE_CHECKING:
    from ibscope.capture.writer import Writer
    from ibscope.decode.batch import Batch

_FORMATS = ("text", "fields", "csv", "json", "jsonl")


@click.command(epilog=common.FILE_HELP)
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
# These tshark flags are accepted and ignored, because names are never resolved and output is never held back.
@click.option("-n", "-l", is_flag=True, hidden=True, expose_value=False)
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
) -> None:
    """Print, filter or convert the packets of a capture.

    Example: ibscope read job.pcap -Y 'aeth.kind == nak' -T fields -e frame.number -e bth.psn
    """
    from ibscope.analysis.passes import Passes, compile_filter
    from ibscope.capture.kinds import CAPTURE
    from ibscope.report.listing import Listing

    location = common.the_file(file, read_file)
    prints = write is None or tree or dump or format is not None or bool(fields)
    wanted = None if write is None else common.output(write, CAPTURE, [location], force, prints)
    if write is None:
        common.refuse_given("without -w", among=["force"])
    if (format or ("fields" if fields else "text")) not in ("fields", "csv"):
        common.refuse_given("without -T fields or -T csv", among=["options"])
    listing = Listing(format or ("fields" if fields else "text"), fields, options, tree, dump)
    passes = Passes(location, decode_as)
    batches: Iterable[Batch] = passes.batches(compile_filter(display_filter), listing.fields, count)
    with ExitStack() as stack:
        stack.enter_context(common.showing_progress(passes, not prints))
        if wanted:
            from ibscope.capture.writer import open_writer

            batches = _written(batches, stack.enter_context(open_writer(wanted)))
        if prints and not all(map(common.emit, listing.render(batches))) and write is None:
            return
        for _ in batches:  # the file is finished even if nobody reads the listing to its end
            sys.stdout.flush()
    if passes.damage:
        raise passes.damage


def _written(batches: Iterable["Batch"], writer: "Writer") -> Iterator["Batch"]:
    for batch in batches:
        writer.add_records(batch.records)
        yield batch
