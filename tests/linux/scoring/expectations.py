"""What each of rxe-sim's faults should make a diagnosis say at a tap, and what that tap cannot show."""

from scoring.judging import DAMAGE, LOSS, NAK_CODES, NOTHING, RETRY_EXCEEDED, SILENCE, Expectation
from scoring.simulator import HEALTHY, HOLES, RNR

_DROPS = ("drop-request", "drop-response", "random-loss")
_TRUE_OF = {"corrupt": DAMAGE | LOSS, "reorder": {"reordering"}, **dict.fromkeys(_DROPS, LOSS)}


def at_tap(faults, options, truth, tap):
    expectations = [_expectation(fault, options, tap, truth["evidence"][tap]) for fault in faults]
    for fault, expectation in zip(faults, expectations, strict=True):
        expectation.excused |= _excused_by_misses(fault, truth["evidence"][tap])
        if len(faults) > 1 and fault.hits:
            # One fault can hide the other's retry or add to its cost, and both are still there to be named.
            expectation.allowed |= _TRUE_OF.get(fault.kind, set())
            if fault.kind == "reorder" and _were_all_dropped(fault, faults):
                expectation.due = set()
            if fault.kind == "reorder" and fault.is_upstream(tap, fault.hits[0]["host"]):
                expectation.excused |= LOSS
    nak = {"mtu-mismatch": "fatal-nak", "psn-behind": "sequence-nak"}.get(faults[0].kind)
    if nak and _is_lost_on_its_way(nak, truth, tap):
        expectations[0].excused |= SILENCE
    return expectations


def _were_all_dropped(fault, faults):
    """Whether another fault dropped each packet that this one delayed, so that none arrived late."""
    dropped = {
        (hit["host"], hit["psn"], hit["opcode"])
        for each in faults
        if each.kind in _DROPS
        for hit in each.hits
    }
    return all((hit["host"], hit["psn"], hit["opcode"]) in dropped for hit in fault.hits)


def _is_lost_on_its_way(nak, truth, tap):
    """Whether b sent more NAKs of this kind than reached this tap. For those it sees only silence."""
    at_b, here = (truth["evidence"][each][nak] for each in ("b", tap))
    return at_b["seen"] > here["seen"] + here["missed"]


def joined(fault, options, truth):
    """The taps together must say the most that any of them can, and have only the excuses that all have."""
    alone = [at_tap([fault], options, truth, tap)[0] for tap in "amb"]
    best = min(alone, key=lambda each: (not each.due, bool(each.due & LOSS)))
    excused = set.intersection(*(set(each.excused) for each in alone))
    if fault.kind == "short-timeout":  # together they show that every packet arrived
        excused -= LOSS
    return Expectation(best.due, best.allowed, excused)


def missed_all(evidence, kind):
    return evidence[kind]["missed"] > 0 and evidence[kind]["seen"] == 0


def _expectation(fault, options, tap, evidence):
    kind = fault.kind
    if kind == "corrupt" and any(not fault.is_upstream(tap, hit["host"]) for hit in fault.hits):
        # A hole between the fault and the tap may have dropped the damaged packet.
        return Expectation(DAMAGE, excused=set() if _was_sent(evidence, "damaged") else {NOTHING, *LOSS})
    if kind == "mtu-mismatch":
        return _mtu_mismatch(fault, evidence)
    if kind in ("psn-behind", "psn-ahead"):
        return _wrong_first_psn(options)
    if kind in HEALTHY or not (fault.retries or fault.failures):
        return Expectation(allowed={"rnr-stall"} if kind == "rnr" else set())
    if kind in (*_DROPS, "corrupt"):
        return _loss(fault, tap)
    if kind in ("reorder", "duplicate"):  # before the fault, a tap sees only the recovery
        is_upstream = any(fault.is_upstream(tap, hit["host"]) for hit in fault.hits)
        return Expectation({"reordering"}, excused=_loss_codes(fault) if is_upstream else set())
    if kind in HOLES:
        return _hole(fault, tap)
    if kind == "rnr" and "retry-rnr" not in fault.retry_kinds:  # the retries were another fault's
        return Expectation(allowed={"rnr-stall"})
    if kind in RNR:
        return Expectation(
            {"rnr-stall"}, {"timeout-retry"} if "retry-timeout" in fault.retry_kinds else set()
        )
    if kind == "pkey":  # unless b sends too, only one P_Key shows
        return Expectation({"pkey-mismatch"}, excused=set() if options["both"] else {"never-answered"})
    if kind == "short-timeout":  # far from the requester, a late answer looks like a lost one
        return Expectation({"needless-retry"}, excused=LOSS if tap != "a" or options["both"] else set())
    return _refusal(fault, evidence)


