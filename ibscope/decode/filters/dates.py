"""Reads a date and time in a filter, in the forms that Wireshark takes."""

import re
import time
from datetime import datetime

_ZONE = r" ?(?P<zone>[A-Za-z]{1,5}|[+-]\d\d(?::?\d\d)?)?"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_FORMS = {
    "%Y-%m-%d": re.compile(
        rf"(?P<day>\d{{4}}-\d\d?-\d\d?)(?:[ T](?P<clock>\d\d?(?::\d\d?(?::\d\d?{_FRACTION})?)?))?{_ZONE}"
    ),
    "%b %d, %Y": re.compile(
        rf"(?P<day>[A-Za-z]{{3}} \d\d?, \d{{4}}) (?P<clock>\d\d?:\d\d?:\d\d?{_FRACTION}){_ZONE}"
    ),
}


def nanoseconds(text: str) -> int:
    """Returns the time since 1970, taking it as local unless it names a zone.

    Raises ValueError if it is bad.
    """
    for form, pattern in _FORMS.items():
        if match := pattern.fullmatch(" ".join(text.split())):
            hour, minute, second = [*map(int, re.findall(r"\d+", match["clock"] or "")[:3]), 0, 0, 0][:3]
            moment = datetime.strptime(match["day"], form).replace(hour=hour, minute=minute, second=second)
            fraction = int((match["fraction"] or "")[:9].ljust(9, "0"))
            return _seconds(moment, match["zone"]) * 1_000_000_000 + fraction
    raise ValueError(text)


def _seconds(moment: datetime, zone: str | None) -> int:
    if zone is None:
        return int(time.mktime(moment.timetuple()))
    if zone.upper() in ("Z", "UTC", "GMT"):
        zone = "Z"
    if zone[0] in "+-" or zone == "Z":
        return int(datetime.fromisoformat(moment.isoformat() + zone).timestamp())
    # The local zone's name, as frame.time prints it, also settles the hour that autumn has twice.
    for fold in (0, 1):
        local = moment.replace(fold=fold).astimezone()
        if local.tzname() == zone:
            return int(local.timestamp())
    raise ValueError(zone)
