"""The cases that come from Linux's transport. Each function yields those of one kind and seed."""

import random

import ibscope
from scoring import expectations
from scoring.effects import effects_of
from scoring.judging import LOSS, NAK_CODES, NOTHING, RETRY_EXCEEDED, RNR_RETRY_EXCEEDED, Case
from scoring.simulator import HOLES, draw, draw_second, simulate, words


def one_fault(kind, seed, folder):
    return at_each_tap([kind], draw(kind, seed), folder)


def two_faults(kind, seed, folder):
    second, options = draw_second(kind, draw(kind, seed))
    return at_each_tap([kind, second], options, folder)


def sniffer_drops(kind, seed, folder):
    return at_each_tap([kind], draw(kind, seed) | {"miss": 0.1}, folder)


def joined_taps(kind, seed, folder):
    chance = random.Random(f"clocks {kind} {seed}")
    options = draw(kind, seed) | {f"clock_{tap}": chance.choice([0, "-12ms", "3600s"]) for tap in "mb"}
    truth = simulate(options | {"out": folder / "run"})
    [fault] = effects_of([kind], options, truth)
    findings = ibscope.join(*(folder / f"run-{tap}.pcap" for tap in "amb")).findings
    yield _case("amb", options, truth, [fault], findings, [expectations.joined(fault, options, truth)])


def at_each_tap(kinds, options, folder):
    truth = simulate(options | {"out": folder / "run"})
    faults = effects_of(kinds, options, truth)
    for tap in "amb":
        with ibscope.open(folder / f"run-{tap}.pcap") as capture:
            findings = capture.diagnose().findings
        yield _case(tap, options, truth, faults, findings, expectations.at_tap(faults, options, truth, tap))


def _case(tap, options, truth, faults, findings, expected):
    statuses = faults[0].statuses
    # A capture that ends with the last RNR NAK does not show that the requester gave up.
    shown = statuses - {RNR_RETRY_EXCEEDED}
    if all(expectations.missed_all(truth["evidence"][each], "fatal-nak") for each in tap):
        shown -= set(NAK_CODES)
    # The driver can ignore a fatal NAK and then wait for ever. The NAK's own status is still the right one.
    if not statuses and any(truth["evidence"][each]["fatal-nak"]["seen"] for each in tap):
        statuses = set(NAK_CODES)
    # A packet that was lost after the tap, and that the sniffer missed, seems lost before it.
    is_side_hidden = any(tap in hit["missed_by"] for fault in faults for hit in fault.hits)
    # A fault that has no place on the link, but may pass for a loss, may also seem to be on either half.
    is_side_hidden |= not faults[0].half and bool(expected[0].excused & LOSS)
    # Where the hole leaves no trace, the only findings may be those of a second fault, which have no status.
    is_other_faults = len(faults) > 1 and NOTHING in expected[0].excused
    return Case(
        tap=tap,
        options=" ".join(words(options)),
        packets=truth["packets"],
        findings=findings,
        expectations=expected,
        statuses=statuses,
        shown_statuses=shown,
        halves={fault.half for fault in faults if fault.half and fault.hits} if not is_side_hidden else set(),
        needs_status=faults[0].kind in HOLES and RETRY_EXCEEDED in statuses and not is_other_faults,
    )
