"""What the TUI draws, held to what the commands report by other routes."""

from collections import Counter
from dataclasses import asdict

import pytest

import ibscope
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.passes import Passes
from ibscope.analysis.session.exchanges import messages_of
from ibscope.analysis.session.jobs import finished
from ibscope.analysis.session.series import Window, timeline, who_talks
from ibscope.analysis.session.session import Session
from ibscope.analysis.session.trace import traced
from ibscope.capture.store import Store
from support import every_public, made

CAPTURES = [
    *(
        pytest.param(made(name), id=name)
        for name in ("random-loss", "read-loss", "incast", "iwarp", "ud", "atomics", "psn-wrap", "rnr-stall")
    ),
    *every_public("rocev2-rxe", "ib-erf", "iwarp-smb", "iwarp-write"),
]


@pytest.fixture(params=CAPTURES)
def session(request):
    session = Session(Store(request.param))
    session.wait()
    yield session
    session.close()


def test_the_verdict_is_that_of_diagnose(session):
    assert session.outcome.diagnosis == ibscope.open(session.store.path).diagnose()


def test_a_flows_messages_are_those_that_flows_counts(session):
    for flow in session.outcome.flows:
        messages = finished(messages_of(finished(traced(session.outcome, flow.id)), session.index))
        assert len(messages) == sum(asdict(flow.messages).values())
        is_transport = flow.carrier != "iwarp" and flow.protocol != "mad"
        timed = [each for each in messages if is_transport or each.is_fetch]  # as `flows` has it
        latencies = [each.latency_ns for each in timed if each.latency_ns is not None]
        assert max(latencies, default=None) == (flow.latency_ns and flow.latency_ns.max)


def test_the_graphs_add_up_to_the_flows(session):
    outcome, window = session.outcome, Window(*session.outcome.span)
    line = finished(timeline(outcome, window, 37))
    bytes_in_bin = (window.stop - window.start) / 37 / 8e9
    assert line.throughput.sum() * bytes_in_bin == pytest.approx(sum(each.bytes for each in outcome.flows))
    assert line.goodput.sum() * bytes_in_bin == pytest.approx(
        sum(each.payload_bytes for each in outcome.flows)
    )
    if outcome.flows[0].carrier != "iwarp":  # there `flows` leaves out TCP's keep-alive probes
        assert line.signals["Repeat"].sum() == sum(each.repeats for each in outcome.flows)
    talked, counted = Counter(), Counter()
    for pair, talk in finished(who_talks(outcome, window)).items():
        talked[frozenset(pair)] += talk.packets
    for flow in outcome.flows:
        counted[frozenset((flow.a.address, flow.b.address))] += flow.packets
    assert talked == counted


@pytest.mark.parametrize("name", ["random-loss", "stopped-answering", "tcp-loss", "pfc-storm", "cm-rejected"])
def test_a_verdict_so_far_is_that_of_the_prefix_and_disturbs_nothing(name):
    batches = list(Passes(made(name), chunk_bytes=made(name).stat().st_size // 5).batches())
    watched = Survey()
    for count, batch in enumerate(batches, 1):
        watched.observe(batch)
        fresh = Survey()
        for each in batches[:count]:
            fresh.observe(each)
        expected = fresh.finish()[0]
        assert watched.so_far()[0] == expected
    assert count > 1
    assert watched.finish()[0] == expected
