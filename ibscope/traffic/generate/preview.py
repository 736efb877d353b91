"""The start of a scenario's capture, in memory."""

import io

from ibscope import limits
from ibscope.capture.frames import Frames
from ibscope.capture.writer import Writer
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.scenario.schema import Scenario


def preview(scenario: Scenario, name: str) -> tuple[io.BytesIO, bool]:
    """Return the first packets as pcapng, and whether they are the whole scenario."""
    stream = io.BytesIO()
    stream.name = name
    writer, is_whole = Writer(stream, name, classic=False), True
    for data, table in Generator(scenario).captured():
        room = limits.PREVIEW_PACKETS - writer.count
        writer.add_frames(Frames(data, table[:room]))
        if not (is_whole := len(table) <= room):
            break
    writer.finish()
    if is_whole and scenario.capture.damaged:
        writer.break_off()
    stream.seek(0)
    return stream, is_whole
