"""What perftest measured, as a table or as JSON."""

from collections.abc import Iterator
from dataclasses import asdict

from ibscope import units
from ibscope.report.columns import aligned
from ibscope.report.documents import document
from ibscope.terminal import printable
from ibscope.traffic.offload.running import Offloaded


def as_json(result: Offloaded) -> Iterator[str]:
    # Scripts expect the key, but only the adapter knows how many packets it took.
    yield document({"packets": None, **asdict(result)}) + "\n"


def as_text(result: Offloaded) -> Iterator[str]:
    if len(result.runs) > 1:
        rows = [
            (
                str(run.flow),
                run.op,
                f"{run.size:,}",
                str(run.qps),
                f"{run.messages:,}",
                units.duration(run.duration_ns),
                units.rate(run.throughput_bps),
            )
            for run in result.runs
        ]
        yield from aligned(
            [("Flow", "Op", "Size", "QPs", "Messages", "Time", "Rate"), *rows], right=range(2, 7)
        )
    yield (
        f"{printable(result.device)} carried {units.several(result.messages, 'message')} "
        f"({units.size(result.bytes)} of payload) in {units.duration(result.duration_ns)}: "
        f"{units.rate(result.throughput_bps)}{'; the interrupted run is not counted' * result.interrupted}\n"
    )
