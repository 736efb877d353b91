"""ibscope generate"""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from ibscope import units
from ibscope.cli import common, peering
from ibscope.cli import sending as shared
from ibscope.errors import IbscopeError
from ibscope.report.documents import document

if TYPE_CHECKING:
    from ibscope.capture.destination import Destination
    from ibscope.traffic.generate.generator import Generator, Written
    from ibscope.traffic.scenario.schema import Scenario

# Scenario keys that have a flag of their own: the metavar and the help.
_KEYS = {
    "carrier": ("NAME", "rocev2, rocev1, ib, iwarp or ipoib."),
    "src": ("ADDRESS", "The requester: IPv4, IPv6, a GID or a LID."),
    "dst": ("ADDRESS", "The responder."),
    "transport": ("NAME", "rc, uc, ud or xrc."),
    "op": ("NAME", "Such as write, send, read, fetch-add, cnp or pfc."),
    "size": ("SIZE", "Of each message, such as 1MiB or 1k..64k."),
    "count": ("N", "Messages for each QP."),
    "qps": ("N", "Connections."),
    "mtu": ("N", "The path MTU."),
    "port": ("N", "The server's RDMA-CM or TCP port."),
    "vlan": ("ID", "Tag the frames."),
    "priority": ("N", "The PCP or SL."),
    "dscp": ("N", "The DSCP."),
    "src_mac": ("MAC", "By default the port's."),
    "dst_mac": ("MAC", "By default the next hop's."),
    "seed": ("N", "The same seed gives the same bytes."),
}


def _key_options(command: Callable[..., None]) -> Callable[..., None]:
    for key, (metavar, words) in reversed(_KEYS.items()):
        command = click.option(shared.flag_of(key), metavar=metavar, help=words)(command)
    return command


@click.command()
@click.argument("name", metavar="[SCENARIO]", required=False)
@click.option("-w", "--write", "output", metavar="FILE", help="Write a .pcap or .pcapng file.")
@click.option("--otg", metavar="OUT", help="Write an Open Traffic Generator configuration, for line rate.")
@common.force
@shared.options
@click.option("--device", metavar="NAME", help="Have an RDMA device such as mlx5_0 do it, through perftest.")
@click.option("--connect", metavar="ADDRESS", help="Hold a real conversation with the server there.")
@click.option(
    "--program", metavar="NAME", help=f"With -i and --connect, what that server is: {peering.PROGRAM_HELP}."
)
@click.option("--listen", is_flag=True, help="With --device: wait for the other host.")
@_key_options
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Any other key, such as cm=true.")
@click.option("--fault", "faults", metavar="FAULT", multiple=True, help="Add one, such as 'drop packet=10'.")
@click.option("--check", is_flag=True, help="Diagnose the file; exit 1 unless it has exactly [expect].")
@click.option("--list", "lists", is_flag=True, help="List the built-in scenarios.")
@click.option("--show", "--print", "shows", is_flag=True, help="Print the scenario, to save and edit.")
@click.option("--keys", "explains", is_flag=True, help="List every key of a scenario.")
@common.as_json
def generate(
    name: str | None,
    output: str | None,
    otg: str | None,
    force: bool,
    sending: shared.Sending,
    device: str | None,
    connect: str | None,
    program: str | None,
    listen: bool,
    settings: tuple[str, ...],
    faults: tuple[str, ...],
    check: bool,
    lists: bool,
    shows: bool,
    explains: bool,
    as_json: bool,
    **keys: str | None,
) -> None:
    """Make RDMA traffic, faults included, as a file or on a port.

    SCENARIO is a TOML file or the name of a built-in one. Flags change its flows, or stand in for it.

    \b
    Examples:
      ibscope generate packet-loss -w loss.pcap
      ibscope generate --op read --size 1MiB --fault 'drop packet=3' -w x.pcap
      ibscope generate incast.toml -i eth1 --side a --rate 10G
      ibscope generate --op write --size 1MiB -i eth1 --connect 192.0.2.2
    """
    from ibscope.traffic.generate.registry import load_scenario

    if lists or explains:
        from ibscope.report import scenarios

        mode, flag = ("lists", "--list") if lists else ("explains", "--keys")
        common.refuse_given(f"with {flag}", other_than=[mode, "as_json"])
        common.emit((scenarios.library_listing if lists else scenarios.key_reference)(as_json))
        return
    draft = shared.drafted(name, keys, settings, faults)
    if sending.forever or sending.duration or sending.limit:
        draft.make_endless(even_with_count=sending.forever)
    if connect and sending.interfaces:
        from ibscope.traffic.peer.preparation import suit_program

        suit_program(draft, program or "ibscope")
    scenario = load_scenario(draft)
    places = {"-w": output is not None, "-i": sending.interfaces, "--device": device, "--show": shows}
    places["--otg"] = otg is not None
    _check_usage([flag for flag, is_given in places.items() if is_given], connect, listen, check)
    if program and not (connect and sending.interfaces):
        raise IbscopeError("--program needs -i and --connect")
    if output is None and otg is None:
        common.refuse_given("without -w or --otg", among=["force"])
    if shows:
        idle = ["as_json", "side", "pps", "rate", "mbps", "multiplier", "topspeed", "limit", "duration"]
        common.refuse_given("with --show", among=idle)
        common.emit([draft.as_toml()])
    elif otg is not None:
        from ibscope.capture.kinds import OTG

        common.refuse_given("with --otg", among=["topspeed", "limit"])
        _export(scenario, common.output(otg, OTG, [name], force, as_json), sending, as_json)
    elif scenario.is_endless and not (sending.forever or sending.pace().is_limited):
        raise IbscopeError("the scenario never ends; say --forever, or add --duration or --limit")
    elif output is not None:
        from ibscope.capture.kinds import CAPTURE

        _write(
            scenario, common.output(output, CAPTURE, [name], force, as_json or check), sending, as_json, check
        )
    elif device:
        _offload(scenario, device, connect, listen, sending, as_json)
    elif connect:
        peering.connect(draft, scenario, connect, program or "ibscope", sending, as_json)
    else:
        _send(scenario, sending, as_json)


