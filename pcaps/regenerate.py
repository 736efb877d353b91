"""Writes a capture of each built-in scenario beside this file: python pcaps/regenerate.py [FOLDER]"""

import sys
from pathlib import Path

import ibscope
from ibscope.traffic.scenario import library


def main(folder: Path) -> None:
    for stale in folder.glob("*.pcap"):
        if folder == Path(__file__).parent and stale.stem not in library.names():
            stale.unlink()
    for name in library.names():
        ibscope.generate(name, folder / f"{name}.pcap")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
