"""A packet's time, in each format."""

import time

from ibscope.analysis.session.listing import Line
from ibscope.capture.constants import NO_TIME
from ibscope.decode.text import seconds


def time_text(line: Line, format: str, listed_before: int = NO_TIME) -> str:
    if line.time == NO_TIME:
        return ""
    whole, fraction = divmod(line.time, 10**9)
    if format in ("clock", "date"):
        pattern, parts = ("%T", time.localtime(whole)) if format == "clock" else ("%F %T", time.gmtime(whole))
        text = f"{time.strftime(pattern, parts)}.{fraction:09}"
    else:
        since = {"relative": line.origin, "delta": line.previous_time, "listed": listed_before, "epoch": 0}[
            format
        ]
        text = seconds(0 if since == NO_TIME else line.time - since)
    return text[: len(text) - 9 + line.digits]
