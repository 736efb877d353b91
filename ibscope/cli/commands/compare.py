"""ibscope compare"""

import click

from ibscope.cli import common
from ibscope.errors import IbscopeError


@click.command(
    epilog="Each is pcap, pcapng, ERF or a hex dump, compressed or not; one may be -, standard input."
)
@click.argument("good")
@click.argument("bad")
@common.as_json
@common.decode_as
def compare(good: str, bad: str, as_json: bool, decode_as: tuple[str, ...]) -> None:
    """Say what differs between a run that works and one that does not.

    Example: ibscope compare yesterday.pcap today.pcap
    """
    from ibscope.analysis.comparison import differences
    from ibscope.analysis.comparison.profile import profile_of
    from ibscope.analysis.passes import Passes
    from ibscope.report import comparison as report

    if good == bad == "-":
        raise IbscopeError("only one of the captures can come from standard input")
    both = Passes(common.the_file(good, None), decode_as), Passes(bad, decode_as)
    profiles = []
    for passes in both:
        with common.showing_progress(passes):
            profiles.append(profile_of(passes))
    before, after = profiles
    comparison = differences.compare(before, after)
    if as_json:
        common.emit(report.as_json(comparison, before, after))
    else:
        screen = common.screen()
        common.emit(report.as_text(comparison, before, after, max(screen.width, 60), screen.coloured))
    if damage := both[0].damage or both[1].damage:
        raise damage
