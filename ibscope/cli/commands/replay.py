"""ibscope replay"""

import click

from ibscope import units
from ibscope.cli import common
from ibscope.cli import sending as shared
from ibscope.errors import IbscopeError
from ibscope.traffic.scenario import values


def _milliseconds(text: str) -> int:
    """Parse a duration in which a bare number means milliseconds, as in tcpreplay."""
    return units.parse_duration(f"{text.strip()}ms" if text.strip()[-1:].isdigit() else text)


_MILLISECONDS, _MAC = shared.Parsed(_milliseconds), shared.Parsed(values.mac)


@click.command(epilog=common.FILE_HELP)
@common.file_argument
@common.read_file
@shared.options
@click.option("-l", "--loop", type=click.IntRange(0), metavar="N", help="Play the capture N times.")
@click.option("--loop-delay", type=shared.DURATION, metavar="TIME", help="Wait between loops, such as 10ms.")
@click.option("--loopdelay-ms", type=_MILLISECONDS, hidden=True)  # tcpreplay's
@click.option("--maxsleep", type=_MILLISECONDS, metavar="MS", help="Shorten the capture's silences to this.")
@click.option("--keep-psns", is_flag=True, help="Send each loop unchanged. By default PSNs and MSNs go on.")
@common.display_filter
@common.decode_as
@click.option("--src-mac", type=_MAC, metavar="MAC", help="Replace the source MAC.")
@click.option("--dst-mac", type=_MAC, metavar="MAC", help="Replace the destination MAC.")
@click.option("--pad", is_flag=True, help="Fill snapped packets up to their length, with zeros.")
@common.as_json
# This tcpreplay flag is accepted and ignored, because reading always runs ahead of sending.
@click.option("-K", "--preload-pcap", is_flag=True, hidden=True, expose_value=False)
def replay(
    file: str | None,
    read_file: str | None,
    sending: shared.Sending,
    loop: int | None,
    loop_delay: int | None,
    loopdelay_ms: int | None,
    maxsleep: int | None,
    keep_psns: bool,
    display_filter: str | None,
    decode_as: tuple[str, ...],
    src_mac: bytes | None,
    dst_mac: bytes | None,
    pad: bool,
    as_json: bool,
) -> None:
    """Send the packets of a capture on a port.

    By default every packet goes out unchanged, in both directions, at its captured time.

    Example: ibscope replay job.pcap -i eth1 --side a --rate 10G --loop 100
    """
    from ibscope.traffic.replay.playback import Options, Replay

    location = common.the_file(file, read_file)
    pace = sending.pace(maxsleep or None)
    if maxsleep and not pace.keeps_times:
        raise IbscopeError("--maxsleep shortens the capture's own gaps, so it does not go with a fixed rate")
    if loop and sending.forever:
        raise IbscopeError("give either --loop or --forever")
    if loop == 0 and not (sending.forever or pace.is_limited):
        raise IbscopeError("--loop 0 never ends; say --forever, or add --duration or --limit")
    if loop in (None, 1) and not sending.forever:
        common.refuse_given("without --loop or --forever", among=["loop_delay", "loopdelay_ms"])
    if loop_delay:
        common.refuse_given("with --loop-delay", among=["loopdelay_ms"])
    options = Options(
        display_filter,
        decode_as,
        loops=None if sending.forever or loop == 0 else loop or 1,
        loop_delay_ns=loop_delay or loopdelay_ms or 0,
        advances=not keep_psns,
        src_mac=src_mac,
        dst_mac=dst_mac,
        pads=pad,
    )
    capture = Replay(location, options)
    with sending.ports() as ports:
        sent = shared.run(capture.batches(ports, pace.packets), ports, pace)
    for line in capture.notices(sent):
        common.notice(line)
    shared.report(sent, as_json)
    if capture.damage:
        raise capture.damage
