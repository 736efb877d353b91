"""How a packet stands out: by a colour, and for terminals without any, by a character too."""

import re

from ibscope.analysis.diagnosis.findings import NOTE
from ibscope.analysis.messages import signs as sign
from ibscope.analysis.session.listing import Line
from ibscope.analysis.session.outcome import Outcome

_LOOKS = (
    (sign.FAULT, "!", "error"),
    (sign.REPEAT, "R", "repeat"),
    (sign.CONGESTION, "~", "warning"),
    (sign.COPY, "=", "muted"),
    (sign.SETUP, " ", "setup"),
    (sign.OTHER, " ", "muted"),
)
_TRANSPORTS = ("IB", "RoCEv1", "RoCEv2", "iWARP", "TCP")
_CLASSES = {"Directed subnet management": "DR SMP", "Subnet management": "SMP", "Subnet administration": "SA"}
_ANSWER = re.compile(r"Acknowledge(.*?) \[((?:RNR )?N?AC?K)(?:, )?([^]]*)\]")
_NEEDLESS = re.compile(r"(?:^|(?<=· ))RC |(?<= QP=0x)0+(?=\w)| \[ACK\](?= MSN)")


def brief(info: str) -> str:
    """Shorten a packet's summary for a narrow place, with what matters most first."""
    for name, short in _CLASSES.items():
        info = short + info.removeprefix(name) if info.startswith(name) else info
    return _NEEDLESS.sub("", _ANSWER.sub(lambda found: f"{found[2]}{found[1]} {found[3]}".rstrip(), info))


def carried(line: Line) -> str:
    """Return the part of a packet's summary that describes the layers above the transport."""
    words, has_both, _ = line.info.rpartition(" · ")
    return words if has_both else "" if line.protocol in _TRANSPORTS else brief(line.info)


def shows_fault(outcome: Outcome | None, frame: int) -> bool:
    """Return whether the frame is evidence for an error or a warning, and not only for a note."""
    return outcome is not None and any(each.severity != NOTE for each in outcome.evidence.get(frame, ()))


def look(line: Line, is_evidence: bool) -> tuple[str, str]:
    signs = sign.DAMAGED if line.is_lost else line.signs
    mark, ink = next(((mark, ink) for bits, mark, ink in _LOOKS if signs & bits), (" ", ""))
    return ("!", "warning") if is_evidence and mark == " " else (mark, ink)
