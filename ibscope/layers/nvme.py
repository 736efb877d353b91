"""NVMe over Fabrics. A SEND holds one command or completion, with no header of the transport's."""

from ibscope.layers.declaration import Header, Octets, Spec, Text, Uint, View, When, declare, little, reserved
from ibscope.wire import nvme


def _opening(opcodes: dict[int, str], default: int) -> list[Uint]:
    return [
        Uint("opcode", 8, "Opcode", default, hex=2, enum=opcodes, wireshark="nvme.cmd.opc"),
        Uint("psdt", 2, "Data pointer type", 1, hex=2, wireshark="nvme.cmd.psdt"),
        reserved(4),
        Uint("fuse", 2, "Fused operation", hex=2, wireshark="nvme.cmd.fuse_op"),
        little("cid", 16, "Command ID", hex=4, wireshark="nvme.cmd.cid"),
        little("nsid", 32, "Namespace", hex=8, wireshark="nvme.cmd.nsid"),
        reserved(64, "reserved2"),
        little("mptr", 64, "Metadata pointer", hex=16, wireshark="nvme.cmd.mptr"),
    ]


def _data_pointer() -> list[Uint]:
    return [
        little(
            "address", 64, "Data address, or offset in the capsule", hex=16, wireshark="nvme.cmd.sgl1.addr"
        ),
        little("length", 24, "Data length", wireshark="nvme.cmd.sgl1.len"),
        little("key", 32, "Data key", hex=8, wireshark=None),
        Uint("sgl_type", 4, "Descriptor type", 4, hex=2, enum=nvme.SGL_TYPES, wireshark="nvme.cmd.sgl.type"),
        Uint("sgl_subtype", 4, "Descriptor subtype", hex=2, wireshark="nvme.cmd.sgl.subtype"),
    ]


def _dwords(first: int) -> list[Uint]:
    return [little(f"dword{at}", 32, f"Dword {at}", hex=8, wireshark=None) for at in range(first, 16)]


_KEY = View("sgl.key", "key", Spec("Data key", "nvme.cmd.sgl1.key", hex=8), when=[When("sgl_type", [4])])


@declare("NVME_IO", "nvme.cmd", None, ["nvme", "nvme.cmd"], [_KEY])
class NVMeIOCommand(Header):
    name = "NVMe I/O Command"
    fields_desc = [
        *_opening(nvme.IO_COMMANDS, nvme.READ),
        *_data_pointer(),
        little("slba", 64, "First block", hex=16, wireshark="nvme.cmd.slba"),
        little("blocks", 16, "Blocks, less 1", wireshark=None),
        little("control", 16, "Control", hex=4, wireshark=None),
        *_dwords(13),
    ]


@declare("NVME_ADMIN", "nvme.cmd", None, ["nvme", "nvme.cmd", "nvme.admin"], [_KEY])
class NVMeAdminCommand(Header):
    name = "NVMe Admin Command"
    fields_desc = [*_opening(nvme.ADMIN_COMMANDS, 0x18), *_data_pointer(), *_dwords(10)]


def _part(name: str, of: str, skip: int, bits: int, label: str, types: list[int], **spec: object) -> View:
    described = Spec(label, **{"wireshark": None, **spec})  # type: ignore[arg-type]
    return View(name, of, described, skip, bits, [When("fctype", types)], shown=True)


_PROPERTY = [nvme.PROPERTY_SET, nvme.PROPERTY_GET]


