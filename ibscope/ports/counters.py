"""The counters of this host's RDMA ports, which sysfs gives to any user."""

import contextlib
from pathlib import Path

from ibscope.ports.sysfs import discover, sysfs


def read_counters() -> dict[str, dict[str, int]]:
    """Return each port's counters by name, without those that cannot be read."""
    found = {}
    for port in discover().rdma:
        device = sysfs() / "class/infiniband" / port.device
        own = device / "ports" / str(port.number)
        found[port.name] = (
            _numbers(device / "hw_counters") | _numbers(own / "counters") | _numbers(own / "hw_counters")
        )
    return found


def _numbers(folder: Path) -> dict[str, int]:
    numbers = {}
    for path in sorted(folder.glob("*")):
        with contextlib.suppress(OSError, ValueError):
            numbers[path.name] = int(path.read_text())
    return numbers
