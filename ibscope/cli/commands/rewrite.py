"""ibscope rewrite"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ibscope.cli import common
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.traffic.rewrite.plan import Plan, Unmatched

_NAMED = 5  # unmatched maps in a notice


def _map(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, metavar="OLD=NEW", multiple=True, help=help)


@click.command(epilog=common.FILE_HELP)
@common.file_argument
@common.read_file
@click.option("-w", "--write", metavar="OUT", required=True, help="The .pcap or .pcapng file to write.")
@common.force
@common.display_filter
@click.option(
    "--to",
    type=click.Choice(("ib", "rocev1", "rocev2"), case_sensitive=False),
    help="Convert to this carrier.",
)
@click.option(
    "--unwrap", is_flag=True, help="Make plain Ethernet of ERSPAN, tunnelled, cooked or raw IP packets."
)
@_map("--map-ip", "Replace an IP address, GID or subnet. Every --map option can be repeated.")
@_map("--map-mac", "Replace a MAC address.")
@_map("--map-lid", "Replace a LID.")
@_map("--map-qp", "Replace a QP number.")
@_map("--map-pkey", "Replace a P_Key.")
@click.option("--pkey", metavar="KEY", help="Set every P_Key.")
@click.option(
    "--shift-psn", type=int, default=0, metavar="N", help="Add N, which may be negative, to every PSN."
)
@click.option("--dscp", type=click.IntRange(0, 63), metavar="N", help="Set the DSCP.")
@click.option("--src-mac", metavar="MAC", help="Set every frame's source.")
@click.option("--dst-mac", metavar="MAC", help="Set every frame's destination.")
@click.option(
    "--vlan", type=click.IntRange(0, 4095), metavar="ID", help="Set the VLAN, adding a tag if there is none."
)
@click.option(
    "--add-vlan", type=click.IntRange(0, 4095), metavar="ID", help="Add a tag, outside any that is there."
)
@click.option("--remove-vlan", is_flag=True, help="Remove the outer tag.")
@click.option(
    "--priority",
    type=click.IntRange(0, 7),
    metavar="N",
    help="Set the VLAN priority, adding a tag if there is none.",
)
@click.option("--fix-crc", is_flag=True, help="Repair checksums that were bad already, too.")
@click.option("--anonymize", is_flag=True, help="Replace addresses, GUIDs and keys, and zero the payload.")
@click.option("--anonymise", "anonymise", is_flag=True, hidden=True)
@click.option("--key", metavar="SECRET", help="Anonymize with this secret, so that several files agree.")
@common.decode_as
def rewrite(
    file: str | None,
    read_file: str | None,
    write: str,
    force: bool,
    display_filter: str | None,
    decode_as: tuple[str, ...],
    **options: Any,
) -> None:
    """Readdress, convert or anonymize a capture.

    Checksums are repaired, and those that were bad stay bad.

    Example: ibscope rewrite job.pcap -w lab.pcap --map-ip 10.1.0.0/24=192.0.2.0/24 --vlan 100
    """
    from ibscope.analysis.passes import Passes, compile_filter
    from ibscope.capture.kinds import CAPTURE
    from ibscope.capture.writer import open_writer
    from ibscope.traffic.rewrite.rewriter import Rewriter
    from ibscope.units import several

    location = common.the_file(file, read_file)
    wanted = common.output(write, CAPTURE, [location], force)
    unmatched: Unmatched = {}
    plan, filter = _plan(options, unmatched), compile_filter(display_filter)
    passes, rewriter = Passes(location, decode_as), Rewriter(plan, decode_as)
    with common.showing_progress(passes), open_writer(wanted) as writer:
        for records in rewriter.run(passes, filter):
            writer.add_records(records)
    if left_out := +rewriter.left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in left_out.most_common())
        common.notice(f"left out {several(left_out.total(), 'packet')}: {reasons}")
    if plan.changes_ethernet and writer.count and not rewriter.ethernet_frames:
        common.notice("no packet has an Ethernet header to take the MACs or the VLAN; add --unwrap or --to")
    if unmatched and writer.count:
        more = f" and {len(unmatched) - _NAMED:,} more" * (len(unmatched) > _NAMED)
        common.notice(f"nothing matched {', '.join(list(unmatched.values())[:_NAMED])}{more}")
    if passes.damage:
        raise passes.damage


def _plan(options: dict[str, Any], unmatched: "Unmatched") -> "Plan":
    from ibscope.traffic.rewrite import plan
    from ibscope.traffic.rewrite.roles import Role

    anonymizes = options["anonymize"] or options["anonymise"]
    _check_combination(options, anonymizes)
    changes = plan.address_map("--map-ip", options["map_ip"], unmatched)
    for name, role in (("mac", Role.MAC), ("lid", Role.LID), ("qp", Role.QP), ("pkey", Role.P_KEY)):
        changes |= plan.value_map(f"--map-{name}", options[f"map_{name}"], role, unmatched)
    if options["pkey"] is not None:
        p_key = plan.number("--pkey", options["pkey"], Role.P_KEY.size)
        changes[Role.P_KEY] = lambda old: p_key if any(old) else old  # 0 is an empty slot in a table
    if options["dscp"] is not None:
        changes |= plan.marking(options["dscp"])
    source, destination = (
        None if options[f"{end}_mac"] is None else plan.mac(f"--{end}-mac", options[f"{end}_mac"])
        for end in ("src", "dst")
    )
    return plan.Plan(
        to=options["to"],
        unwraps=options["unwrap"],
        changes=changes,
        psn_shift=options["shift_psn"],
        fixes=options["fix_crc"],
        anonymizes=anonymizes,
        key=options["key"],
        source_mac=source,
        destination_mac=destination,
        vlan=options["vlan"],
        pushed_vlan=options["add_vlan"],
        removes_vlan=options["remove_vlan"],
        priority=options["priority"],
    )


def _check_combination(options: dict[str, Any], anonymizes: bool) -> None:
    given = {
        name for name, value in options.items() if value is not None and value is not False and value != ()
    }
    for first, second in (
        ("vlan", "add_vlan"),
        ("vlan", "remove_vlan"),
        ("add_vlan", "remove_vlan"),
        ("priority", "remove_vlan"),
        ("pkey", "map_pkey"),
    ):
        if {first, second} <= given:
            raise IbscopeError(f"--{first} and --{second} cannot be used together".replace("_", "-"))
    if "key" in given and not anonymizes:
        raise IbscopeError("--key is for --anonymize; add that, or use --pkey for a P_Key")
    if options["key"] == "":
        raise IbscopeError("--key is empty; give a secret, or leave it out for a random one")
