"""What the commands share: options, output and notices."""

import codecs
import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, BinaryIO, TextIO, TypeVar

import click
from click.core import ParameterSource

from ibscope import engine
from ibscope.errors import IbscopeError
from ibscope.terminal import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from ibscope.analysis.passes import Passes
    from ibscope.capture.destination import Destination
    from ibscope.capture.kinds import Kind
    from ibscope.report.verdict import Screen

file_argument = click.argument("file", required=False, type=click.Path(allow_dash=True, readable=False))
files_argument = click.argument(
    "files", nargs=-1, metavar="[FILE]...", type=click.Path(allow_dash=True, readable=False)
)
read_file = click.option("-r", "--read-file", metavar="FILE", help="The same as FILE, as tshark takes it.")
display_filter = click.option(
    "-Y", "--display-filter", metavar="FILTER", help="Only packets that match this filter."
)
decode_as = click.option(
    "-d",
    "--decode-as",
    metavar="RULE",
    multiple=True,
    help="Such as udp.port==4792,roce or tcp.port==4420,iwarp.",
)
capture_filter = click.option(
    "-f", "--capture-filter", metavar="FILTER", help="A filter in tcpdump's syntax, which the kernel runs."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force = click.option("--force", is_flag=True, help="Replace an output that is protected or of another kind.")
BAD_INPUT = 2  # the exit status
FILE_HELP = "FILE is pcap, pcapng, ERF or a hex dump, compressed or not; - is standard input."

_QUIET_SECONDS = 0.5
_T = TypeVar("_T")


def the_file(argument: str | None, option: str | None) -> str:
    """Return the capture that was named as FILE or with -r, and warn if the engine is the slow one."""
    if argument is not None and option is not None:
        raise IbscopeError("name the capture once, either as FILE or with -r")
    if argument is None and option is None:
        raise IbscopeError("name a capture file, or - for standard input")
    if engine.name() == "python" and not engine.interpreted_on_request():
        notice(
            "running interpreted, many times slower; install a C compiler and reinstall ibscope to compile it"
        )
    return argument if argument is not None else str(option)


def output(
    name: str, kind: "Kind", inputs: Iterable[str | None], force: bool, prints: bool = False
) -> "Destination":
    """Check an output file before the work begins. `prints` says that standard output is already in use."""
    from ibscope.capture.destination import check_folder, destination

    if name == "-" and prints:
        raise IbscopeError("a file cannot go to standard output while other things are printed there")
    check_folder(wanted := destination(name, kind, inputs, force))
    return wanted


def refuse_given(when: str, *, among: Iterable[str] | None = None, other_than: Iterable[str] = ()) -> None:
    """Raise if the user gave a parameter that has no effect. Names are those of the command's function."""
    context = click.get_current_context()
    idle = set(context.params if among is None else among) - set(other_than)
    for each in context.command.params:
        if each.name in idle and context.get_parameter_source(each.name) is ParameterSource.COMMANDLINE:
            name = each.opts[-1] if isinstance(each, click.Option) else each.human_readable_name.strip("[]")
            raise IbscopeError(f"{name} has no effect {when}")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def screen() -> "Screen":
    """Return the size and colouring that a report for the terminal should have."""
    from ibscope.report.verdict import Screen

    columns, lines = shutil.get_terminal_size((120, 40))
    return Screen(min(columns, 140), lines, wants_colour())


def notice(message: str) -> None:
    try:
        print(f"ibscope: {printable(message)}", file=sys.stderr)
    except OSError:  # The work goes on even if standard error is closed.
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Point a broken stream at the null device, or Python would fail to flush it on exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def output_failure(error: OSError) -> IbscopeError:
    discard(sys.stdout)
    return IbscopeError(f"cannot write the output: {error.strerror}")


def emit(pieces: Iterable[str | bytes | bytearray]) -> bool:
    """Print the pieces, whose bytes are UTF-8. Return False if the reader has closed the pipe."""
    try:
        _write(pieces)
    except BrokenPipeError:
        discard(sys.stdout)
        return False
    except OSError as error:
        raise output_failure(error) from None
    return True


def _write(pieces: Iterable[str | bytes | bytearray]) -> None:
    encoding = codecs.lookup(sys.stdout.encoding).name
    for piece in pieces:
        if isinstance(piece, str):
            piece = piece.encode(encoding, "replace")
        elif encoding != "utf-8":
            piece = piece.decode(errors="replace").encode(encoding, "replace")
        _output().write(piece)
    _output().flush()


@cache
def _output() -> BinaryIO:
    """Return standard output with a buffer, since an unbuffered stream may write only part of its data."""
    return open(sys.stdout.fileno(), "wb", closefd=False)


@contextlib.contextmanager
def showing_progress(passes: "Passes", wanted: bool = True) -> Iterator[None]:
    """Show a progress bar on a terminal, once a pass has proved slow."""
    with contextlib.ExitStack() as cleanup:
        if wanted and sys.stderr.isatty():
            passes.on_progress = _ProgressBar(passes, cleanup).update
        yield


@contextlib.contextmanager
def running_total(words: Callable[[_T], str]) -> Iterator[Callable[[_T], None]]:
    """Yield a function that shows a total on a terminal, once the work has proved slow."""
    due = time.monotonic() + _QUIET_SECONDS

    def show(total: _T) -> None:
        nonlocal due
        if time.monotonic() > due and sys.stderr.isatty():
            due = time.monotonic() + 0.1
            print(f"\r{words(total)}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


class _ProgressBar:
    def __init__(self, passes: "Passes", cleanup: contextlib.ExitStack) -> None:
        self._passes = passes
        self._cleanup = cleanup
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Progress | None = None

    def update(self, share: float | None) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._cleanup.enter_context(self._bar).add_task("", total=share and 1)
        [task] = self._bar.task_ids
        self._bar.update(task, completed=share or 0, description=f"{self._passes.frames_read:,} packets")
