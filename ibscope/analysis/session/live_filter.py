"""Applies a display filter to packets while they are being captured."""

from collections.abc import Callable

from ibscope.analysis.passes import compile_filter
from ibscope.capture.reader import Records
from ibscope.decode import running
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.errors import IbscopeError


def live_filter(text: str | None, rules: tuple[str, ...]) -> Callable[[Records], Records] | None:
    """Return a function that keeps the records that match the filter, or None without a filter."""
    decoder = Decoder(parse_rules(rules))
    if (wanted := compile_filter(text)) is None:
        return None
    if later := wanted.hindsight - running.NAMES:
        raise IbscopeError(
            f"`{min(later)}` is known only once a capture has ended; filter on it afterwards, with"
            " `ibscope read`"
        )
    follow = running.follower(wanted.hindsight)
    return lambda records: wanted.apply(follow(decoder.decode(records))).records
