"""A fleet's verdict as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ibscope.analysis.fleet.results import Fleet, Pair, Pattern, Ring
from ibscope.analysis.host_rings import named, place
from ibscope.analysis.performance.collectives import tables as steps_tables
from ibscope.analysis.performance.collectives.results import Steps
from ibscope.report import logs, verdict
from ibscope.report.columns import aligned
from ibscope.report.documents import as_object, long_document
from ibscope.report.verdict import Screen
from ibscope.terminal import printable
from ibscope.units import several

_SHOWN_ROWS = 5
_SHOWN_RINGS = 4
_RING_HOSTS = 8
_STEP_HOSTS = 16
_SHOWN_KINDS = 3
_MATRIX_HOSTS = 16
_BOLD = "1"
_MARKS = {"yes": "+", "partly": "~", "no": "X", None: "?"}


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: list[Sequence[str]]
    left_out: int
    needs_title: bool = False  # the headings do not say it all


def overview(fleet: Fleet) -> str:
    cached = f" ({fleet.cached:,} from an earlier run)" if fleet.cached else ""
    unread = sum(problem.kind == "unread" for problem in fleet.problems)
    return (
        f"{several(fleet.captures, 'capture')}{cached}: {several(len(fleet.hosts), 'host')},"
        f" {several(fleet.connections, 'connection')}, {several(fleet.packets, 'RDMA packet')}."
        + (f" {unread:,} more could not be read." if unread else "")
    )


def _collectives(fleet: Fleet) -> list[Steps]:
    return [fleet.steps, *fleet.other_steps] if fleet.steps else []


def headline(fleet: Fleet) -> str:
    names = {
        host.address: f" ({printable(host.name)})"
        for steps in _collectives(fleet)
        for host in steps.hosts
        if host.name
    }
    accused = [named(host.address) + names.get(host.address, "") for host in fleet.hosts if host.accused]
    if accused:
        more = f" and {len(accused) - 3:,} more" if accused[3:] else ""
        return f"Look at {', '.join(accused[:3])}{more}."
    if incast := next((each for each in fleet.findings if each.code == "incast"), None):
        return f"Incast: {incast.summary.partition('. ')[0]}."
    if fleet.patterns:
        return "The faults have something in common."
    faulty = {frozenset((pair.source, pair.destination)) for pair in fleet.pairs if pair.faults}
    if len(faulty) > 1 and (shared := frozenset.intersection(*faulty)):
        return f"{named(min(shared))} is in every faulty pair, but that could be chance."
    if fleet.pairs and (worst := fleet.pairs[0]).faults:
        return (
            f"The worst is from {named(worst.source)} to {named(worst.destination)}. No pattern beats chance."
        )
    logged = fleet.evidence
    if (
        logged
        and logged.evidence
        and (logged.verdict == "faulty" or (logged.evidence.doubt and not fleet.findings))
    ):
        return printable(logged.headline)
    if fleet.verdict == "faulty":
        return "There are faults, but on no pair of hosts."
    if fleet.verdict == "healthy":
        return "No fault found."
    if not fleet.hosts:
        return "Inconclusive: no RDMA connection found."
    if fleet.problems:
        return f"Inconclusive: {several(len(fleet.problems), 'capture')} could not be judged."
    return "Inconclusive: the captures have defects of their own."


def pattern_words(pattern: Pattern) -> str:
    odds = f"1 in {1 / pattern.chance:,.0f}" if pattern.chance >= 1e-6 else "under 1 in a million"
    return f"{pattern.summary} By chance: {odds}."


def ring_words(ring: Ring) -> str:
    hosts = [named(host) for host in ring.hosts]
    if len(hosts) > _RING_HOSTS:
        middle = ring.hosts.index(ring.straggler) if ring.straggler else 1
        hosts = ["…", *(hosts[(middle + step) % len(hosts)] for step in (-1, 0, 1)), "…"]
    else:
        hosts.append(hosts[0])
    return f"Ring of {len(ring.hosts):,}: {' → '.join(hosts)}. {ring.summary}"


def statements(fleet: Fleet, most_rings: int | None) -> Iterator[str]:
    yield from map(pattern_words, fleet.patterns)
    shown = [
        ring for index, ring in enumerate(fleet.rings) if ring.straggler or index < (most_rings or index + 1)
    ]
    yield from map(ring_words, shown)
    if len(shown) < len(fleet.rings):
        yield f"And {several(len(fleet.rings) - len(shown), 'more ring')} with no straggler found."
    in_rings = {host for ring in fleet.rings for host in ring.hosts}
    for index, steps in enumerate(_collectives(fleet)):
        if steps.hosts[0].address not in in_rings and (steps.culprits or index < (most_rings or index + 1)):
            yield steps.summary


def fault_words(faults: Mapping[str, int]) -> str:
    kinds = sorted(faults, key=lambda kind: -faults[kind])
    more = f" and {len(kinds) - _SHOWN_KINDS} more" if kinds[_SHOWN_KINDS:] else ""
    return ", ".join(f"{kind} ×{faults[kind]:,}" for kind in kinds[:_SHOWN_KINDS]) + more


def tables(fleet: Fleet, most: int | None) -> Iterator[Table]:
    """Yield the tables of steps, and of what has faults. A single rail gets no table."""
    for steps in _collectives(fleet)[: most and _SHOWN_RINGS]:
        title, headings, members, _ = steps_tables.table(steps, most and max(most, _STEP_HOSTS))
        yield Table(title, headings, [row.cells for row in members], len(steps.hosts) - len(members), True)
    hosts = [
        (
            named(host.address),
            f"{host.score:.2f}",
            f"{host.faulty_peers:,} of {host.peers:,}",
            fault_words(host.faults),
        )
        for host in fleet.hosts
        if host.score
    ]
    pairs = [
        (
            f"{named(pair.source)} → {named(pair.destination)}",
            f"{pair.score:.2f}",
            f"{pair.packets:,}",
            pair.answered or "",
            fault_words(pair.faults),
        )
        for pair in fleet.pairs
        if pair.faults
    ]
    rails = [
        (rail.subnet, f"{rail.hosts:,}", f"{rail.faulty_pairs:,} of {rail.pairs:,}", fault_words(rail.faults))
        for rail in fleet.rails
        if len(fleet.rails) > 1 and fleet.rails[0].faulty_pairs
    ]
    findings = [(each.code, each.severity, f"{each.captures:,}", each.example) for each in fleet.findings]
    for title, headings, rows in (
        ("Hosts", ("Host", "Score", "Faulty peers", "Faults"), hosts),
        ("Pairs", ("Pair", "Score", "Packets", "Answered", "Faults"), pairs),
        ("Rails", ("Rail", "Hosts", "Faulty pairs", "Faults"), rails),
        ("Findings", ("Finding", "Severity", "Captures", "Worst in"), findings),
    ):
        if rows:
            yield Table(title, headings, list(rows[:most]), len(rows) - len(rows[:most]))


def closest(fleet: Fleet, pairs: Sequence[Pair], most: int) -> list[str]:
    """Choose a small matrix's hosts: all if they fit, or else those of the first pairs and their peers."""
    if len(fleet.hosts) <= most:
        return sorted((host.address for host in fleet.hosts), key=place)
    hosts = dict.fromkeys(host for pair in pairs for host in (pair.destination, pair.source))
    peers = (
        host
        for pair in fleet.pairs
        if pair.source in hosts or pair.destination in hosts
        for host in (pair.source, pair.destination)
    )
    return sorted(list(hosts | dict.fromkeys(peers))[:most], key=place)


