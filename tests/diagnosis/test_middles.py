"""The tracker's shortcut for Middle packets leaves the same state as the whole of its rules."""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from random import Random

import pytest

from ibscope.analysis.passes import Passes
from ibscope.analysis.tracking import tracker
from ibscope.analysis.tracking.ib import middles
from support.craft import saved
from support.dialogue import MS, MTU, Dialogue


@pytest.fixture(scope="module")
def interpreted():
    """The transport's source, in which a test can replace a function."""
    spec = spec_from_file_location("transport", Path(middles.__file__).with_name("transport.py"))
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _troubled(random):
    """Long SENDs and WRITEs, of which about one packet in eight is out of the ordinary."""
    talk, psn = Dialogue(base=2**24 - 20), 0
    for _ in range(12):
        verb, parts = random.choice(("WRITE", "SEND")), random.randint(3, 9)
        for part in range(parts):
            opcode = f"{verb} {'Last' if part == parts - 1 else 'Middle' if part else 'First'}"
            size, fields, count = MTU, {"tos": 2, "dmalen": parts * MTU}, 1
            match random.randrange(120):
                case 0 | 1:
                    psn += random.choice((1, -1, -3, 40))
                case 2:
                    count = random.choice((0, 2))
                case 3:
                    size = random.choice((0, 8, 2 * MTU))
                case 4 | 5:
                    fields["tos"] = random.choice((0, 1, 3, 106))
                case 6:
                    fields["p_key"] = 1
                case 7:
                    opcode = random.choice(("WRITE Middle", "SEND Middle", "READ Request", "UC WRITE Middle"))
                case 8 | 9:
                    talk.wait(random.choice((-MS, MS, 70 * MS)))
                case 10 | 11 | 12:
                    talk.ack(psn - 1, random.choice((0x1F, 0, 0x21, 0x60, 0x61)))
                case 13:
                    talk.answer("RoCE CNP", 0)
            for _ in range(count):
                frame = talk.build(0, opcode, psn, size, **fields)
                talk.add(frame[:-1] + b"?" if random.random() < 0.01 else frame)
            psn += 1
        if random.random() < 0.8:
            talk.ack(psn - 1)
    return talk.data()


def _outcome(path):
    passes = Passes(path)
    diagnosis = passes.diagnose()
    transport = passes.flow_table.tracker.transport
    return diagnosis.findings, transport.tracks.tolist(), transport.windows.tolist()


def test_the_shortcut_changes_nothing(tmp_path, monkeypatch, interpreted, pytestconfig):
    taken = []
    for seed in range(600 if pytestconfig.getoption("--exhaustive") else 60):
        path = saved(tmp_path, _troubled(Random(seed)))
        as_built = _outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(tracker, "Transport", interpreted.Transport)
            patch.setattr(interpreted, "track_middle", lambda *_: False)
            assert _outcome(path) == as_built, seed
            if seed < 5:
                patch.setattr(
                    interpreted,
                    "track_middle",
                    lambda *its: taken.append(middles.track_middle(*its)) or taken[-1],
                )
                _outcome(path)
    assert sum(taken) > 50
