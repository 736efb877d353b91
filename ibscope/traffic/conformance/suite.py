"""Runs cases against one target, through any medium."""

import random
from collections.abc import Callable, Iterable, Iterator

from ibscope.errors import IbscopeError
from ibscope.traffic.conformance import catalog, evidence
from ibscope.traffic.conformance.catalog import Case
from ibscope.traffic.conformance.medium import Medium
from ibscope.traffic.conformance.needs import REQUESTER, lack
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.verdicts import (
    FAIL,
    NOT_APPLICABLE,
    PASS,
    NotApplicable,
    Result,
    Unprovoked,
    Unreachable,
    Unsupported,
)
from ibscope.traffic.peer.roles import Program
from ibscope.traffic.scenario.plan import Connection

PATIENCE_NS = 2 * 10**9
_START_UP = 5  # A restarted server gets this many times the usual patience.


class _Garbled(Unreachable):
    """A server is there, but its packets had to be discarded."""


def _with_discards(reason: str, probe: Probe) -> str:
    if not (discarded := str(probe.discards)):
        return reason
    return f"{discarded}; {reason.replace('no answer', 'no valid answer')}"


class Suite:
    def __init__(
        self,
        medium: Medium,
        program: Program,
        connection: Connection,
        *,
        restart: Callable[[str], object] | None = None,
        patience_ns: int = PATIENCE_NS,
        strict: bool = False,
        seed: int | None = None,
    ) -> None:
        """`restart` gets the name of the case that is about to run."""
        self._medium, self._program, self._connection = medium, program, connection
        self._restart, self._patience_ns = restart, patience_ns
        self.is_strict = strict or program.name == "ibscope"  # Our own server has every optional feature.
        self._chance = random.Random(seed)

    def run(self, case: Case | str) -> Result:
        """Run one case and return its result. Raise Unreachable if it got no connection to work on."""
        case = catalog.named(case) if isinstance(case, str) else case
        result = unjudged(case, lack(case.needs, self._program, self._connection.flow) or "")
        if result.reason:
            return result
        medium, start_up_ns = self._medium, _START_UP * self._patience_ns * bool(self._restart)
        sends_unasked, restart_time = self._program is REQUESTER, medium.now()
        if sends_unasked:
            medium.receive(0)
        if self._restart:
            self._restart(case.name)
        self._find_target(start_up_ns)
        if not sends_unasked:
            medium.receive(0)
        medium.frames, start = result.frames, medium.now()
        probe = Probe(
            medium, self._program, self._connection, case.needs, self._patience_ns, start_up_ns, self._chance
        )
        probe.restart_time = restart_time
        with probe.cleanup:
            result.verdict, result.reason = self._judge(case, probe, result)
        result.measured, result.duration_ns, medium.frames = probe.measured, medium.now() - start, []
        if result.verdict == FAIL:
            self._diagnose(result)
        return result

    def _diagnose(self, result: Result) -> None:
        result.findings = evidence.findings(result, self._connection.paths[0])

    def _find_target(self, start_up_ns: int) -> None:
        """Let a subclass learn where the target is before a case. It may raise Unreachable."""

    def _judge(self, case: Case, probe: Probe, result: Result) -> tuple[str, str]:
        try:
            case.run(probe)
        except AssertionError as failure:
            if hasattr(probe, "requests") and probe.requests.may_have_given_up:
                return (
                    NOT_APPLICABLE,
                    f"{failure}; but our ACKs did not reach the target before its last retry",
                )
            return FAIL, _with_discards(str(failure) or "an assertion does not hold", probe)
        except Unprovoked as doubt:
            self._diagnose(result)
            if fault := str(probe.discards) or next((each["summary"] for each in result.findings), ""):
                return FAIL, fault
            return NOT_APPLICABLE, str(doubt)
        except Unreachable as error:
            if not str(probe.discards):
                raise
            raise _Garbled(_with_discards(str(error), probe)) from None
        except NotApplicable as doubt:
            return FAIL if self.is_strict and isinstance(doubt, Unsupported) else NOT_APPLICABLE, str(doubt)
        except IbscopeError:
            raise
        except Exception as error:
            raise IbscopeError(f"the case {case.name} broke down: {error!r}") from error
        return PASS, ""

    def run_all(self, cases: Iterable[Case] | None = None) -> Iterator[Result]:
        """Yield each case's result.

        An unreachable target fails `connect` or `reconnect`, and no other case.
        """
        last, is_lost = None, False
        for case in catalog.cases() if cases is None else cases:
            if not is_lost:
                try:
                    result = self.run(case)
                except Unreachable as error:
                    is_lost, result = True, self._lost(error, last)
                last = case.name if result.duration_ns else last
                yield result
                if result.name == case.name:
                    continue
            lacking = lack(case.needs, self._program, self._connection.flow)
            yield unjudged(case, lacking or "not run, for want of a connection")

    def _lost(self, error: Unreachable, last: str | None) -> Result:
        result = unjudged(catalog.named("connect"), reason := str(error))
        result.verdict, result.frames, self._medium.frames = FAIL, self._medium.frames, []
        self._diagnose(result)
        if last:
            result.name, result.rule = "reconnect", "The server takes a new connection for each case."
            result.reason = f"after {last}, {reason}"
            result.reason += "; --restart can start the server anew for each case" * (not self._restart)
        elif isinstance(error, _Garbled):
            return result
        elif command := self._program.server_command(self._connection.flow):
            result.reason += f"; the server to match is: {command}"
        elif self._program.name == "ibscope":
            result.reason += "; run `ibscope serve` there, or name its server with --program"
        return result


def unjudged(case: Case, reason: str) -> Result:
    return Result(case.name, NOT_APPLICABLE, case.rule, [need.value for need in case.needs], reason)
