"""ibscope diagnose"""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import click

from ibscope.cli import common, failing
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Diagnosis
    from ibscope.analysis.session.jobs import Work

_Diagnosis = TypeVar("_Diagnosis", bound="Diagnosis")


@click.command(epilog=f"{common.FILE_HELP} It may also be a log or a dump of counters.")
@common.files_argument
@common.read_file
@common.as_json
@click.option("--html", metavar="OUT", help="Also write a page with plots and ladders, for a ticket.")
@click.option(
    "--extract", metavar="OUT", help="Also write a small pcapng with the same findings as comments."
)
@common.force
@click.option(
    "--anonymize", is_flag=True, help="Report with made-up addresses, keys and file names, to share it."
)
@click.option(
    "--fail-on",
    metavar="WHAT",
    multiple=True,
    help="Exit with 1 on error, on warning or worse, or on a code; with 2 if inconclusive.",
)
@click.option("--ignore", metavar="CODE", multiple=True, help="Leave out a finding that is expected.")
@click.option("--link-speed", metavar="SPEED", help="Such as 100G. It gives pauses their length.")
@click.option("--log", metavar="FILE", help="Read this as a log, whatever it looks like.")
@click.option(
    "--complete", is_flag=True, help="Of several files: no sniffer missed any, so a missing packet was lost."
)
@click.option("-v", "--all", "everything", is_flag=True, help="Print every finding of every flow in full.")
@common.decode_as
def diagnose(
    files: tuple[str, ...],
    read_file: str | None,
    as_json: bool,
    html: str | None,
    extract: str | None,
    force: bool,
    anonymize: bool,
    fail_on: tuple[str, ...],
    ignore: tuple[str, ...],
    link_speed: str | None,
    log: str | None,
    complete: bool,
    everything: bool,
    decode_as: tuple[str, ...],
) -> None:
    """Say what went wrong in a capture or a log, where, and what to check.

    Several files are joined: rotated ones into one capture, and those from different points of a path
    to show between which two the packets were lost.

    Example: ibscope diagnose job.pcap nccl.log --html job.html

    Example: ibscope diagnose sender.pcap spine.pcap receiver.pcap
    """
    from ibscope.analysis.evidence import weighing
    from ibscope.analysis.evidence.inputs import Evidence
    from ibscope.report import logs, verdict
    from ibscope.units import parse_rate, several

    paths = [common.the_file(files[0] if files else None, read_file), *files[1:]]
    fatal = failing.words(fail_on, "--fail-on", failing.SEVERITIES)
    ignored = failing.words(ignore, "--ignore", ())
    speed = None if link_speed is None else parse_rate(link_speed)
    context, evidence = click.get_current_context(), Evidence()
    locations = evidence.captures_among(paths, context.with_resource(ExitStack()))
    if log is not None:
        evidence.read(log)
    pictures, wanted, copies = None, None, []
    extractor = None
    if html is None and extract is None:
        common.refuse_given("without --html or --extract", among=["force"])
    if extract is not None:
        from ibscope.analysis.extract.extractor import Extractor
        from ibscope.capture.kinds import PCAPNG

        if len(locations) != 1:
            raise IbscopeError("--extract takes one capture" + "; run it on each file" * bool(locations))
        if html is not None and os.path.realpath(html) == os.path.realpath(extract):
            raise IbscopeError("--html and --extract name the same file")
        small = common.output(extract, PCAPNG, [*paths, log], force, prints=True)
        extractor = Extractor(small, decode_as, speed, ignored)
    if html is not None:
        from ibscope.capture.kinds import HTML
        from ibscope.report.pictures import Pictures

        wanted = common.output(html, HTML, [*paths, log], force, prints=True)
        pictures = Pictures(ignored)
    if anonymize:
        from ibscope.traffic.rewrite.anonymized_copies import anonymized

        common.refuse_given("with --anonymize, since the log names the real addresses", among=["log"])
        if evidence.consulted:
            raise IbscopeError(
                f"{evidence.consulted[0].name}: --anonymize takes captures, and no logs or counters"
            )
        copies = context.with_resource(
            anonymized(locations, decode_as, common.showing_progress, common.notice)
        )
        locations = [each.path for each in copies]
    screen = common.screen()
    tables = []

    def weighed(found: _Diagnosis) -> _Diagnosis:
        return _without(weighing.beside(found, evidence) if evidence.consulted else found, ignored)

    if not locations:
        common.refuse_given("without a capture", among=["complete", "decode_as", "link_speed"])
        diagnosis, damage = _without(weighing.alone(evidence), ignored), None
        name = logs.title(evidence.consulted)
        text = verdict.as_json(diagnosis) if as_json else verdict.as_text(diagnosis, name, screen, everything)
    elif len(locations) == 1:
        from ibscope.analysis.passes import Passes

        common.refuse_given("with one capture", among=["complete"])
        passes = Passes(locations[0], decode_as)
        passes.name = copies[0].name if copies else passes.name
        with common.showing_progress(passes):
            draw, cut = pictures.draw if pictures else None, extractor.cut if extractor else None
            diagnosis = weighed(passes.diagnose(speed, evidence, draw, cut=cut))
        name, damage = passes.name, passes.damage
        text = verdict.as_json(diagnosis) if as_json else verdict.as_text(diagnosis, name, screen, everything)
    else:
        from ibscope.analysis.joining.join import Join
        from ibscope.report import joined

        join = Join(locations, decode_as, complete)
        for file, copy in zip(join.files, copies, strict=False):
            file.name = copy.name
        whole = weighed(_with_progress(join.run(speed, evidence)))
        diagnosis, name, damage = whole, joined.title(whole), join.damage
        text = joined.as_json(whole) if as_json else joined.as_text(whole, screen, everything)
        if pictures and len(join.captures) == 1:
            pictures.draw(whole, join.captures[0].labelled())
        elif pictures:
            diagnosis, tables = joined.shortened(whole), joined.tables(whole)
    common.emit(text)
    if extractor:
        share = f"{extractor.extract.packets:,} of {several(diagnosis.packets, 'packet')}"
        outcome = "the same" if extractor.extract.is_verified else "other"
        common.notice(f"{extract} has {share}, and gives {outcome} findings")
    if wanted and pictures:
        from ibscope.capture.output import open_output
        from ibscope.report.page import page

        with open_output(wanted) as output:
            output.write(page(diagnosis, name, pictures, tables).encode(errors="replace"))
    if damage := next((each.damage for each in copies if each.damage), damage):
        raise damage
    if cut_short := next((each for each in evidence.consulted if each.damage), None):
        raise IbscopeError(f"{cut_short.name}: {cut_short.damage}")
    if fatal and diagnosis.verdict == "inconclusive":
        sys.exit(failing.INCONCLUSIVE)
    if failing.is_met(fatal, ((each.code, each.severity) for each in diagnosis.findings)):
        sys.exit(failing.CHECK_FAILED)


def _without(diagnosis: _Diagnosis, ignored: set[str]) -> _Diagnosis:
    return replace(diagnosis, findings=[each for each in diagnosis.findings if each.code not in ignored])


def _with_progress(work: "Work[_Diagnosis]") -> _Diagnosis:
    from ibscope.analysis.session.jobs import finished

    with common.running_total(lambda share: f"joining: {share or 0:.0%}") as show:
        return finished(work, show)
