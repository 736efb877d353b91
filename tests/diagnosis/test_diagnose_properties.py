"""Whatever the packets, diagnosis ends, keeps its form, and does not depend on chunks or the engine."""

import os
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import escape

from ibscope import engine
from ibscope.analysis.passes import Passes
from ibscope.codes import TITLES
from ibscope.report import verdict
from ibscope.report.page import page
from ibscope.report.pictures import Pictures
from ibscope.wire.opcodes import OPCODES
from support import run
from support.craft import saved
from support.dialogue import MS, MTU, Dialogue

_OPCODES = [
    opcode.name for value, opcode in OPCODES.items() if value < 0x20 or value in (0x24, 0x44, 0x64, 0x81)
]


def _nonsense(random, count):
    """Any opcode from either side, on PSNs near enough to pair."""
    talk, psn = Dialogue(base=2**24 - 40), 0
    for _ in range(count):
        talk.qps = random.choice(((0x11, 0x12), (0x11, 0x12), (0x21, 0x22)))
        psn += random.choice((0, 1, 1, 1, 1, 2, -1, -3))
        talk.wait(random.choice((0, 0, 0, 0, -MS, MS, 2000 * MS)))
        opcode = random.choice(
            ("RC Acknowledge", "RC WRITE Only", "RC READ Request", random.choice(_OPCODES))
        )
        is_response = ("Acknowledge" in opcode or "Response" in opcode) != (random.random() < 0.1)
        fields = {
            "syndrome": random.choice((0x1F,) * 6 + (0, 3, 0x21, 0x60, 0x60, random.randrange(256))),
            "dmalen": random.choice((0, 8, MTU, 3 * MTU, 2**32 - 1)),
            "va": random.choice((0, MTU, 2**64 - 8)),
            "tos": random.choice((2,) * 9 + (3, 106)),
            "p_key": random.choice((0xFFFF,) * 30 + (1,)),
        }
        frame = (
            talk.build(
                int(is_response), opcode.removeprefix("RC "), psn, random.choice((0, 0, 8, MTU)), **fields
            )
            if not opcode.startswith("RD")
            else talk.build(0, "UD SEND Only", psn)
        )
        talk.add(frame[:-1] + b"?" if random.random() < 0.03 else frame)
    return talk.data()


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32), count=st.sampled_from([3, 12, 40, 200]), chunk_bytes=st.integers(500, 9000)
)
def test_any_packets_give_well_formed_findings_whatever_the_chunks(
    tmp_path_factory, seed, count, chunk_bytes
):
    path = saved(tmp_path_factory.getbasetemp(), _nonsense(Random(seed), count), "nonsense")
    pictures = Pictures()
    diagnosis = Passes(path).diagnose(illustrate=pictures.draw)
    assert diagnosis.findings == Passes(path, chunk_bytes=chunk_bytes).diagnose().findings
    assert len({(each.code, each.flow) for each in diagnosis.findings}) == len(diagnosis.findings)
    for finding in diagnosis.findings:
        assert finding.code in TITLES
        assert finding.count > 0, finding
        assert finding.frames, finding
        assert set(finding.frames) <= set(range(1, count + 1))
        assert finding.stalled_ns >= 0
    assert escape(diagnosis.headline) in page(diagnosis, "nonsense", pictures)
    text = "".join(verdict.as_text(diagnosis, "nonsense", verdict.Screen(1000, 24, False), True))
    assert text.startswith(diagnosis.headline)


def test_both_engines_give_the_same_findings(tmp_path):
    path = saved(tmp_path, _nonsense(Random(1), 3000))
    interpreted = os.environ | {engine.VARIABLE: "python"}
    for command in ("diagnose", "flows"):
        assert (
            run(command, path, "--json").stdout == run(command, path, "--json", env=interpreted).stdout != ""
        )


def test_a_nak_on_every_packet_keeps_its_count_and_caps_its_evidence():
    talk = Dialogue()
    for psn in range(10_000):
        talk.write(psn, size=0)
        talk.ack(psn, 0x60)
    found = talk.only("packet-loss")
    assert (found.count, len(found.frames)) == (10_000, 24)
