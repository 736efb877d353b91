"""The time that a line of a log bears."""

import re
from datetime import date
from typing import NamedTuple

CALENDAR, UNIX, UPTIME = "calendar", "unix", "uptime"  # A calendar's zone is not known, so none compare.
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
# The dates are ISO's, glog's and PyTorch's, and that of syslog and `dmesg -T`.
_CALENDAR = re.compile(
    rf"\b(?:(\d{{4}})-(\d\d)-(\d\d)[ T]|[IWEF](\d{{4}})?(\d\d?)(\d\d) |({'|'.join(_MONTHS)}) +(\d\d?) )"
    r"(\d\d):(\d\d):(\d\d(?:\.\d{1,9})?)(?: (\d{4})\])?",
    re.ASCII,
)
_SECONDS = re.compile(r"\[ *(\d{1,10}\.\d{6})\]", re.ASCII)  # the kernel's since boot, or UCX's since 1970
_LEAP_YEAR, _PLAIN_YEAR = 2000, 2002


class Time(NamedTuple):
    clock: str
    seconds: float  # on a calendar, since midnight
    text: str = ""
    year: int = 0  # if the line has it
    month: int = 1
    day: int = 1

    def after(self, other: "Time") -> float:
        """Return how many seconds later this is. It is NaN, which compares as false, if the clocks differ."""
        if self.clock != other.clock:
            return float("nan")
        new_year = {(1, 12): 1, (12, 1): -1}.get((self.month, other.month), 0)
        is_leap = (2, 29) in ((self.month, self.day), (other.month, other.day))
        year = self.year or (other.year or (_LEAP_YEAR if is_leap else _PLAIN_YEAR)) + new_year
        days = self._days(year) - other._days(other.year or year - new_year)
        return days * 86_400 + self.seconds - other.seconds

    def _days(self, year: int) -> int:
        return date(year, self.month, 1).toordinal() + self.day


def time_of(text: str) -> Time | None:
    """Return the program's own time. It is the last before the message, since a launcher may add one."""
    if not (calendar := _CALENDAR.findall(text, 0, 200)):
        if not (match := _SECONDS.search(text, 0, 200)):
            return None
        return Time(UNIX if float(match[1]) > 1e9 else UPTIME, float(match[1]), f"[{match[1]}]")
    parts = calendar[-1]
    year, month = int(parts[0] or parts[3] or parts[11] or 0), parts[1] or parts[4] or parts[6]
    month = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
    day, (hours, minutes, seconds) = int(parts[2] or parts[5] or parts[7]), parts[8:11]
    if not (1 <= month <= 12 and 1 <= day <= 31 and (not year or 1900 < year < 3000)):
        return None
    total = (int(hours) * 60 + int(minutes)) * 60 + float(seconds)
    return Time(CALENDAR, total, f"{hours}:{minutes}:{seconds[:2]}", year, month, day)
