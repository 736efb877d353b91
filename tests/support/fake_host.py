"""A sysfs tree laid out as the kernel's, and stand-ins for the programs that need an adapter."""

import ipaddress
import sys

ACTIVE = ("4: ACTIVE", "5: LinkUp")
INITIALIZING = ("2: INIT", "5: LinkUp")
POLLING = ("1: DOWN", "2: Polling")
DISABLED = ("1: DOWN", "3: Disabled")
ROCE_GIDS = (
    ("fe80::2:c9ff:fe00:1", "IB/RoCE v1"),
    ("fe80::2:c9ff:fe00:1", "RoCE v2"),
    ("::ffff:c000:201", "IB/RoCE v1"),
    ("::ffff:c000:201", "RoCE v2"),
)


def _write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


class FakeHost:
    def __init__(self, folder):
        self.root = folder / "sys"
        self.programs = folder / "bin"
        self.programs.mkdir()

    @property
    def environment(self):
        """No real sniffer or perftest is on this path."""
        return {"SYSFS_PATH": str(self.root), "PATH": str(self.programs)}

    def _device(self, kind, name, card):
        """The classes hold only links into devices/."""
        folder = self.root / "devices" / (card or "virtual") / kind / name
        link = self.root / "class" / kind / name
        if not folder.exists():
            _write(folder)
            _write(link.parent)
            link.symlink_to(folder)
            if card:
                (folder / "device").symlink_to(folder.parent.parent)
        return folder

    def netdev(self, name, card=None, **files):
        usual = {"type": 1, "flags": "0x1003", "carrier": 1, "mtu": 1500, "speed": -1, "dev_port": 0}
        _write(self._device("net", name, card), **usual | files)

    def ipoib(self, name, guid, **files):
        gid = ipaddress.IPv6Address(f"fe80::{guid}").packed.hex(":")
        self.netdev(
            name, type=32, address=f"80:00:02:08:{gid}", **{"mode": "datagram", "pkey": "0xffff"} | files
        )

    def rdma(
        self, name, link_layer, state=ACTIVE, gids=(), netdev=None, number=1, driver="mlx5_core", **files
    ):
        """Where the kernel refuses a read, there is no file."""
        folder = self._device("infiniband", name, driver and f"pci-{name}")
        if driver and not (folder / "device/driver").is_symlink():
            (folder / "device/driver").symlink_to(f"../../bus/pci/drivers/{driver}")
        port = folder / "ports" / str(number)
        rate = files.pop("rate", "100 Gb/sec (4X EDR)")
        _write(folder, **{"node_type": "1: CA", "fw_ver": "16.35.2000", "hca_type": "MT4119"} | files)
        lid = "0x1c" if state == ACTIVE else "0xffff"
        _write(
            port, link_layer=link_layer, state=state[0], phys_state=state[1], rate=rate, lid=lid, sm_lid="0x1"
        )
        unused = "fe80::" if link_layer == "InfiniBand" else "::"
        _write(port / "gids", **{str(index): ipaddress.IPv6Address(unused).exploded for index in range(12)})
        for index, (gid, kind) in enumerate(gids):
            _write(port / "gids", **{str(index): ipaddress.IPv6Address(gid).packed.hex(":", 2)})
            _write(port / "gid_attrs/types", **{str(index): kind})
            if netdev:
                _write(port / "gid_attrs/ndevs", **{str(index): netdev})

    def program(self, name, source):
        """Each run adds a line of its arguments to what `calls` gives."""
        path = self.programs / name
        log = f"print({name!r}, *sys.argv[1:], file=open({str(self.programs / 'calls')!r}, 'a'), flush=True)"
        path.write_text(f"#!{sys.executable} -S\nimport signal, sys, time\n{log}\n{source}\n")
        path.chmod(0o755)

    def calls(self):
        log = self.programs / "calls"
        return log.read_text().splitlines() if log.exists() else []
