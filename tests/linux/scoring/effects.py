"""Shares out the retries and failures in rxe-sim's ground truth among the faults that caused them."""

from dataclasses import dataclass

from scoring.judging import RETRY_EXCEEDED
from scoring.simulator import MISCONFIGURED, PASSING


@dataclass
class Effects:
    """One fault, the packets that it hit, and what came of that. The lists hold rxe-sim's events."""

    kind: str
    half: str | None
    senders: str
    hits: list[dict]
    retries: list[dict]
    failures: list[dict]

    @property
    def statuses(self):
        return {failure["status"] for failure in self.failures}

    @property
    def retry_kinds(self):
        return {retry["kind"] for retry in self.retries}

    def is_upstream(self, tap, sender):
        """Say whether a sender's packets pass the tap before they reach the fault."""
        return tap == sender or (tap == "m" and self.half != sender)


def effects_of(kinds, options, truth):
    events = truth["events"]
    retries = [event for event in events if event["kind"].startswith("retry-")]
    failures = [event for event in events if event["kind"] == "send-failed"]
    faults = [
        Effects(
            kind,
            options.get(f"half{suffix}"),
            options.get(f"from{suffix}", ""),
            [event for event in events if event.get("fault") == number],
            retries,
            failures,
        )
        for number, (kind, suffix) in enumerate(zip(kinds, ("", "2"), strict=False), 1)
    ]
    if len(faults) == 2:
        _share_out(*faults, events)
    return faults


def _share_out(first, second, events):
    """Leave each passing fault only the retries that are surely its own, and the first fault the failures."""
    blamed = list(_blamed_retries(events))
    second.failures = []
    second.retries = [retry for retry, fault in blamed if fault == 2 and first.kind not in MISCONFIGURED]
    if first.kind in PASSING:
        first.retries = [retry for retry, fault in blamed if fault == 1]
    elif first.kind not in MISCONFIGURED:
        first.retries = [retry for retry in first.retries if retry not in second.retries]


def _blamed_retries(events):
    """Yield each retry with the fault that hit the first packet which the retry covers.

    A retry is left out if it follows an RNR NAK, or if its requester gave up before it got any further.
    """
    gave_up = {_requester(event) for event in events if event.get("status") == RETRY_EXCEEDED}
    last_psns = {_requester(event): event["psn"] for event in events if event["kind"].startswith("retry-")}
    hits = {}  # for each requester, since its last retry
    for event in events:
        requester = _requester(event)
        if event.get("fault") and event["kind"] != "duplicate":
            hits.setdefault(requester, []).append(event)
        elif event["kind"].startswith("retry-"):
            ahead = [((hit["psn"] - event["psn"]) % 2**24, hit["fault"]) for hit in hits.pop(requester, ())]
            covered = [(distance, fault) for distance, fault in ahead if distance < 2**23]
            is_stuck = requester in gave_up and event["psn"] == last_psns[requester]
            if covered and event["kind"] != "retry-rnr" and not is_stuck:
                yield event, min(covered)[1]


def _requester(event):
    host = event["host"] if event.get("is_request", True) else {"a": "b", "b": "a"}[event["host"]]
    return host, event["connection"]