def _refusal(fault, evidence):
    """A responder that has refused a request answers nothing more, so requests may also go unanswered."""
    silence = SILENCE if RETRY_EXCEEDED in fault.statuses else set()
    if codes := _nak_codes(fault):
        return Expectation(codes, silence)
    # Because of another fault, the requester never took the NAK. It shows only at the taps that it reached.
    codes = {NAK_CODES[9], NAK_CODES[11]} if fault.kind == "short-receive" else {NAK_CODES[10]}
    if not fault.failures:  # it retries for ever, or the refused request was never sent
        return Expectation(allowed=codes | SILENCE if _was_sent(evidence, "fatal-nak") else set())
    return Expectation(codes, silence, set() if evidence["fatal-nak"]["seen"] else silence)


def _was_sent(evidence, kind):
    return evidence[kind]["seen"] + evidence[kind]["missed"] > 0


def _nak_codes(fault):
    return {NAK_CODES[status] for status in fault.statuses if status in NAK_CODES}


def _loss_codes(fault):
    return LOSS if "retry-timeout" in fault.retry_kinds else {"packet-loss"}


def _loss(fault, tap):
    allowed = (LOSS if fault.kind == "random-loss" else set()) | (SILENCE if fault.failures else set())
    # A lone request whose first copy the tap lacks leaves nothing there but a pause.
    unseen = {
        (hit["host"], hit["psn"])
        for hit in fault.hits
        if not fault.is_upstream(tap, hit["host"]) or tap in hit["missed_by"]
    }
    repeated = {(retry["host"], retry["psn"]) for retry in fault.retries}
    is_hidden = fault.retry_kinds == {"retry-timeout"} and repeated <= unseen
    return Expectation(_loss_codes(fault), allowed, {NOTHING} if is_hidden else set())


def _hole(fault, tap):
    """Beyond the fault, a tap may see only that the traffic stops."""
    failed = {failure["host"] for failure in fault.failures if failure["host"] in fault.senders}
    is_hidden = any(not fault.is_upstream(tap, host) for host in failed)
    return Expectation(
        SILENCE if fault.kind == "blackhole" else {"mtu-black-hole"},
        excused={"packet-loss", *SILENCE} | ({NOTHING} if is_hidden else set()),
    )


def _mtu_mismatch(fault, evidence):
    codes = _nak_codes(fault) | {"protocol-violation"}
    if evidence["fatal-nak"]["seen"]:  # even if another fault kept it from the requester
        codes.add(NAK_CODES[9])
    if not fault.failures and not fault.retries:
        return Expectation(allowed=codes)
    # A lone READ is answered in full, and the requester refuses the answer without a word. It would take a
    # later request's PSN to show that the requester counts with another MTU.
    is_lone = all(failure["open"] == 1 for failure in fault.failures)
    is_hidden = is_lone and not fault.retries and not _nak_codes(fault)
    return Expectation(codes, excused={NOTHING} if is_hidden else set())


def _wrong_first_psn(options):
    error = options["psn_error"]
    if error > 0:  # a small step looks like a loss from before the capture began
        return Expectation({"protocol-violation"}, excused=LOSS if error <= 100 else set())
    # The driver drops a READ or an atomic that it takes for a duplicate, and soon catches up with one PSN.
    is_plain = error < -1 and "read" not in options["op"] and "fetch" not in options["op"]
    excused = set() if is_plain else {NOTHING, NAK_CODES[9], *LOSS, *SILENCE}
    return Expectation({"protocol-violation"}, excused=excused)


def _excused_by_misses(fault, evidence):
    """Return what else a fault looks like if the sniffer missed every frame of a kind that tells it apart."""
    excused = set()
    if _nak_codes(fault) and missed_all(evidence, "fatal-nak"):
        excused |= {NOTHING}
    if fault.kind in RNR and missed_all(evidence, "rnr-nak"):
        excused |= {NOTHING, *LOSS}
    if fault.kind == "psn-behind" and missed_all(evidence, "sequence-nak"):
        excused |= {"never-answered"}
    if fault.kind == "corrupt" and missed_all(evidence, "damaged"):
        is_hidden = not evidence["repeat"]["seen"] or not fault.retries or _is_lone_request(fault)
        excused |= (LOSS if fault.retries else set()) | ({NOTHING} if is_hidden else set())
    if fault.kind == "reorder" and missed_all(evidence, "late"):
        excused |= LOSS
    if fault.retries and missed_all(evidence, "repeat") and not evidence["sequence-nak"]["seen"]:
        excused |= {NOTHING}
    return excused


def _is_lone_request(fault):
    hit = {(each["host"], each["psn"]) for each in fault.hits}
    return all(
        each["kind"] == "retry-timeout" and (each["host"], each["psn"]) in hit for each in fault.retries
    )
