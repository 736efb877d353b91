"""Finds the command, runs it, and turns every expected failure into one line and an exit status."""

import difflib
import gc
import os
import re
import signal
import sys
from collections import Counter
from importlib import import_module
from typing import NoReturn

import click

import ibscope
from ibscope import engine, plugins
from ibscope.cli import common
from ibscope.errors import IbscopeError

_OWN_OPTIONS = ("-h", "--help", "--version")


def _print_version(context: click.Context, _: object, wanted: bool) -> None:
    if wanted:
        print(f"ibscope {ibscope.__version__} ({engine.name()} engine)")
        context.exit()


class _Commands(click.Group):
    """Each file of cli/commands/ holds the command of its name, and is imported only to run it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _names():
            return None
        command: click.Command = getattr(import_module(f"ibscope.cli.commands.{cmd_name}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _refuse_repeats(click.Context(command, ctx, name), rest)
        return name, command, rest


def _refuse_repeats(context: click.Context, arguments: list[str]) -> None:
    """Refuse an option that is given twice, since Click would silently keep only its last value."""
    _, _, given = context.command.make_parser(context).parse_args(list(arguments))
    for each, times in Counter(given).items():
        if times > 1 and isinstance(each, click.Option) and not (each.multiple or each.is_flag):
            raise IbscopeError(f"{'/'.join(each.opts)} is given {times} times; {context.info_name} takes one")


def _names() -> list[str]:
    files = os.listdir(os.path.join(os.path.dirname(__file__), "commands"))
    return sorted(name[:-3] for name in files if name.endswith(".py") and not name.startswith("_"))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    callback=_print_version,
    expose_value=False,
    help="Print the version and engine.",
)
def commands() -> None:
    """Read, diagnose and generate InfiniBand, IPoIB, RoCE and iWARP traffic.

    `ibscope FILE` opens a capture in the terminal, `ibscope -i PORT` a live one, and `ibscope` alone the
    start screen.
    """


def with_command(arguments: list[str]) -> list[str]:
    """Add the implied command: `view` for `ibscope FILE`, and `read` for `ibscope -r FILE`."""
    first = arguments[0] if arguments else "view" if sys.stdout.isatty() else "--help"
    if first in _names() or first in _OWN_OPTIONS:
        return arguments or [first]
    if first.startswith("-") and first != "-":
        is_tshark = any(re.match("-[nlq2]*[rwTzGvfabVceqxtoOERFPDLB]|-n?l$", word) for word in arguments)
        return ["read" if is_tshark else "view", *arguments]
    if not os.path.exists(first) and (close := difflib.get_close_matches(first, _names(), 1, 0.7)):
        raise IbscopeError(f"{first} is neither a file nor a command; did you mean {close[0]}?")
    return ["view", *arguments]


def _fail(message: str) -> NoReturn:
    common.notice(message)
    sys.exit(common.BAD_INPUT)


def _unwind_on_signals() -> None:
    """Make SIGTERM and SIGHUP raise, so that unfinished files are removed and child processes end."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread per core for nothing
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    _unwind_on_signals()
    try:
        if sys.stdout is None:
            raise IbscopeError("standard output is closed")
        plugins.load()
        if request := os.environ.get("_IBSCOPE_COMPLETE"):
            sys.exit(import_module("ibscope.cli.completion").answer(commands, request))
        with commands.make_context("ibscope", with_command(sys.argv[1:])) as context:
            commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except IbscopeError as error:
        _fail(str(error))
    except BrokenPipeError:
        common.discard(sys.stdout)
    except OSError as error:
        _fail(str(common.output_failure(error)))
    except MemoryError:
        _fail("there is not enough memory; cut the capture down with `ibscope read -c N -w OUT` or -Y")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except click.ClickException as error:
        _fail(f"{error.format_message().rstrip('.')}; see --help")
    finally:
        gc.freeze()  # or Python would look through everything once more on its way out