def _check_usage(places: list[str], connect: str | None, listen: bool, check: bool) -> None:
    if not places:
        raise IbscopeError("say where the traffic goes: -w FILE, -i PORT or --device NAME (see also --list)")
    if len(places) > 1:
        raise IbscopeError(f"give either {places[0]} or {places[1]}")
    if connect and places[0] not in ("-i", "--device"):
        raise IbscopeError("--connect needs -i or --device")
    if listen and places != ["--device"]:
        raise IbscopeError("--listen needs --device; `ibscope serve` listens on a port")
    if check and places != ["-w"]:
        raise IbscopeError("--check diagnoses a file, so it needs -w")


def _write(
    scenario: "Scenario", wanted: "Destination", sending: shared.Sending, as_json: bool, check: bool
) -> None:
    from ibscope.traffic.generate.generator import Generator

    pace, output = sending.pace(), wanted.name
    if scenario.is_endless and not pace.is_limited and output != "-":
        raise IbscopeError("a file must end; add --duration or --limit")
    if check and scenario.expect.findings is None:
        raise IbscopeError('--check needs the scenario\'s [expect], such as findings = ["packet-loss"]')
    generator = Generator(scenario)
    for remark in scenario.remarks:
        common.notice(remark)
    try:
        with common.running_total(_totals) as show:
            written = generator.write(wanted, pace, sending.only_side, show)
    except KeyboardInterrupt:
        if output != "-":
            common.notice(f"interrupted, so {output} was not written; --limit or --duration ends a run early")
        raise
    _mention_surprises(generator, sending, written.packets, written.duration_ns)
    if as_json:
        common.emit([document(asdict(written)), "\n"])
    elif output != "-":
        common.notice(f"wrote {_totals(written)} to {output}")
    if check:
        _check(output, scenario.expect.findings or ())


def _export(scenario: "Scenario", wanted: "Destination", sending: shared.Sending, as_json: bool) -> None:
    from ibscope.capture.output import open_output
    from ibscope.traffic.generate.otg import configuration

    made, unexpressed = configuration(scenario, sending.pace(), sending.only_side)
    with open_output(wanted) as output:
        output.write(f"{json.dumps(made, indent=1)}\n".encode())
    if as_json:
        common.emit([document({"flows": len(made["flows"]), "not_expressed": unexpressed}), "\n"])
        return
    common.notice(f"wrote {units.several(len(made['flows']), 'OTG flow')} to {wanted}")
    for words in unexpressed:
        common.notice(f"not expressed: {words}")


def _totals(written: "Written") -> str:
    amount = f"{units.several(written.packets, 'packet')} ({units.size(written.bytes)})"
    return f"{amount} over {units.duration(written.duration_ns)}"


def _mention_surprises(
    generator: "Generator", sending: shared.Sending, packets: int, duration_ns: int
) -> None:
    is_short = packets < (sending.limit or packets + 1) and (
        not sending.duration or 2 * duration_ns < sending.duration
    )
    if (
        (sending.limit or sending.duration)
        and is_short
        and generator.is_finished
        and not generator.scenario.is_endless
    ):
        common.notice("the scenario's count ended the run early; add --forever to go on until the limit")
    for index in generator.idle_faults():
        common.notice(f"fault {index + 1} ({generator.scenario.faults[index].kind}) hit no packet")


def _check(path: str, expected: tuple[str, ...]) -> None:
    from ibscope.analysis.passes import Passes

    found = {finding.code for finding in Passes(path, ()).diagnose(None, None).findings}
    differences = {"did not find": set(expected) - found, "also found": found - set(expected)}
    if words := [f"{how} {', '.join(sorted(codes))}" for how, codes in differences.items() if codes]:
        common.notice(f"diagnose {', and '.join(words)}")
        sys.exit(1)
    common.notice(f"diagnose found {', '.join(sorted(found)) or 'nothing'}, as expected")


def _send(scenario: "Scenario", sending: shared.Sending, as_json: bool) -> None:
    from ibscope.traffic.generate.transmission import for_ports

    pace = sending.pace()
    with sending.ports() as ports:
        generator = for_ports(scenario, ports, common.notice)
        for remark in scenario.remarks:
            common.notice(remark)
        sent = shared.run(generator.captured(sending.only_side), ports, pace)
    _mention_surprises(generator, sending, sent.packets, sent.duration_ns)
    shared.report(sent, as_json)


def _offload(
    scenario: "Scenario", device: str, peer: str | None, listen: bool, sending: shared.Sending, as_json: bool
) -> None:
    from ibscope.report import offload as wording
    from ibscope.traffic.offload.running import offload

    pace = sending.pace()
    if pace.is_limited or sending.forever or sending.side or sending.multiplier:
        raise IbscopeError("with --device, set the amount with --count, and the pace with --rate or --pps")
    rate, pps = pace.bits_per_second, pace.pps
    result = offload(scenario, device, peer=peer, listen=listen, rate=rate, pps=pps, notice=common.notice)
    common.emit(wording.as_json(result) if as_json else wording.as_text(result))
