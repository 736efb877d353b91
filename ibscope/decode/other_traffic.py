"""A few words on the ordinary traffic that a port's capture always has some of."""

_DNS_PORT = 53
UDP_PORTS = (_DNS_PORT, 67, 68)
_DHCP_MESSAGES = dict(
    enumerate(("Discover", "Offer", "Request", "Decline", "ACK", "NAK", "Release", "Inform"), 1)
)
_LLDP_SYSTEM_NAME = 5
_DISCOVERY_PORTS = {427: "SLP", 3205: "iSNS"}
_FIRST_UNPRIVILEGED_PORT = 1024


def discovery_name(source: int, destination: int) -> str | None:
    """Names a storage discovery protocol by its port, unless the other port is a well-known service's."""
    low, high = sorted((source, destination))
    return _DISCOVERY_PORTS.get(low) or (
        _DISCOVERY_PORTS.get(high) if low >= _FIRST_UNPRIVILEGED_PORT else None
    )


def describe_udp(ports: tuple[int, int], payload: bytes) -> tuple[str, str] | None:
    """Returns the protocol and a summary for a datagram on one of UDP_PORTS."""
    import dpkt  # slow to import, and most captures never need it

    try:
        if _DNS_PORT in ports:
            message = dpkt.dns.DNS(payload)
            return (
                "DNS",
                f"{'Response' if message.qr else 'Query'} {' '.join(asked.name for asked in message.qd)}",
            )
        return "DHCP", _DHCP_MESSAGES[dict(dpkt.dhcp.DHCP(payload).opts)[dpkt.dhcp.DHCP_OPT_MSGTYPE][0]]
    except Exception:  # dpkt fails in many ways on cut packets; the plain UDP summary then stands
        return None


def describe_lldp(payload: bytes) -> str:
    at = 0
    while at + 2 <= len(payload) and payload[at] >> 1:
        kind, size = divmod(int.from_bytes(payload[at : at + 2]), 512)
        if kind == _LLDP_SYSTEM_NAME:
            return "Advertisement from " + payload[at + 2 : at + 2 + size].decode(errors="replace")
        at += 2 + size
    return "Advertisement"
