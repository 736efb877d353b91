"""Redraws the README's pictures: python docs/screenshots/make.py"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

_HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(_HERE.parents[1] / "tests"))

from support import made  # noqa: E402
from support.piloting import browsing  # noqa: E402

_PICTURES = {
    "packets": ("packet-loss", (140, 34), "e"),
    "overview": ("random-loss", (100, 30), "1"),
    "ladder": ("packet-loss", (100, 30), "L e"),
    "congestion": ("congestion", (100, 30), "4 c"),
    "generator": (None, (100, 30), "5"),
}


async def main() -> None:
    for name, (capture, size, keys) in _PICTURES.items():
        async with browsing(capture and made(capture), size) as terminal:
            await terminal.press(*keys.split())
            await terminal.pilot.pause(1)
            picture = re.sub(r"@font-face \{.*?\}\s*", "", terminal.app.export_screenshot(), flags=re.S)
            picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
            (_HERE / f"{name}.svg").write_text(picture.replace("Fira Code, ", ""), "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"XDG_CONFIG_HOME": folder, "XDG_STATE_HOME": folder}
        asyncio.run(main())
