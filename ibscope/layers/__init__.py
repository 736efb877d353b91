"""Scapy layers for InfiniBand, RoCE, IPoIB and iWARP. Importing this teaches Scapy to dissect them."""

from importlib import import_module
from pkgutil import iter_modules

from ibscope.layers import bindings, ordinary  # noqa: F401  (ordinary brings in the tunnel layers)
from ibscope.layers.cm import (
    RDMACM,
    AlternatePathResponse,
    ConnectReject,
    ConnectReply,
    ConnectRequest,
    DisconnectReply,
    DisconnectRequest,
    LoadAlternatePath,
    MessageReceiptAck,
    ReadyToUse,
    SIDRReply,
    SIDRRequest,
)
from ibscope.layers.ipoib import IPoIB, IPoIBARP, IPoIBCapture, IPoIBLinkAddress
from ibscope.layers.link import ERF, GRH, LRH, RWH, FlowControl
from ibscope.layers.mad import MAD
from ibscope.layers.mpa import FPDU, FPDUs, MPAEnhanced, MPAReply, MPARequest
from ibscope.layers.pause import PFC, Pause
from ibscope.layers.rdmap import (
    AtomicRequest,
    AtomicResponse,
    DDPTagged,
    DDPUntagged,
    Immediate,
    ReadRequest,
    Terminate,
)
from ibscope.layers.transport import (
    AETH,
    BTH,
    CNP,
    DCETH,
    DETH,
    FETH,
    IETH,
    RDETH,
    RETH,
    XRCETH,
    AtomicAckETH,
    AtomicETH,
    ImmDt,
)

__all__ = [
    "AETH",
    "BTH",
    "CNP",
    "DCETH",
    "DETH",
    "ERF",
    "FETH",
    "FPDU",
    "GRH",
    "IETH",
    "LRH",
    "MAD",
    "PFC",
    "RDETH",
    "RDMACM",
    "RETH",
    "RWH",
    "XRCETH",
    "AlternatePathResponse",
    "AtomicAckETH",
    "AtomicETH",
    "AtomicRequest",
    "AtomicResponse",
    "ConnectReject",
    "ConnectReply",
    "ConnectRequest",
    "DDPTagged",
    "DDPUntagged",
    "DisconnectReply",
    "DisconnectRequest",
    "FPDUs",
    "FlowControl",
    "IPoIB",
    "IPoIBARP",
    "IPoIBCapture",
    "IPoIBLinkAddress",
    "ImmDt",
    "Immediate",
    "LoadAlternatePath",
    "MPAEnhanced",
    "MPAReply",
    "MPARequest",
    "MessageReceiptAck",
    "Pause",
    "ReadRequest",
    "ReadyToUse",
    "SIDRReply",
    "SIDRRequest",
    "Terminate",
]

bindings.bind_all()
for _module in iter_modules(__path__):  # each upper layer is a public module of its own
    if _module.name not in ("frames", "table"):
        import_module(f"{__name__}.{_module.name}")
