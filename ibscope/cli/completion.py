"""Answers a shell's request for completions. What a value can be follows from its name in the help."""

import socket
from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem, shell_complete

VARIABLE = "_IBSCOPE_COMPLETE"


def _fields() -> Iterable[str]:
    from ibscope.decode import registry

    return registry.names()


def _scenarios() -> Iterable[str]:
    from ibscope.traffic.scenario import library

    return library.names()


def _codes() -> Iterable[str]:
    from ibscope.codes import TITLES

    return TITLES


_WORDS: dict[str, Callable[[], Iterable[str]]] = {
    "PORT": lambda: (name for _, name in socket.if_nameindex()),
    "FIELD": _fields,
    "FILTER": _fields,
    "PATTERN": _fields,
    "SCENARIO": _scenarios,
    "CODE": _codes,
    "WHAT": lambda: ("error", "warning", *_codes()),
}


def _offers(words: Iterable[str], incomplete: str) -> list[CompletionItem]:
    """Return the words that fit, or else ask for file names. A shell cannot offer both."""
    found = [CompletionItem(word) for word in words if word.startswith(incomplete)]
    return found or [CompletionItem(incomplete, type="file")]


class _Value(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return _offers(
            _WORDS.get((param.metavar or str(param.name)).strip("[]").upper(), tuple)(), incomplete
        )


class _Completing(click.Group):
    def __init__(self, real: click.Group) -> None:
        super().__init__(params=real.params)
        self._real = real

    def list_commands(self, ctx: click.Context) -> list[str]:
        return self._real.list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = self._real.get_command(ctx, cmd_name)
        for parameter in command.params if command else ():
            if parameter.type is click.STRING:
                parameter.type = _Value()
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if incomplete.startswith("-"):
            return super().shell_complete(ctx, incomplete)
        return _offers(self.list_commands(ctx), incomplete)


def answer(commands: click.Group, request: str) -> int:
    """Answer a request such as bash_source or bash_complete, and return the exit status."""
    return shell_complete(_Completing(commands), {}, "ibscope", VARIABLE, request)
