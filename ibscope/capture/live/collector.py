"""Receives sFlow datagrams on a UDP port, as a live source."""

import socket
import time
from ipaddress import ip_address

import dpkt

from ibscope.capture import blocks
from ibscope.capture import constants as record
from ibscope.capture.live.stream import PATIENCE_MS, Live, Options
from ibscope.errors import PortError

_SFLOW_PORT = 6343  # Datagrams are recorded with this port, so that any reader decodes them.
_BUFFER_BYTES = 8 << 20


class SflowCollector(Live):
    def __init__(self, address: str, port: int, options: Options) -> None:
        super().__init__(f"{address} port {port}", options)
        self.description = "sFlow"
        self._address = ip_address(address)
        family = socket.AF_INET if self._address.version == 4 else socket.AF_INET6
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            self._socket.bind((address, port))
        except OSError as error:
            raise PortError(f"{self.name}: cannot listen: {error.strerror}") from None
        self._socket.settimeout(PATIENCE_MS / 1000)
        self._pending = memoryview(blocks.pcap_header(record.LINK_RAW, nanoseconds=True))

    def _receive(self, stopping: bool) -> bytes | None:
        if stopping:
            return None
        packets, until = [], time.monotonic() + PATIENCE_MS / 1000
        while time.monotonic() < until:
            try:
                packet = self._wrapped(*self._socket.recvfrom(1 << 16))
            except TimeoutError:
                break
            packets.append(blocks.pcap_record(packet, len(packet), time.time_ns(), True))
        return b"".join(packets)

    def _wrapped(self, payload: bytes, sender: tuple[str, int]) -> bytes:
        udp = dpkt.udp.UDP(sport=sender[1], dport=_SFLOW_PORT, ulen=8 + len(payload), data=payload)
        common = {"src": ip_address(sender[0]).packed, "dst": self._address.packed, "data": udp}
        if self._address.version == 4:
            return bytes(dpkt.ip.IP(p=socket.IPPROTO_UDP, **common))
        return bytes(dpkt.ip6.IP6(nxt=socket.IPPROTO_UDP, plen=udp.ulen, hlim=64, **common))

    def close(self) -> None:
        self._socket.close()
        super().close()
