"""Translates the options of tshark and dumpcap that ibscope expresses in another way, or lacks."""

import os
import re
from collections.abc import Iterable, Iterator

import click

from ibscope.cli import common
from ibscope.errors import IbscopeError

_INSTEAD = {
    "-D -L --list-interfaces": "`ibscope ports`",
    "-B --buffer-size": "`ibscope capture --buffer`",
    "-j -J": "-e to choose fields, or -O to choose protocols",
    "-N -H -W": "addresses, since names are never resolved",
    "-C": "-d and -o, since there are no profiles",
    "-X": "a Python plugin",
    "--hexdump": "-x",
    "--read-filter": "-R",
    "--autostop": "-a",
    "--ring-buffer": "-b",
    "--snapshot-length": "-s",
    "--no-promiscuous-mode": "-p",
    "-g": "umask or chmod",
    "--temp-dir": "TMPDIR",
    "--capture-comment --discard-capture-comment": "editcap on the file",
    "-M -y -I -k -A -K --linktype --monitor-mode --time-stamp-type --list-time-stamp-types"
    " --list-data-link-types --log-level --elastic-mapping-filter": "the same command without it",
    "-Q": "-q",
    "-S -u --color --no-duplicate-keys": "-T fields or -T json, and format their output",
    "--export-objects -U": "`ibscope export`",
    "--enable-protocol --enable-heuristic --disable-heuristic": "-d, as in -d qp==0x12,nvme",
}
_DISABLING = {
    "infiniband": ["udp.port==4791,data"],
    "vxlan": ["udp.port==4789,data"],
    "geneve": ["udp.port==6081,data"],
    "iwarp_mpa": ["tcp.port==0-65535,data"],
}
_UPPER_PROTOCOLS = ("rpcordma", "nvme-rdma", "smb_direct", "iser", "smc", "lnet", "infiniband_sdp")
_ALWAYS_ON = ("tcp.relative_sequence_numbers", "tcp.desegment_tcp_streams", "tcp.analyze_sequence_numbers")


class Command(click.Command):
    """A command that answers an unknown option of tshark's with what to use instead."""

    def make_parser(self, ctx: click.Context):  # type: ignore[no-untyped-def]  # Click's class is private.
        parser = super().make_parser(ctx)
        parse = parser.parse_args

        def explaining(args: list[str]):  # type: ignore[no-untyped-def]
            try:
                values, extra, order = parse(args)
            except click.NoSuchOption as error:
                for names, instead in _INSTEAD.items():
                    if error.option_name in names.split():
                        raise IbscopeError(
                            f"tshark's {error.option_name} is not here; use {instead}"
                        ) from None
                raise
            is_named = any(isinstance(values.get(name), str) for name in ("read_file", "port"))
            if is_named and isinstance(values.get("file"), str) and not os.path.exists(values["file"]):
                raise IbscopeError("quote a display filter after -Y, or a capture filter after -f")
            return values, extra, order

        parser.parse_args = explaining  # type: ignore[method-assign]
        return parser


def decode_rules(disabled: Iterable[str], preferences: Iterable[str]) -> Iterator[str]:
    """Yield the --decode-as rules that --disable-protocol and -o amount to."""
    from ibscope.decode import registry

    for preference in preferences:
        name, colon, value = (part.strip() for part in preference.partition(":"))
        if not colon:
            raise IbscopeError(f"-o {preference}: write a preference as NAME:VALUE")
        if name == "infiniband.rroce.port":
            yield from ("udp.port==4791,data", f"udp.port=={value},roce")
        elif name.endswith("column.format"):
            raise IbscopeError(f"-o {name}: the columns are fixed; use -T fields with -e")
        elif name in (*_ALWAYS_ON, "ip.defragment", "ipv6.defragment") and value.lower() != "true":
            raise IbscopeError(f"-o {name} is always on; use raw fields, such as tcp.seq_raw and tcp.payload")
        else:
            common.notice(f"-o {name} has no effect on what ibscope decodes")
    for name in (name for each in disabled for name in each.split(",")):
        if name in _DISABLING:
            yield from _DISABLING[name]
        elif name in _UPPER_PROTOCOLS:
            common.notice(f"--disable-protocol {name} leaves every protocol in RDMA Sends undecoded")
            yield from ("qp==2-0xffffff,data", "cm.port==0-65535,data")
        elif registry.find(name):
            raise IbscopeError(f"{name} cannot be disabled; use -Y '!{name}', or -d with the protocol data")
        else:
            common.notice(f"--disable-protocol {name} has no effect, since ibscope knows no such protocol")


def conditions(option: str, given: Iterable[str], *known: str) -> dict[str, float]:
    """Read the NAME:NUMBER conditions of -a or -b."""
    found = {}
    for each in given:
        name, _, number = each.partition(":")
        pattern = r"[0-9]{1,9}(\.[0-9]{1,6})?" if name == "duration" else "[0-9]{1,12}"
        if name not in known or not re.fullmatch(pattern, number) or not float(number):
            raise IbscopeError(f"{option} {each}: use {' or '.join(f'{name}:N' for name in known)}, above 0")
        found[name] = float(number)
    return found


def file_limits(stop: dict[str, float], ring: Iterable[str]) -> dict[str, str | int | None]:
    """Return the options of `capture` that the conditions of -a and the texts of -b amount to."""
    limits = conditions("-b", ring, "filesize", "duration", "files")
    if "filesize" in limits and "filesize" in stop:
        raise IbscopeError("give filesize to -a or to -b, not both; end a series with -a files:N")
    kilobytes = limits.get("filesize") or stop.get("filesize")
    size = f"{max(int(kilobytes) * 1000, 1024)}B" if kilobytes else None
    is_series = bool(limits) or "files" in stop  # As in dumpcap, -a filesize then ends each file.
    if is_series and not (size or "duration" in limits):
        raise IbscopeError(
            "files:N needs -b filesize:KB or -b duration:S, to know when to begin the next file"
        )
    return {
        "file_size" if is_series else "max_size": size,
        "file_duration": int(limits.get("duration", 0) * 1e9) or None,
        "files": int(limits.get("files", 0)) or None,
        "max_files": int(stop.get("files", 0)) or None,
    }
