"""ibscope measure"""

import sys
from typing import TYPE_CHECKING

import click

from ibscope.cli import common, failing, peering
from ibscope.cli.sending import DURATION, NUMBER, Parsed, drafted
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.traffic.measure.run import Run

_FOR_THE_SENDER = ["pps", "rate", "frame_sizes", "duration", "search", "tests", "settle"]


@click.command()
@click.argument("name", metavar="[SCENARIO]", required=False)
@click.option(
    "-i",
    "--interface",
    "ports",
    metavar="PORT",
    multiple=True,
    help="The first sends, and the second receives.",
)
@click.option("--listen", is_flag=True, help="Be the receiving end for a sender on another host.")
@click.option("-p", "--pps", type=NUMBER, metavar="N", help="Packets a second, of all flows together.")
@click.option("--rate", metavar="RATE", help="A bit rate such as 10G, or a share of the line such as 50%.")
@click.option(
    "--frame-size", "frame_sizes", metavar="N,N...", help="A trial for each size, which includes the FCS."
)
@click.option("--duration", type=DURATION, metavar="TIME", help="Of each trial; 2s in a search.")
@click.option("--search", is_flag=True, help="Find the highest lossless rate, as in RFC 2544.")
@click.option(
    "--test", "tests", metavar="NAME,...", help="Test a lossless switch: pause, isolation, ecn, dscp or all."
)
@click.option("--settle", type=DURATION, metavar="TIME", help="How long to wait for missing packets; 1s.")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A scenario key, such as limits.loss=0."
)
@click.option("--junit", metavar="OUT", help="Also write JUnit XML.")
@click.option("--html", metavar="OUT", help="Also write a page with plots.")
@common.force
@common.as_json
def measure(
    name: str | None,
    ports: tuple[str, ...],
    listen: bool,
    pps: float | None,
    rate: str | None,
    frame_sizes: str | None,
    duration: int | None,
    search: bool,
    tests: str | None,
    settle: int | None,
    settings: tuple[str, ...],
    junit: str | None,
    html: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Send flows through a switch, and count what comes out.

    The exit status is 1 if a switch test or one of the [limits] fails, and 2 if one is inconclusive.

    \b
    Examples:
      ibscope measure flows.toml -i eth1 -i eth2 --rate 10%
      ibscope measure -i eth1 -i eth2 --search --frame-size 128,512,1518 --html rates.html
      ibscope measure -i eth1 -i eth2 --test all --junit switch.xml
      ibscope measure flows.toml -i eth1 --listen
    """
    from ibscope.capture.kinds import HTML, JUNIT
    from ibscope.capture.output import open_output
    from ibscope.report import measurement as report
    from ibscope.traffic.measure import run as running
    from ibscope.traffic.measure.results import FAIL, INCONCLUSIVE
    from ibscope.traffic.measure.tables import Load

    if listen:
        common.refuse_given("with --listen", among=[*_FOR_THE_SENDER, "junit"])
        if len(ports) != 1:
            raise IbscopeError("--listen takes one port, with -i PORT")
    if pps and rate:
        raise IbscopeError("--pps and --rate both set the pace; give one")
    if not junit and not html:
        common.refuse_given("without --junit or --html", among=["force"])
    options = {each.name: each for each in measure.params}
    order = running.Order(
        ports,
        Parsed(running.parse_load).convert(rate, options["rate"], None) or Load(pps),
        Parsed(running.parse_frame_sizes).convert(frame_sizes, options["frame_sizes"], None) or (),
        duration,
        search,
        Parsed(running.parse_tests).convert(tests, options["tests"], None) or (),
        settle or running.SETTLE_NS,
    )
    run = running.Run(drafted(name, {}, settings, ()), order, common.notice)
    xml_file = common.output(junit, JUNIT, [name], force, prints=True) if junit else None
    page_file = common.output(html, HTML, [name], force, prints=True) if html else None
    failure = _follow(run, ports[0] if listen else None)
    result = run.result
    if xml_file:
        with open_output(xml_file) as output:
            output.write(report.junit(result))
    if page_file:
        from ibscope.report.measurement_page import page

        with open_output(page_file) as output:
            output.write(page(result, name or " to ".join(ports)).encode())
    common.emit([report.as_json(result)] if as_json else report.as_text(result))
    if failure:
        raise failure
    if result.verdict in (FAIL, INCONCLUSIVE):
        sys.exit(failing.CHECK_FAILED if result.verdict == FAIL else failing.INCONCLUSIVE)


def _follow(run: "Run", listening_port: str | None) -> IbscopeError | None:
    """Run to the end or Ctrl-C. An error after the first trial is returned, so that results are not lost."""

    steps = (
        run.listening(lambda: common.notice(f"listening on {listening_port}"))
        if listening_port
        else run.steps()
    )
    with peering.counting_interrupts() as interrupts, common.running_total(str) as show:
        try:
            for _ in steps:
                show(run.progress())
                if interrupts():
                    run.stop.set()
        except IbscopeError as error:
            if not run.result.trials:
                raise
            run.cut_short(str(error))
            return error
    return None