@declare(
    "NVME_FABRICS",
    "nvme.cmd",
    None,
    ["nvme", "nvme.cmd", "nvme.fabrics"],
    [
        _KEY,
        _part("qid", "dword10", 16, 16, "Queue", [nvme.CONNECT], wireshark="nvme.fabrics.cmd.connect.qid"),
        _part("sqsize", "dword11", 0, 16, "Queue size, less 1", [nvme.CONNECT]),
        _part(
            "kato",
            "dword12",
            0,
            32,
            "Keep-alive timeout, ms",
            [nvme.CONNECT],
            wireshark="nvme.fabrics.cmd.connect.kato",
        ),
        _part(
            "property",
            "dword11",
            0,
            32,
            "Property",
            _PROPERTY,
            hex=8,
            enum=nvme.PROPERTIES,
            wireshark="nvme.fabrics.cmd.prop_get_set.offset",
        ),
    ],
)
class NVMeFabricsCommand(Header):
    name = "NVMe Fabrics Command"
    fields_desc = [
        Uint("opcode", 8, "Opcode", nvme.FABRICS, hex=2, wireshark=None),
        Uint("flags", 8, "Flags", nvme.USES_SGL, hex=2, wireshark=None),
        little("cid", 16, "Command ID", hex=4, wireshark="nvme.fabrics.cmd.cid"),
        Uint(
            "fctype",
            8,
            "Type",
            nvme.CONNECT,
            hex=2,
            enum=nvme.FABRICS_COMMANDS,
            wireshark="nvme.fabrics.cmd.fctype",
        ),
        reserved(24),
        reserved(64, "reserved2"),
        reserved(64, "reserved3"),
        *_data_pointer(),
        *_dwords(10),
    ]


@declare("NVME_CONNECT_DATA", "nvme.connect", "nvme.fabrics.cmd.connect.data", ["nvme"])
class NVMeConnectData(Header):
    name = "NVMe Connect Data"
    fields_desc = [
        Octets("hostid", 16, "Host identifier"),
        little("cntlid", 16, "Controller", 0xFFFF, hex=4, wireshark=".cntrlid"),
        Octets("reserved", 238, "Reserved", wireshark=None),
        Text("subnqn", 256, "Subsystem NQN"),
        Text("hostnqn", 256, "Host NQN"),
    ]


def _gap(name: str, size: int) -> Octets:
    return Octets(name, size, "Not decoded", wireshark=None)


@declare("NVME_CONTROLLER", "nvme.controller", "nvme.cmd.identify.ctrl", ["nvme"])
class NVMeIdentifyController(Header):
    name = "NVMe Identify Controller Data"
    fields_desc = [
        little("vid", 16, "PCI vendor", hex=4),
        little("ssvid", 16, "PCI subsystem vendor", hex=4),
        Text("sn", 20, "Serial number"),
        Text("mn", 40, "Model number"),
        Octets("fr", 8, "Firmware revision"),
        Uint("rab", 8, "Arbitration burst, as a power of 2"),
        little("ieee", 24, "IEEE OUI", hex=8),
        Uint("cmic", 8, "Multipath capabilities", hex=2),
        Uint("mdts", 8, "Largest transfer in pages, as a power of 2"),
        little("cntlid", 16, "Controller", hex=4),
        little("ver", 32, "Version", hex=8),
        _gap("other1", 236),
        little("kas", 16, "Keep-alive granularity, in 100 ms"),
        _gap("other2", 192),
        little("maxcmd", 16, "Most outstanding commands"),
        little("nn", 32, "Namespaces"),
        little("oncs", 16, "Optional commands", hex=4),
        _gap("other3", 14),
        little("sgls", 32, "SGL support", hex=8),
        _gap("other4", 228),
        Text("subnqn", 256, "Subsystem NQN"),
    ]


@declare("NVME_NAMESPACE", "nvme.namespace", "nvme.cmd.identify.ns", ["nvme"])
class NVMeIdentifyNamespace(Header):
    name = "NVMe Identify Namespace Data"
    fields_desc = [
        little("nsze", 64, "Size in blocks"),
        little("ncap", 64, "Capacity in blocks", hex=16),
        little("nuse", 64, "Blocks in use", hex=16),
    ]


@declare("NVME_DISCOVERY", "nvme.discovery", "nvme.cmd.get_logpage.identify", ["nvme"])
class NVMeDiscoveryLog(Header):
    name = "NVMe Discovery Log"
    fields_desc = [
        little("genctr", 64, "Generation"),
        little("numrec", 64, "Entries"),
        little("recfmt", 16, "Record format"),
    ]


