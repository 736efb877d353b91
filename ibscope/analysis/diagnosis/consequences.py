"""The one table of which finding explains which, so that a report leads with the root cause."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ibscope.analysis.diagnosis.findings import NOTE, Finding, as_consequence

_RETRIES = {"packet-loss", "timeout-retry", "needless-retry", "reordering"}
_STALLS = {"never-answered", "stopped-answering", "mtu-black-hole"}
_BLIND_SPOTS = {"capture-drop", "capture-one-way"}

# A root, by its `details.cause` or else its code, and the codes that it explains on the same connection.
EXPLAINS = {
    "initial_psn": {
        *_RETRIES,
        *_STALLS,
        *_BLIND_SPOTS,
        "nak-invalid-request",
        "psn-reuse",
        "protocol-violation",
    },
    "path_mtu": {*_RETRIES, *_STALLS, *_BLIND_SPOTS, "psn-reuse", "protocol-violation"},
    "first_request_ignored": _RETRIES,
    "nak-invalid-request": {"protocol-violation"},
    "mtu_black_hole": _RETRIES | {"capture-drop"},
}
# These make the connection look as if it had the other faults, which it has not. So those are left out.
_IMITATORS = ("initial_psn", "path_mtu")


class Root(NamedTuple):
    """A finding whose consequences show on more flows than its own, because they could not be paired."""

    finding: Finding
    flows: Collection[int | None]


def _name(finding: Finding) -> str:
    cause = finding.details.get("cause")
    return str(cause) if cause in EXPLAINS else finding.code


def with_roots_first(roots: list[Root], others: Iterable[Finding]) -> Iterator[Finding]:
    """Turn each finding that another explains into a note that names its cause."""
    others = list(others)
    by_flow: dict[int | None, list[Finding]] = {}
    plain = (Root(each, [each.flow]) for each in others if each.flow and each.severity != NOTE)
    for root, flows in (*roots, *plain):
        for flow in flows if _name(root) in EXPLAINS else ():
            by_flow.setdefault(flow, []).append(root)
    yield from (root.finding for root in roots)
    for each in others:
        cause = next(
            (root for root in by_flow.get(each.flow, ()) if each.code in EXPLAINS[_name(root)]), None
        )
        if cause is None:
            yield each
        elif _name(cause) not in _IMITATORS:
            yield as_consequence(each, cause.code)
