"""The time that a line of a log bears."""

import re
from datetime import date
from typing import NamedTuple

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
# The dates are ISO's, glog's, and that of syslog and `dmesg -T`. Some lack the year, so it is left out.
_CALENDAR = re.compile(
    rf"(?:\b\d{{4}}-(\d\d)-(\d\d)[ T]|\b[IWEF](?:\d{{4}})?(\d\d)(\d\d) |\b({'|'.join(_MONTHS)}) +(\d\d?) )"
    r"(\d\d):(\d\d):(\d\d(?:\.\d{1,9})?)",
    re.ASCII,
)
_UPTIME = re.compile(r"\[ *(\d{1,9}\.\d{6})\]", re.ASCII)


class Time(NamedTuple):
    seconds: float
    is_uptime: bool  # It counts from one host's boot, and not from the start of the year.
    text: str

    def after(self, other: "Time") -> float:
        """Return how many seconds later this is. It is NaN, which compares as false, if the clocks differ."""
        return self.seconds - other.seconds if self.is_uptime == other.is_uptime else float("nan")


def time_of(text: str) -> Time | None:
    """Return the program's own time. It is the last before the message, since a launcher may add one."""
    calendar = list(_CALENDAR.finditer(text, 0, 200))
    uptime = _UPTIME.search(text, 0, 200)
    if not calendar:
        return uptime and Time(float(uptime[1]), True, f"[{uptime[1]}]")
    month, day, hours, minutes, seconds = filter(None, calendar[-1].groups())
    try:
        days = date(2000, _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(day)).toordinal()
    except ValueError:
        return None
    total = ((days * 24 + int(hours)) * 60 + int(minutes)) * 60 + float(seconds)
    return Time(total, False, f"{hours}:{minutes}:{seconds[:2]}")
