"""What a cause is, and what it is given. The causes themselves are in `diagnosis.causes`, a file for each.

A cause is tried twice. `fits` looks at the packets around one retry. At the end of the capture, `weight` says
how likely it is beside the other causes that fit, given all that the connection and the capture showed. The
heaviest cause is reported. It is certain if no other has any weight, and likely if it has two thirds of all.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.tracking.tallies import Tally

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.context import RuleContext

# Weights are odds against a cause that fits and has nothing else for or against it.
RULED_OUT, UNLIKELY, PLAUSIBLE, PROBABLE, COMPELLING = 0.0, 0.2, 1.0, 5.0, 50.0
PROVEN = float("inf")  # the capture shows this very cause, which rules out all that merely fit

LOSSY_SNIFFER = 0.005  # the share of missed packets from which a missing one proves nothing


class Toward(IntEnum):
    """On which end's side of the capture point a fault lies."""

    REQUESTER = -1
    UNKNOWN = 0
    RESPONDER = 1


class Fit(NamedTuple):
    """How a cause accounts for one retry. Retries with equal fits are counted together."""

    toward: Toward = Toward.UNKNOWN
    is_proven: bool = False  # packets show this very cause, which rules out those that merely fit
    is_side_seen: bool = False  # the side rests on packets that were captured, and not on any that were not
    variant: Any = None  # whatever else its weight or its wording depends on


class Sample(NamedTuple):
    """The first of some retries that are counted together. The others waited about as long."""

    psn: int
    wait_ns: int
    answer_ns: int  # from the first copy of the request to its first answer; 0 if none came
    is_before_capture: bool  # the request was first sent before the capture began


@dataclass(slots=True)
class Group:
    """One requester's retries that the same causes fit in the same way."""

    requester: int
    fits: "dict[Cause, Fit]"
    sample: Sample
    is_final: bool  # they may be part of a stall
    tally: Tally = field(default_factory=Tally)


@dataclass(slots=True)
class Verdict:
    """All of one requester's retries for which one cause is the likeliest."""

    requester: int
    cause: "Cause"
    sample: Sample
    variant: Any
    confidence: str
    tally: Tally = field(default_factory=Tally)
    sides: Counter[Toward] = field(default_factory=Counter)
    others: "list[Explanation]" = field(default_factory=list)  # the causes that remain, likeliest first


class Statement(NamedTuple):
    """The words of a finding. The explainer adds its frames, cost, confidence and the causes that remain."""

    summary: str
    advice: str
    details: dict[str, Any] | None = None
    status: str | None = None
    frames: tuple[int, ...] = ()  # more evidence


class Explanation:
    """What the causes of retries and of stalls have in common."""

    code: ClassVar[str]  # of its finding
    phrase: ClassVar[str]  # completes "It may also be that ..."
    check: ClassVar[str] = ""  # a sentence on what would confirm it, for when it remains beside another

    @property
    def name(self) -> str:
        """The name of its file, which findings give as `details.cause`."""
        return type(self).__module__.rpartition(".")[2]


class Cause(Explanation):
    """A reason to send a request again, on a connection that then went on."""

    is_about_responses: ClassVar[bool] = False  # the packets that it concerns went to the requester
    is_loss: ClassVar[bool] = False  # its finding says on which side of the capture point
    needs_every_packet: ClassVar[bool] = False  # its proof holds only if the sniffer missed nothing
    is_counted: ClassVar[bool] = True  # else its retries add only their cost to another finding of its code

    def fits(self, retry: Retry) -> Fit | None:
        """Return how it accounts for the retry, or None if the packets contradict it."""
        raise NotImplementedError

    def weight(self, group: Group, context: "RuleContext") -> float:
        return PLAUSIBLE

    def state(self, verdict: Verdict, context: "RuleContext") -> Statement | None:
        """Return the words of its finding, or None if there is nothing to report."""
        raise NotImplementedError


class StallCause(Explanation):
    """A reason why a request never got through."""

    def weight(self, stall: Stall, context: "RuleContext") -> float:
        raise NotImplementedError

    def state(self, stall: Stall, context: "RuleContext") -> Statement | None:
        """Return the words of its finding, or None if another rule reports it."""
        raise NotImplementedError

    def toward(self, stall: Stall) -> Toward:
        return Toward.UNKNOWN