@declare("NVME_DISCOVERY_ENTRY", "nvme.discovery", "nvme.cmd.get_logpage.identify.rcrd", ["nvme"])
class NVMeDiscoveryEntry(Header):
    name = "NVMe Discovery Log Entry"
    fields_desc = [
        Uint("trtype", 8, "Transport", 1, hex=2, enum={1: "RDMA", 2: "Fibre Channel", 3: "TCP", 254: "Loop"}),
        Uint("adrfam", 8, "Address family", 1, hex=2, enum={1: "IPv4", 2: "IPv6", 3: "InfiniBand"}),
        Uint("subtype", 8, "Subsystem type", 2, hex=2, enum={1: "Referral", 2: "NVM", 3: "Discovery"}),
        Uint("treq", 8, "Transport requirements", hex=2),
        little("portid", 16, "Port", hex=4),
        little("cntlid", 16, "Controller", 0xFFFF, hex=4),
        little("asqsz", 16, "Largest admin queue"),
        Octets("reserved", 22, "Reserved", wireshark=None),
        Text("trsvcid", 32, "Service"),
        Octets("reserved2", 192, "Reserved", wireshark=None),
        Text("subnqn", 256, "Subsystem NQN"),
        Text("traddr", 256, "Address"),
        Uint("qptype", 8, "RDMA QP type", hex=2, wireshark=".tsas.rdma_qptype"),
        Uint("prtype", 8, "RDMA provider", hex=2, wireshark=".tsas.rdma_prtype"),
        Uint("cms", 8, "RDMA connection manager", hex=2, wireshark=".tsas.rdma_cms"),
    ]


@declare(
    "NVME_COMPLETION",
    "nvme.cqe",
    "nvme.cqe",
    ["nvme", "nvme.cqe"],
    [
        View(
            "code", "status", Spec("Status type and code", None, hex=3, enum=nvme.STATUSES), 1, 11, shown=True
        ),
        View("status.sc", "status", Spec("Status code", hex=4), 1, 8),
        View("status.sct", "status", Spec("Status code type", hex=4), 9, 3),
        View("status.dnr", "status", Spec("Do not retry", type="bool"), 15, 1, shown=True),
    ],
)
class NVMeCompletion(Header):
    name = "NVMe Completion"
    fields_desc = [
        little("result", 64, "Result", hex=16, wireshark=None),
        little("sqhd", 16, "Queue head", hex=4),
        little("sqid", 16, "Queue", hex=4),
        little("cid", 16, "Command ID", hex=4),
        little("status", 16, "Status", hex=4),
    ]


@declare("NVME_REQUEST", "nvme.cm.req", "nvme-rdma.cm.req", ["nvme"])
class NVMeConnectRequest(Header):
    name = "NVMe Connection Request"
    fields_desc = [
        little("recfmt", 16, "Record format"),
        little("qid", 16, "Queue"),
        little("hrqsize", 16, "Host receive queue size"),
        little("hsqsize", 16, "Host send queue size, less 1", wireshark=None),
        little("cntlid", 16, "Controller", hex=4),
        Octets("reserved", 22, "Reserved", wireshark=None),
    ]


@declare("NVME_REPLY", "nvme.cm.rsp", "nvme-rdma.cm.rsp", ["nvme"])
class NVMeConnectReply(Header):
    name = "NVMe Connection Reply"
    fields_desc = [
        little("recfmt", 16, "Record format"),
        little("crqsize", 16, "Controller receive queue size"),
    ]


@declare("NVME_REJECTION", "nvme.cm.rej", "nvme-rdma.cm.rej", ["nvme"])
class NVMeConnectRejection(Header):
    name = "NVMe Connection Rejection"
    fields_desc = [
        little("recfmt", 16, "Record format"),
        little("status", 16, "Reason", enum=nvme.REJECTIONS),
    ]
