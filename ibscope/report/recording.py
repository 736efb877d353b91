"""The totals of a live capture."""

from dataclasses import asdict

from ibscope import units
from ibscope.capture.live.recording import Recorded
from ibscope.report.documents import document
from ibscope.terminal import printable


def as_json(recorded: Recorded) -> str:
    return document(asdict(recorded))


def as_text(recorded: Recorded) -> str:
    files = recorded.files
    where = "standard output" if files == ("-",) else files[0]
    if len(files) > 1:
        where = f"{len(files):,} files, {files[0]} to {files[-1]}"
    amount = f"{units.several(recorded.packets, 'packet')} ({units.size(recorded.bytes)})"
    parts = [f"Captured {amount} in {units.duration(recorded.duration_ns)} to {where}"]
    if recorded.filtered_out:
        parts.append(f"{recorded.filtered_out:,} did not match the filter")
    if recorded.dropped is None:
        parts.append("the adapter does not count its drops")
    elif recorded.dropped:
        parts.append(f"{recorded.dropped:,} dropped for want of buffer: try -s 192, or a larger --buffer")
    elif not recorded.dropped_by_interface:
        parts.append("0 dropped")
    if recorded.dropped_by_interface:
        parts.append(f"{recorded.dropped_by_interface:,} dropped by the interface")
    return printable("; ".join(parts))
