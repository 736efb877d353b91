import re
import runpy

import pytest

from ibscope import codes
from ibscope.report import finding_help
from support import ROOT, made
from support.piloting import browsing, synchronous

FILES = sorted((ROOT / "ibscope/analysis").rglob("*.md"))


def test_the_findings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/regenerate.py"))
    page = script["PAGE"].read_text()
    assert script["regenerated"](page) == page, "run python docs/regenerate.py"


def test_each_entry_is_read_once_and_stands_beside_a_rule_that_names_its_code():
    headings = []
    for path in FILES:
        for code in re.findall(r"^## `?([^`:\s]+)", path.read_text(), re.MULTILINE):
            assert code in path.with_suffix(".py").read_text().lower().replace("_", "-")
            headings.append(code)
    assert sorted(headings) == list(codes.ENTRIES)


@pytest.mark.parametrize("code", codes.ENTRIES)
def test_an_entry_has_a_symptom_causes_commands_and_one_sample(code):
    shape = r"[^*].+\n\n\*\*Usual causes\.\*\* .+\n\n```sh\n[^`]+\n```\n\n\*\*Sample\.\*\* [^\n]+"
    assert re.fullmatch(shape, finding_help.as_markdown(code), re.DOTALL)


def test_the_terminal_gets_plain_text_and_a_plug_ins_code_gets_none():
    plain = list(finding_help.as_paragraphs("storage-slow"))
    assert "report -t storage says whether" in plain[0][0]
    assert ("ibscope report job.pcap -t storage", True) in plain
    assert list(finding_help.as_paragraphs("kv-failed")) == []


@pytest.mark.usefixtures("home")
@synchronous
async def test_the_overview_shows_the_selected_findings_entry():
    async with browsing(made("rnr-stall"), (120, 50)) as terminal:
        await terminal.press("1")
        await terminal.shows("Usual causes. The receiving application posts its buffers too late", "#finding")
        await terminal.shows("hw_counters/out_of_buffer", "#finding")
