"""The iWARP port mapper, against messages laid out as in rdma-core's iwarp_pm.h."""

import socket
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import pytest

from ibscope.traffic.peer import port_mapper

HANDLE = bytes(range(8))


@pytest.fixture
def ends():
    with socket.socket(type=socket.SOCK_DGRAM) as client, socket.socket(type=socket.SOCK_DGRAM) as mapper:
        mapper.bind(("127.0.0.1", 0))
        client.connect(mapper.getsockname())
        client.settimeout(10)
        mapper.settimeout(10)
        yield client, mapper


def message(header, server_port, handle, client, server, mapped=0):
    ports = b"".join(each.to_bytes(2) for each in (mapped, server_port, 40000))
    return (
        bytes([header, 0])
        + ports
        + handle
        + b"".join(each.packed.ljust(16, b"\0") for each in (client, server))
    )


@pytest.mark.parametrize("hosts", [("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")])
@pytest.mark.parametrize(("kind", "expected"), [(0x10, 51000), (0x30, None)])
def test_a_client_asks_again_ignores_strays_and_acknowledges(ends, hosts, kind, expected):
    client, mapper = ends
    own, server = hosts = [ip_address(each) for each in hosts]
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(port_mapper.ask, client, own, 40000, server, 7174)
        first, (request, sender) = mapper.recv(99), mapper.recvfrom(99)
        handle, version = request[8:16], own.version
        assert first == request == message(version, 7174, handle, *hosts, 40000) + own.packed.ljust(16, b"\0")
        for said in (
            b"",
            message(version | 0x10, 9, HANDLE, *hosts),
            message(version | kind, 51000, handle, *hosts),
        ):
            mapper.sendto(said, sender)
        assert asked.result() == expected
    if expected:
        last = next(each for each in iter(lambda: mapper.recv(99), None) if each != request)
        assert last == message(version | 0x20, 51000, handle, *hosts)


def test_a_silent_mapper_is_given_up(ends):
    with pytest.raises(TimeoutError):
        port_mapper.ask(ends[0], ip_address("192.0.2.1"), 40000, ip_address("192.0.2.2"), 7174)


@pytest.mark.parametrize(("port", "header"), [(7174, 0x14), (7175, 0x34)])
def test_a_server_answers_only_requests(ends, port, header):
    client, mapper = ends
    hosts = ip_address("192.0.2.1"), ip_address("192.0.2.2")
    request = message(4, port, HANDLE, *hosts, 40001) + bytes(16)
    for said in (request[:47], b"\x24" + request[1:], b"\x05" + request[1:], request):
        client.send(said)
        port_mapper.answer(mapper, {7174})
    assert client.recv(99) == message(header, port, HANDLE, *hosts)
    client.setblocking(False)
    with pytest.raises(BlockingIOError):
        client.recv(99)
