"""Recognises dumps of counters, and pairs the readings of each port."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.evidence.counters import readings
from ibscope.analysis.evidence.counters.changes import Values
from ibscope.analysis.evidence.counters.formats import (
    ethtool,
    ibqueryerrors,
    ibstat,
    perfquery,
    rdma,
    sonic,
    sysfs,
)
from ibscope.analysis.evidence.counters.meanings import PLAIN, UNKNOWN_ERROR, meaning
from ibscope.analysis.evidence.counters.verdicts import Verdicts

# A line belongs to the first of these that understands it.
_FORMATS = (rdma, sonic, ibqueryerrors, ibstat, perfquery, sysfs, ethtool)
_TELLING = (readings.STATE, readings.UNREADABLE, readings.OMITS_ZEROS)
_LONGEST_LINE = 1 << 20
_MOST_OMITTED = 100  # counters of a port that are filled in as zero; ibqueryerrors knows far fewer
_LAUNCHER = re.compile(r"(\[?[\w.,@-]{1,64}\]?(?:<stdout>)?):(?: |$)")


@dataclass(frozen=True)
class Dump:
    name: str
    format: str
    understood: int
    unread: int
    doubtful: list[int]  # the numbers of unread lines that may hold an error counter
    tables: dict[tuple[str, str], list[dict[str, int | str | None]]]  # by port and table, in their order


def read_dump(name: str, lines: list[str]) -> Dump | None:
    """Return the dump, unless most of the lines are something else."""
    lines = [line[:_LONGEST_LINE].strip() for line in lines]
    prefixes = [_LAUNCHER.match(line) for line in lines]
    is_prefixed = all(prefix or not line for prefix, line in zip(prefixes, lines, strict=True))
    if (dump := _read(name, lines, range(1, len(lines) + 1))) or not is_prefixed:
        return dump
    # pdsh and its like put the host before each line, and mix the lines of their hosts.
    hosts: dict[str, dict[int, str]] = defaultdict(dict)
    for number, prefix in enumerate(prefixes, 1):
        if prefix:
            hosts[f"{prefix[1]} "][number] = prefix.string[prefix.end() :].strip()
    parts = {host: _read(name, list(own.values()), list(own), host) for host, own in hosts.items()}
    dumps = [each for each in parts.values() if each]
    failed = [number for host, each in parts.items() if not each for number in hosts[host]]
    if (understood := sum(each.understood for each in dumps)) <= len(failed):
        return None
    return Dump(
        name,
        dumps[0].format,
        understood,
        len(failed) + sum(each.unread for each in dumps),
        sorted([*failed, *(number for each in dumps for number in each.doubtful)]),
        {key: series for each in dumps for key, series in each.tables.items()},
    )


def _read(name: str, lines: list[str], numbers: Sequence[int], host: str = "") -> Dump | None:
    tables: dict[tuple[str, str], list[dict[str, int | str | None]]] = {}
    rest, formats, understood = list(lines), [], 0
    for format in _FORMATS:
        found = list(format.read(rest))
        if not any(each.name in _TELLING or _is_known(each.name) for each in found):
            continue
        formats.append(format.NAME)
        for each in found:
            understood += bool(rest[each.line])
            rest[each.line] = ""
            if each.name:
                series = tables.setdefault((host + each.port, f"{format.NAME} {each.table}"), [{}])
                series += [{}] * (each.name in series[-1])
                series[-1][each.name] = each.value
    unread = {number: line for number, line in zip(numbers, rest, strict=True) if line}
    # The complaints of infiniband-diags can outnumber its results.
    if not formats or understood < sum(not line.startswith("ibwarn: ") for line in unread.values()):
        return None
    doubtful = [
        number
        for number, line in unread.items()
        if "ibqueryerrors" not in line
        and any(meaning(word).kind not in PLAIN for word in re.findall(r"\w+", line))
    ]
    return Dump(name, ", ".join(formats), understood, len(unread), doubtful, tables)


def _is_known(name: str) -> bool:
    return bool(meaning(name).kind) and meaning(name) is not UNKNOWN_ERROR


def _port_name(port: str, file: str) -> str:
    """Name an interface that its dump leaves unnamed by its host, or else by its file."""
    host, unnamed, number = port.partition(ethtool.UNNAMED)
    if not unnamed:
        return port
    return f"{unnamed}{number} " + (f"of {host.strip()}" if host else f"in {file}")


def judge(dumps: list[Dump]) -> tuple[list[Finding], str]:
    """Return the findings of dumps in the order of their taking, and why they could hide a fault, if so."""
    verdicts = Verdicts()
    series: dict[tuple[str, str], list[Values]] = defaultdict(list)
    whole = [each for each in dumps if any(readings.OMITS_ZEROS in one[0] for one in each.tables.values())]
    listed = {key for dump in dumps for key in dump.tables if key[1].startswith(ibqueryerrors.NAME)}
    for dump in dumps:
        for key in [*dump.tables, *sorted(listed - set(dump.tables) if dump in whole else ())]:
            series[key] += dump.tables.get(key, [{}])
        if dump.doubtful:
            verdicts.doubt(
                dump.name, f"line {dump.doubtful[0]:,} may tell of an error, and was not understood"
            )
    files = {key: dump.name for dump in dumps for key in dump.tables}
    guids = {port: {each.get(readings.GUID) for each in values} for (port, _), values in series.items()}
    for key, values in series.items():
        port = _port_name(key[0], files[key])
        if key in listed:
            names = dict.fromkeys(name for each in values for name in each if meaning(name).kind not in PLAIN)
            zeros = dict.fromkeys(list(names)[:_MOST_OMITTED], 0)
            values = [{**zeros, **each} for each in values]
        if len(guids.get(port.rpartition(" port ")[0], ())) > 1:
            verdicts.doubt(port, "the dumps are of different adapters")
            for each in values:
                verdicts.take(port, [each])
        else:
            verdicts.take(port, values)
    return verdicts.findings(), verdicts.why_inconclusive(len(whole) > 1)
