"""Compiles a capture filter into a BPF program, with the system's libpcap."""

import ctypes
import ctypes.util
import os
import struct

from ibscope.errors import PortError
from ibscope.ports.packet_socket import Instruction

_DLT_RAW, _UNKNOWN_NETMASK, _ERROR_BYTES = 12, 0xFFFFFFFF, 256


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_uint), ("code", ctypes.c_void_p))


def compile_filter(text: str, ethernet_port: str | None, snaplen: int) -> list[Instruction]:
    """Compile for an Ethernet port, or else for packets that begin with their IP header."""
    if not (path := ctypes.util.find_library("pcap")):
        raise PortError("-f needs libpcap, which is not installed; -Y filters without it")
    pcap = ctypes.CDLL(path)
    pcap.pcap_open_live.restype = pcap.pcap_open_dead.restype = ctypes.c_void_p
    pcap.pcap_geterr.restype = ctypes.c_char_p
    error, program = ctypes.create_string_buffer(_ERROR_BYTES), _Program()
    # Only with a live handle does libpcap look for the VLAN tag that the kernel has taken off the frame.
    handle = ctypes.c_void_p(
        pcap.pcap_open_live(os.fsencode(ethernet_port), snaplen, 0, 1, error)
        if ethernet_port
        else pcap.pcap_open_dead(_DLT_RAW, snaplen)
    )
    if not handle:
        raise PortError(f"-f: {error.value.decode(errors='replace')}")
    try:
        if pcap.pcap_compile(handle, ctypes.byref(program), os.fsencode(text), 1, _UNKNOWN_NETMASK):
            reason = pcap.pcap_geterr(handle).decode(errors="replace")
            raise PortError(f"-f {text!r}: {reason}; -f takes tcpdump's syntax, and -Y a display filter")
        return list(struct.iter_unpack("HBBI", ctypes.string_at(program.code, 8 * program.length)))
    finally:
        pcap.pcap_freecode(ctypes.byref(program))
        pcap.pcap_close(handle)
