"""ibscope test"""

import contextlib
import sys
from typing import TYPE_CHECKING

import click

from ibscope.cli import common, peering
from ibscope.cli.sending import DURATION
from ibscope.errors import IbscopeError
from ibscope.report.documents import document
from ibscope.traffic.scenario.schema import LIVE_CARRIERS

if TYPE_CHECKING:
    from ibscope.traffic.conformance.catalog import Case
    from ibscope.traffic.conformance.verdicts import Result


@click.command()
@click.argument("scenario", metavar="[SCENARIO]", required=False)
@click.option("-i", "--interface", "port_name", metavar="PORT", help="The port to send on.")
@click.option("--target", "address", metavar="ADDRESS", help="The device to test; by default the scenario's.")
@click.option(
    "--program",
    metavar="NAME",
    default="ibscope",
    help=f"Its server: {peering.PROGRAM_HELP}. A device that only sends is manual-requester.",
)
@click.option("--carrier", type=click.Choice(LIVE_CARRIERS), help="By default rocev2.")
@click.option(
    "--port",
    type=click.IntRange(1, 0xFFFF),
    metavar="N",
    help="The RDMA-CM or TCP port; by default the program's.",
)
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="Such as mtu=4096, vlan=7 or dscp=26."
)
@click.option("--case", "patterns", metavar="NAME", multiple=True, help="Only this case, or such as 'cm-*'.")
@click.option("--load", "files", metavar="FILE", multiple=True, help="Add the cases of a Python file.")
@click.option(
    "--restart", metavar="COMMAND", help="A shell command that starts the server anew before each case."
)
@click.option(
    "--timeout", type=DURATION, metavar="TIME", default="2s", help="How long an answer may take; 2s."
)
@click.option("--strict", is_flag=True, help="Also fail a device for lacking what is optional, such as CNPs.")
@click.option("--captures", metavar="FOLDER", help="Write each case's packets there, as NAME.pcapng.")
@click.option("--junit", metavar="OUT", help="Also write JUnit XML.")
@common.force
@click.option("--list", "lists", is_flag=True, help="Print the cases and their rules, and send nothing.")
@common.as_json
def test(
    scenario: str | None,
    port_name: str | None,
    address: str | None,
    program: str,
    carrier: str | None,
    port: int | None,
    settings: tuple[str, ...],
    patterns: tuple[str, ...],
    files: tuple[str, ...],
    restart: str | None,
    timeout: int,
    strict: bool,
    captures: str | None,
    junit: str | None,
    force: bool,
    lists: bool,
    as_json: bool,
) -> None:
    """Test how a NIC or an FPGA keeps the rules of RoCE or iWARP.

    The target runs `ibscope serve` or a stock server. SCENARIO gives the connection's settings.
    The exit status is 1 if a case fails, and 2 if none applies.

    \b
    Examples:
      ibscope test -i eth1 --target 192.0.2.2 --captures cases --junit report.xml
      ibscope test -i eth1 --target 192.0.2.2 --program ib_write_bw --restart ./restart.sh
    """
    from ibscope.capture.kinds import JUNIT
    from ibscope.capture.output import open_output
    from ibscope.report import conformance as report
    from ibscope.traffic.conformance import capture_folder, catalog
    from ibscope.traffic.conformance.settings import read_settings
    from ibscope.traffic.conformance.suite import unjudged
    from ibscope.traffic.conformance.target import Target
    from ibscope.traffic.conformance.verdicts import FAIL, NOT_APPLICABLE

    cases = catalog.cases(patterns, files)
    if lists:
        common.refuse_given("with --list", other_than=["lists", "patterns", "files", "as_json"])
        objects = {"cases": [report.case_object(each) for each in cases]}
        common.emit([document(objects), "\n"] if as_json else report.listing(cases))
        return
    if not port_name or not (address or scenario):
        raise IbscopeError("name the port and the device, as in -i eth1 --target 192.0.2.2")
    if junit == "-":
        raise IbscopeError("--junit takes a file, since the results are printed")
    if not junit and not captures:
        common.refuse_given("without --junit or --captures", among=["force"])
    wanted = common.output(junit, JUNIT, [*files, scenario], force) if junit else None
    earlier = capture_folder.earlier_run(captures, cases, force) if captures else []
    results: list[Result] = []
    interruption = None
    with contextlib.ExitStack() as cleanup:
        xml = cleanup.enter_context(open_output(wanted)) if wanted else None
        target = Target(
            port_name,
            address,
            scenario=scenario,
            program=program,
            carrier=carrier,
            port=port,
            restart=restart,
            timeout_ns=timeout,
            strict=strict,
            settings=read_settings(settings),
        )
        try:
            cleanup.enter_context(target)
            if target.warning:
                common.notice(target.warning)
            for result in capture_folder.run_saving(target, cases, captures, earlier):
                results.append(result)
                if not as_json:
                    _show(result, cases, is_first=len(results) == 1)
        except (KeyboardInterrupt, SystemExit) as error:  # the latter is SIGTERM or SIGHUP
            interruption = error
        judged = {each.name for each in results}
        left = [
            unjudged(each, "not run: the test was interrupted") for each in cases if each.name not in judged
        ]
        results += left
        if xml:
            xml.write(report.junit(results, target.address))
    common.emit([report.as_json(results) if as_json else f"\n{report.tally(results)}\n"])
    if interruption:
        common.notice(f"interrupted, with {len(left)} of {len(cases)} cases not run")
        raise interruption
    if all(each.verdict == NOT_APPLICABLE for each in results):
        raise IbscopeError("no case was applicable, so nothing is known about the device")
    if any(each.verdict == FAIL for each in results):
        sys.exit(1)


def _show(result: "Result", cases: list["Case"], is_first: bool) -> None:
    from ibscope.report import conformance as report

    width = max(len("reconnect"), *(len(each.name) for each in cases))
    common.emit([report.heading(width) * is_first, report.lines(result, width, common.wants_colour())])
