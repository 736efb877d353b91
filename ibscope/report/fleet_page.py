"""A fleet's verdict as one HTML page that loads nothing and runs nothing."""

from ibscope.analysis.fleet.results import Fleet
from ibscope.analysis.host_rings import place
from ibscope.codes import TITLES
from ibscope.report import fleet as words
from ibscope.report import verdict
from ibscope.report.heat_map import heat_map, hosts_per_cell
from ibscope.report.templating import render

_MOST_ROWS = 25
_MOST_PROBLEMS = 200
_MOST_RINGS = 16
_CLOSE_HOSTS = 24


def page(fleet: Fleet, name: str) -> str:
    hosts = sorted((host.address for host in fleet.hosts), key=place)
    accused = [host.address for host in fleet.hosts if host.accused]
    faulty = [pair for pair in fleet.pairs if pair.faults]
    close = words.closest(fleet, faulty, _CLOSE_HOSTS) if faulty and hosts_per_cell(hosts) > 1 else []
    problems = [(each.capture, each.reason) for each in fleet.problems]
    problems += [("", lost) for lost in fleet.lost_workers]
    logged = [text for text, _ in verdict.paragraphs(fleet.evidence) if text] if fleet.evidence else []
    return render(
        "fleet.html",
        name=name,
        headline=words.headline(fleet),
        overview=words.overview(fleet),
        statements=[*words.statements(fleet, _MOST_RINGS), *logged],
        hosts_per_cell=hosts_per_cell(hosts),
        whole_map=hosts and heat_map(hosts, fleet.pairs, accused),
        close_map=close and heat_map(close, fleet.pairs, accused),
        tables=words.tables(fleet, _MOST_ROWS),
        findings=fleet.findings,
        titles=TITLES,
        problems=problems[:_MOST_PROBLEMS],
        more_problems=len(problems[_MOST_PROBLEMS:]),
    )
