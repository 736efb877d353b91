"""Redraws the README's pictures: python docs/screenshots/make.py"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

_HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(_HERE.parents[1] / "tests"))

import ibscope  # noqa: E402
from support.piloting import browsing  # noqa: E402

_RING = {"pattern": "ring", "hosts": 8, "op": "write-imm", "size": "256KiB", "mtu": 4096, "count": 14}
_INCAST = {"pattern": "incast", "src": "192.0.2.11", "hosts": 8, "dst": "192.0.2.1", "size": "1MiB"}
_JOBS = {
    "all-reduce": {
        "flow": [
            _RING | {"compute": "20us", "jitter": "2us", "speeds": ["100G"] * 5 + ["50G"] + ["100G"] * 2}
        ],
        "fault": [{"kind": "drop", "probability": "0.03%"}],
    },
    "checkpoint": {
        "flow": [_INCAST | {"mtu": 4096, "count": 1}],
        "fault": [{"kind": "ce", "at": "1ms", "until": "4ms", "probability": 0.2}],
    },
}
_PICTURES = {
    "packets": ("all-reduce", (140, 34), "e"),
    "overview": ("all-reduce", (140, 40), "1"),
    "hosts": ("all-reduce", (120, 26), "8"),
    "ladder": ("all-reduce", (100, 30), "1 j L"),
    "congestion": ("checkpoint", (100, 30), "4 c"),
    "generator": (None, (100, 30), "5"),
}


async def main(folder: Path) -> None:
    for job, scenario in _JOBS.items():
        ibscope.generate({"version": 1, **scenario}, folder / f"{job}.pcap")
    for name, (capture, size, keys) in _PICTURES.items():
        async with browsing(capture and str(folder / f"{capture}.pcap"), size) as terminal:
            await terminal.press(*keys.split())
            await terminal.pilot.pause(1)
            picture = re.sub(r"@font-face \{.*?\}\s*", "", terminal.app.export_screenshot(), flags=re.S)
            picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
            (_HERE / f"{name}.svg").write_text(picture.replace("Fira Code, ", ""), "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"XDG_CONFIG_HOME": folder, "XDG_STATE_HOME": folder}
        asyncio.run(main(Path(folder)))
