"""ibscope fleet"""

import logging
import sys
from typing import TYPE_CHECKING

import click

from ibscope.cli import common, failing
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.analysis.fleet.inputs import Input
    from ibscope.analysis.fleet.results import Fleet

_SHOWN_PROBLEMS = 10
_NO_RDMA = "capture-no-rdma"


def _progress(counts: tuple[int, int]) -> str:
    return f"{counts[0]:,} of {counts[1]:,} captures"


def _usual_cache() -> str | None:
    """Return the default cache folder, or None if it cannot be made, as in a cluster's read-only home."""
    from ibscope.analysis.fleet.cache import default_folder, make_default_folder

    try:
        return str(make_default_folder())
    except OSError as error:
        common.notice(f"{default_folder()}: {error.strerror}; no summary is kept for a rerun, see --cache")
        return None


def _fatal(given: tuple[str, ...]) -> set[str]:
    fatal = failing.words(given, "--fail-on", (*failing.SEVERITIES, "accused"))
    for word in sorted(fatal - {_NO_RDMA, "capture-damaged"}):
        if word == "note" or word.startswith("capture-"):
            raise IbscopeError(f"--fail-on {word}: fleet keeps no notes; `ibscope diagnose` has them")
    return fatal


def _fails(found: "Fleet", fatal: set[str]) -> bool:
    findings = [(each.code, each.severity) for each in found.findings]
    findings += [(_NO_RDMA, "warning") for each in found.problems if each.kind == "no-rdma"]
    return failing.is_met(fatal, findings) or (
        "accused" in fatal and any(each.accused for each in found.hosts)
    )


@click.command(epilog="PATH is a capture, a log, a folder, a quoted glob, or an fsspec URL of any of them.")
@click.argument("paths", metavar="PATH...", nargs=-1)
@common.as_json
@click.option("--html", metavar="OUT", help="Also write a page with a heat map.")
@common.force
@click.option(
    "--fail-on",
    metavar="WHAT",
    multiple=True,
    help="Exit with 1 on error, on warning or worse, on a code, or if a host is accused.",
)
@click.option("-v", "--all", "everything", is_flag=True, help="List every host and pair that has a fault.")
@click.option(
    "--workers", metavar="N", type=int, help="Processes on this machine; by default one for each core."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster's workers instead.")
@click.option(
    "--on-workers", is_flag=True, help="PATH is on each Dask worker's own disk, not on a shared one."
)
@click.option(
    "--rail-prefix",
    metavar="BITS",
    type=int,
    help="A rail is a subnet this long; by default 24, or 64 for IPv6.",
)
@click.option(
    "--cache",
    metavar="FOLDER",
    help="Where summaries are kept for a rerun; by default ~/.cache/ibscope/fleet.",
)
@click.option("--no-cache", is_flag=True, help="Read every capture again, and keep nothing.")
@click.option(
    "--hosts",
    metavar="FILE",
    help="Names and ranks for the table of steps: ADDRESS NAME [RANK] on each line.",
)
@common.decode_as
def fleet(
    paths: tuple[str, ...],
    as_json: bool,
    html: str | None,
    force: bool,
    fail_on: tuple[str, ...],
    everything: bool,
    workers: int | None,
    scheduler: str | None,
    on_workers: bool,
    rail_prefix: int | None,
    cache: str | None,
    no_cache: bool,
    hosts: str | None,
    decode_as: tuple[str, ...],
) -> None:
    """Find the bad host, pair or rail among many captures.

    Example: ibscope fleet captures/ --html fleet.html
    """
    from ibscope.analysis.fleet.gathering import survey_fleet
    from ibscope.analysis.fleet.inputs import without_password
    from ibscope.capture.kinds import HTML
    from ibscope.report import fleet as report

    fatal = _fatal(fail_on)
    if cache is not None and no_cache:
        raise IbscopeError("give either --cache or --no-cache")
    if paths:
        common.the_file(paths[0], None)  # says so if the engine is slow
    logging.disable(logging.CRITICAL)  # Dask logs tracebacks for what is reported here in a line

    if html is None:
        common.refuse_given("without --html", among=["force"])
    wanted = None if html is None else common.output(html, HTML, [*paths, hosts], force, prints=True)

    def check_output(captures: "list[Input]") -> None:
        nonlocal wanted
        if html is not None:
            wanted = common.output(
                html, HTML, [each.location.removeprefix("file://") for each in captures], force
            )

    folder = None if no_cache else cache or _usual_cache()
    with common.running_total(_progress) as show:
        found = survey_fleet(
            paths,
            workers=workers,
            scheduler=scheduler,
            on_workers=on_workers,
            cache=folder,
            rail_prefix=rail_prefix,
            decode_as=decode_as,
            hosts=hosts,
            on_inputs=check_output,
            on_progress=show,
        )
    if as_json:
        common.emit(report.as_json(found))
    else:
        common.emit(report.as_text(found, common.screen(), everything))
    for notices in (found.lost_workers, [f"{each.capture}: {each.reason}" for each in found.problems]):
        shown = notices if everything else notices[:_SHOWN_PROBLEMS]
        for notice in shown:
            common.notice(notice)
        if len(shown) < len(notices):
            common.notice(f"and {len(notices) - len(shown):,} more; --all lists them")
    if wanted:
        from ibscope.capture.output import open_output
        from ibscope.report.fleet_page import page

        with open_output(wanted) as output:
            output.write(
                page(found, without_password(paths[0]) + " …" * bool(paths[1:])).encode(errors="replace")
            )
    if any(problem.kind in ("unread", "damaged") for problem in found.problems):
        sys.exit(common.BAD_INPUT)
    if fatal and found.verdict == "inconclusive":
        sys.exit(failing.INCONCLUSIVE)
    if _fails(found, fatal):
        sys.exit(failing.CHECK_FAILED)
