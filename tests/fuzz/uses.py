"""What the commands do with a capture, in memory. Each use takes its bytes and the --decode-as rules."""

import io
import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from fuzz.target import exact, is_inert
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.passes import Passes
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader
from ibscope.capture.writer import Writer
from ibscope.decode import constants as slot
from ibscope.decode import registry, text
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.dispatch.protocol import Cut, Malformed, Protocol
from ibscope.decode.summary import summarise
from ibscope.decode.tree import build_tree
from ibscope.errors import CaptureError
from ibscope.report import flows, objects, packets, tables, topics, verdict
from ibscope.report.page import page
from ibscope.report.pictures import Pictures
from ibscope.traffic.rewrite.plan import Plan
from ibscope.traffic.rewrite.rewriter import Rewriter


class DissectorFailed(BaseException):
    """Not an Exception, which the stage would hide."""


def _loudly(dissect, message):
    try:
        dissect(message)
    except (Cut, Malformed):
        raise
    except Exception as error:
        raise DissectorFailed from error


@contextmanager
def loud_dissectors():
    """The stage spares users a dissector's exception, and in private data leaves no trace of it."""
    methods = [(each, name) for each in protocols() for name in vars(Protocol) if name.startswith("dissect")]
    for protocol, name in methods:
        setattr(protocol, name, partial(_loudly, getattr(protocol, name)))
    try:
        yield
    except DissectorFailed as failure:
        raise failure.__cause__ from None
    finally:
        for protocol, name in methods:
            delattr(protocol, name)


def checked(batch):
    table = batch.records.table[batch.spans[:, slot.ROW]]
    start, stop = batch.spans[:, slot.START], batch.spans[:, slot.STOP]
    is_reassembled = start >= batch.records.place.size
    end = np.where(is_reassembled, len(batch.data), table[:, record.START] + table[:, record.CAPTURED])
    assert ((start >= 0) & (start <= stop) & (stop <= end)).all(), "a header lies outside its frame"
    return batch


def passes(capture, rules):
    return Passes(io.BytesIO(capture), rules, len(capture) + 1)


def _batches(capture, rules):
    return map(checked, passes(capture, rules).batches())


def alone(capture):
    """Each packet at the very end of a buffer of its own, so that a read past it leaves the buffer."""
    with Reader(io.BytesIO(capture), len(capture)) as reader:
        for records in reader:
            place = records.place
            for row, (start, captured) in enumerate(records.table[:, : record.CAPTURED + 1].tolist()):
                table = records.table[row : row + 1].copy()
                place = replace(place, size=start + captured)
                yield replace(records, data=exact(records.data[: place.size]), table=table, place=place)
                place = replace(
                    place, first_number=place.first_number + 1, previous_ns=int(table[0, record.TIME])
                )


def _batches_alone(capture, rules):
    decoder = Decoder(parse_rules(rules))
    return (checked(decoder.decode(records, every_sample=True)) for records in alone(capture))


def headers(capture, rules):
    """The same, whether packets come together or one by one."""

    def found(batches):
        return [
            ([span[slot.KIND] for span in batch.spans_of(row)], int(batch.facts[row, slot.PROBLEM]))
            for batch in batches
            for row in range(len(batch))
        ]

    together = found(_batches(capture, rules))
    assert together == found(_batches_alone(capture, rules)), "the chunks changed the headers"
    return together


def summaries(capture, rules):
    lines = [line for batch in _batches(capture, rules) for line in packets.summary_lines(batch).tolist()]
    assert all(is_inert(line) and line.count("\n") == 1 for line in lines), (
        "a summary has a control character"
    )
    return lines


def trees(capture, rules):
    shown = "".join(
        each for batch in _batches(capture, rules) for each in packets.detailed(batch, True, False).tolist()
    )
    assert is_inert(shown), "a tree has a control character"
    return shown


def as_json(capture, rules):
    return [
        json.loads(line)
        for batch in _batches(capture, rules)
        for line in objects.whole_packets(batch).tolist()
    ]


def columns(capture, rules):
    """Of the fields in the last frame's tree, gathered while that frame ends its buffer."""
    printed = []
    for batch in list(_batches_alone(capture, rules))[-1:]:
        fields = [registry.field(node.name) for node in build_tree(batch, 0).fields()]
        printed += [text.values_by_frame(field, batch) for field in fields]
        printed.append(bytes(tables.field_lines(batch, fields, tables.Style())))
    return printed


def repeated(capture, rules):
    """As the terminal UI shows a frame: scanned again, from the journal."""
    rules, said = parse_rules(rules), []
    decoder = Decoder(rules, keeps_journal=True)
    for records in alone(capture):
        first = decoder.decode(records)
        again = checked(Decoder(rules, journal=decoder.journal).decode(records))
        assert np.array_equal(first.spans, again.spans), "the journal changed the headers"
        said = [again]
    return [list(summarise(batch).info) for batch in said]


def connections(capture, rules):
    found = passes(capture, rules).flows()
    return "".join((*flows.as_table(found), *flows.as_json(found)))


def _said(diagnosis):
    shown = "".join(verdict.as_text(diagnosis, "fuzz", verdict.Screen(100, 40, False), True))
    shown += "".join(topics.as_text(diagnosis.reports))
    assert is_inert(shown), "a verdict has a control character"
    return shown + "".join((*verdict.as_json(diagnosis), *topics.as_json(diagnosis.reports)))


def diagnosis(capture, rules):
    return _said(passes(capture, rules).diagnose(is_itemised=True))


def diagnosis_alone(capture, rules):
    survey = Survey()
    for batch in _batches_alone(capture, rules):
        survey.observe(batch)
    return _said(survey.finish()[0])


def web_page(capture, rules):
    pictures = Pictures(())
    return len(page(passes(capture, rules).diagnose(illustrate=pictures.draw), "fuzz", pictures))


def rewritten(plan, capture, rules):
    """What `rewrite` writes must be readable."""
    writer = Writer(copy := io.BytesIO(), "copy", classic=False)
    for records in Rewriter(plan, rules).run(passes(capture, rules)):
        writer.add_records(records)
    writer.finish()
    try:
        with Reader(io.BytesIO(copy.getvalue())) as reader:
            return [records.packet(row) for records in reader for row in range(len(records))]
    except CaptureError as error:
        raise AssertionError(f"the copy is damaged: {error}") from error


_PLANS = (
    Plan(),
    Plan(unwraps=True),
    Plan(anonymizes=True, key="fuzz"),
    Plan(to="rocev1", psn_shift=1, vlan=5),
)
# The quick and the fruitful ones come more often.
USES = (
    *(headers, summaries, diagnosis) * 3,
    *(trees, as_json, columns, repeated, connections, diagnosis_alone, web_page),
    *(partial(rewritten, plan) for plan in _PLANS),
)