def _matrix(fleet: Fleet, everything: bool) -> Iterator[str]:
    silent = [pair for pair in fleet.pairs if pair.answered in ("no", "partly")]
    answered = sum(pair.answered == "yes" for pair in fleet.pairs)
    if answered or silent:
        never = sum(pair.answered == "no" for pair in silent)
        yield (
            f"\nAnswered: {several(answered, 'pair')} fully, {len(silent) - never:,} partly, {never:,} not at"
            " all.\n"
        )
    hosts = closest(fleet, silent, _MATRIX_HOSTS)
    if not hosts or not (silent or everything):
        return
    asked = {(pair.source, pair.destination): _MARKS[pair.answered] for pair in fleet.pairs}
    rows = [
        [f"{number:2} {named(source)}", *(asked.get((source, destination), " ") for destination in hosts)]
        for number, source in enumerate(hosts, 1)
    ]
    yield from aligned(
        [["   From, to", *map(str, range(1, len(hosts) + 1))], *rows], range(1, len(hosts) + 1)
    )
    some = f"; {len(hosts)} of {len(fleet.hosts):,} hosts" if len(hosts) < len(fleet.hosts) else ""
    yield f"+ answered, ~ partly, X never, ? no answer due or seen{some}\n"


def as_text(fleet: Fleet, screen: Screen, everything: bool) -> Iterator[str]:
    if fleet.captures:
        yield from _captures_text(fleet, screen, everything)
    if (logged := fleet.evidence) and logged.evidence:
        yield "\n" * bool(fleet.captures)
        # Beside captures, the verdict is theirs too, and was printed above.
        name = logs.title(logged.evidence.inputs)
        yield from verdict.as_text(logged, name, screen, everything, has_headline=not fleet.captures)


def _captures_text(fleet: Fleet, screen: Screen, everything: bool) -> Iterator[str]:
    lines = [screen.styled(headline(fleet), _BOLD), *screen.wrapped(overview(fleet), "")]
    for statement in statements(fleet, None if everything else _SHOWN_RINGS):
        lines += ["", *screen.wrapped(statement, "")]
    yield "\n".join(lines) + "\n"
    for table in tables(fleet, None if everything else _SHOWN_ROWS):
        headings, *rows = aligned(
            [table.headings, *([printable(cell) for cell in row] for row in table.rows)]
        )
        title = "".join(f"{line}\n" for line in screen.wrapped(table.title, "")) * table.needs_title
        yield "\n" + title + screen.styled(headings.rstrip(), _BOLD) + "\n"
        yield from rows
        yield f"and {table.left_out:,} more; --all lists them\n" if table.left_out else ""
    yield from _matrix(fleet, everything)


def as_json(fleet: Fleet) -> Iterator[str]:
    fields = {"headline": headline(fleet), **(as_object(fleet) or {})}
    if logged := fleet.evidence:
        fields["evidence"] = {
            "headline": logged.headline,
            **(as_object(logged.evidence) or {}),
            "findings": logged.findings,
        }
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    return long_document({name: value for name, value in fields.items() if name not in lists}, **lists)
