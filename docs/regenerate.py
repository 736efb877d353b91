"""Writes the entries beside the rules into reference/findings.md: python docs/regenerate.py"""

from collections.abc import Iterator
from pathlib import Path

from ibscope.codes import ENTRIES
from ibscope.report.finding_help import as_markdown

PAGE = Path(__file__).parent / "reference/findings.md"
START = "<!-- docs/regenerate.py writes what follows from the .md files under ibscope/analysis. -->"
END = "<!-- End of what docs/regenerate.py writes. -->"
FIRST_SECTIONS = ("The capture", "Delivery", "Refusals", "Conformance", "Congestion", "iWARP")


def _paragraphs() -> Iterator[str]:
    others = {entry.section for entry in ENTRIES.values()} - {*FIRST_SECTIONS}
    for section in (*FIRST_SECTIONS, *sorted(others)):
        yield f"## {section}"
        for entry in ENTRIES.values():
            if entry.section == section:
                yield f"### `{entry.code}`\n\n**{entry.title}.** {as_markdown(entry.code)}"


def regenerated(page: str) -> str:
    before, after = page[: page.index(START)], page[page.index(END) :]
    return "\n\n".join([before + START, *_paragraphs(), after])


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text("utf-8")), "utf-8")
