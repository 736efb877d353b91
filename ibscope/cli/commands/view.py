"""ibscope FILE"""

import gc
import os
import sys

import click

from ibscope.cli import common
from ibscope.errors import IbscopeError

_FIRST_SCREEN_SECONDS = 0.25  # for which the reading rests after its first chunk
_OBJECTS_PER_COLLECTION = 5000


@click.command(epilog=common.FILE_HELP)
@common.files_argument
@common.read_file
@click.option("-i", "--interface", "port", metavar="PORT", help="Capture on a port, such as eth0 or mlx5_0.")
@click.option(
    "-s", "--snaplen", type=click.IntRange(0), default=0, metavar="N", help="With -i: keep N bytes of each."
)
@click.option("--link-speed", metavar="SPEED", help="Such as 100G. It gives pauses their length.")
@common.display_filter
@common.decode_as
def view(
    files: tuple[str, ...],
    read_file: str | None,
    port: str | None,
    snaplen: int,
    link_speed: str | None,
    display_filter: str | None,
    decode_as: tuple[str, ...],
) -> None:
    """Browse, diagnose and generate in the terminal. `ibscope FILE` and `ibscope -i PORT` do the same.

    Several files are joined, and logs are read, as by `ibscope diagnose`.

    Example: ibscope job.pcap -Y 'qp == 0x11'
    """
    from ibscope.analysis.evidence.inputs import Evidence
    from ibscope.analysis.passes import compile_filter
    from ibscope.analysis.session.session import Session
    from ibscope.capture.store import Store
    from ibscope.decode.decode_as import parse_rules
    from ibscope.tui import sources
    from ibscope.tui.settings import Settings
    from ibscope.units import parse_rate

    names_file = bool(files) or read_file is not None
    if port is not None and names_file:
        raise IbscopeError("give either a file or -i PORT")
    if (display_filter or decode_as) and port is None and not names_file:
        raise IbscopeError("name a capture file, or a port with -i")
    if port is None:
        common.refuse_given("without -i", among=["snaplen"])
    speed = None if link_speed is None else parse_rate(link_speed)
    compile_filter(display_filter)
    parse_rules(decode_as)
    settings, store, join, piped = Settings(), None, None, None
    evidence = Evidence()
    if names_file:
        first = common.the_file(files[0] if files else None, read_file)
        files = tuple(each for each in (first, *files[1:]) if not evidence.take(each))
    if files[1:]:
        from ibscope.analysis.joining.join import Join

        join = Join(files, decode_as)
    elif files:
        [location] = files
        # The capture keeps the pipe; the keyboard takes over standard input below.
        piped = os.fdopen(os.dup(0), "rb", buffering=0) if location == "-" and not os.isatty(0) else None
        store = Store(piped or location, name="standard input" * bool(piped))
    if not (sys.stdout.isatty() and sys.stderr.isatty()):  # Textual draws on standard error
        raise IbscopeError("the packet browser needs a terminal; `ibscope read FILE` prints packets instead")
    if not os.isatty(0):
        _read_keys_from_terminal()

    from ibscope.analysis.session.jobs import Job
    from ibscope.tui.app import Shell

    store = store if port is None else sources.port_store(port, settings, snaplen)
    Job.make_way(_FIRST_SCREEN_SECONDS)
    session = Session(store, decode_as, speed) if store else None
    if session and piped:
        session.inputs.append(piped)
    shell = Shell(session, (display_filter or "").strip(), settings, speed)
    shell.join, shell.evidence = join, evidence if evidence.consulted else None
    # A collection stops every thread, so keep each short: pass over the modules, and collect more often.
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        shell.run()
    finally:
        shell.close()
    if shell.session and shell.session.store is store and shell.last_error:
        raise shell.last_error
    sys.exit(shell.return_code)


def _read_keys_from_terminal() -> None:
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        raise IbscopeError("the packet browser has no keyboard to read; use `ibscope read` instead") from None
    os.dup2(terminal, 0)
    os.close(terminal)
