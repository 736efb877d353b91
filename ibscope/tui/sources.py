"""Opens a file, a port or a sample."""

import os

from ibscope import units
from ibscope.analysis.session.session import Session
from ibscope.capture.store import Store
from ibscope.errors import CaptureError
from ibscope.tui.settings import Settings


def port_store(name: str, settings: Settings, snaplen: int = 0) -> Store:
    from ibscope.capture.live import stream
    from ibscope.capture.live.opening import open_live

    live = open_live(name, stream.Options(snaplen=min(snaplen, stream.SNAPLEN) or stream.SNAPLEN))
    try:
        return Store(live, most_bytes=units.parse_size(settings.live_limit))
    except CaptureError:
        live.close()
        raise


def growing_store(path: str) -> Store:
    from ibscope.capture.live.growing import GrowingFile

    return Store(GrowingFile(path))


def sample_store(name: str) -> Store:
    from ibscope.traffic.generate.preview import preview
    from ibscope.traffic.generate.registry import load_scenario
    from ibscope.traffic.scenario import library

    return Store(preview(load_scenario(library.built_in(name)), f"sample {name}")[0])


def sample_titles() -> dict[str, str]:
    from ibscope.traffic.scenario import library

    return {name: library.built_in(name).tables.get("title", "") for name in library.names()}


def stem(session: Session) -> str:
    """Return the stem for the names of files that are saved from this session."""
    return os.path.basename(session.name).split(".")[0].replace(" ", "-") or "capture"
