"""Applies a display filter to packets while they are being captured."""

from collections.abc import Callable

from ibscope.analysis.passes import compile_filter
from ibscope.capture.reader import Records
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.errors import IbscopeError


def live_filter(text: str | None, rules: tuple[str, ...]) -> Callable[[Records], Records] | None:
    """Return a function that keeps the records that match the filter, or None without a filter."""
    decoder = Decoder(parse_rules(rules))
    if (wanted := compile_filter(text)) is None:
        return None
    if wanted.hindsight:
        raise IbscopeError(
            f"`{min(wanted.hindsight)}` is known only once a capture has ended; filter on it afterwards, with"
            " `ibscope read`"
        )
    return lambda records: wanted.apply(decoder.decode(records)).records
