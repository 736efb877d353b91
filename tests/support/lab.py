"""Two hosts in network namespaces of their own, joined by veth pairs. No test sends anywhere else."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from support import command, wait_until


class Sniffer:
    def __init__(self, process):
        self._process = process
        assert "listening on" in process.stderr.readline()

    def _has_caught_up(self):
        self._process.send_signal(signal.SIGUSR1)
        captured, received, self._dropped = map(int, re.findall(r"\d+", self._process.stderr.readline())[:3])
        return captured + self._dropped >= received

    def stop(self):
        """Once it has written what it has. Returns the kernel's count of its drops."""
        wait_until(self._has_caught_up)
        self._process.send_signal(signal.SIGINT)
        self._process.wait(30)
        return self._dropped


class Host:
    def __init__(self, name, number, cleanup):
        self.name = name
        self.port = f"lab{number}"
        self.mac = f"02:00:00:00:aa:0{number}"
        self._cleanup = cleanup

    def inside(self, *words):
        if not shutil.which(str(words[0])):
            pytest.skip(f"{words[0]} is not installed")
        return ["ip", "netns", "exec", self.name, *map(str, words)]

    def run(self, *words, check=True):
        return subprocess.run(self.inside(*words), capture_output=True, text=True, timeout=120, check=check)

    def ibscope(self, *arguments):
        return self.run(*command(*arguments), check=False)

    def start(self, *words):
        """A process that ends with the test at the latest."""
        pipe = subprocess.PIPE
        process = self._cleanup.enter_context(
            subprocess.Popen(self.inside(*words), stdout=pipe, stderr=pipe, text=True)
        )
        self._cleanup.callback(process.kill)
        return process

    def sniffer(self, path, snaplen, port=None, mebibytes=32):
        """Records both directions until it is stopped."""
        options = f"-Z root -U --immediate-mode -B {mebibytes << 10} -s {snaplen} --time-stamp-precision nano"
        return Sniffer(self.start("tcpdump", "-i", port or self.port, "-w", path, *options.split()))

    @contextlib.contextmanager
    def tcpdump(self, path, count, port=None):
        """Records the `count` frames that arrive, or as many as did 30 seconds after the block."""
        room = 2048 + 20 * count  # KiB; for them all, however late tcpdump runs
        options = (
            f"-Z root -Q in -U --immediate-mode -B {room} -s 10000 --time-stamp-precision nano -c {count}"
        )
        process = self.start("tcpdump", "-i", port or self.port, "-w", path, *options.split())
        assert "listening on" in process.stderr.readline()
        yield
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            process.wait(30)


class Lab:
    """`a.port` is wired to `b.port`. Neither has an address, so the kernel sends nothing of its own."""

    def __init__(self, cleanup):
        prefix = f"ibscope-{os.getpid()}-{os.urandom(3).hex()}"
        self.a, self.b = Host(f"{prefix}-a", 1, cleanup), Host(f"{prefix}-b", 2, cleanup)
        self._middle, self._cleanup = Host(f"{prefix}-m", 3, cleanup), cleanup
        for host in (self.a, self.b):
            self._make(host)
        self.wire(self.a.port, self.b.port)
        for host in (self.a, self.b):
            host.run("ip", "link", "set", host.port, "address", host.mac)

    def _make(self, host):
        if not shutil.which("ip") or _ip("netns", "add", host.name).returncode:
            pytest.skip("making a network namespace needs iproute2 and root")
        self._cleanup.callback(_ip, "netns", "delete", host.name)
        host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6", check=False)

    def split(self, mtu=1500):
        """Puts a third host into the wire, with ports `to-a` and `to-b`. a gets 192.0.2.1, and b .2."""
        self._make(middle := self._middle)
        self.a.run("ip", "link", "delete", self.a.port)
        for number, (host, port) in enumerate(((self.a, "to-a"), (self.b, "to-b")), 1):
            peer = ("peer", "name", port, "netns", middle.name)
            host.run("ip", "link", "add", "name", host.port, "address", host.mac, "type", "veth", *peer)
            host.run("ip", "address", "add", f"192.0.2.{number}/24", "dev", host.port)
            host.run("ip", "link", "set", host.port, "mtu", mtu, "up")
            middle.run("ip", "link", "set", port, "mtu", mtu, "up")
        return middle

    def bridge(self, count):
        """Puts bridges into the wire, each with ports `left` and `right`. a gets 192.0.2.1, and b .2."""
        bridges = [Host(f"{self._middle.name}{at}", 3, self._cleanup) for at in range(count)]
        self.a.run("ip", "link", "delete", self.a.port)
        for bridge in bridges:
            self._make(bridge)
        lefts = [*((bridge, "left") for bridge in bridges), (self.b, self.b.port)]
        rights = [(self.a, self.a.port), *((bridge, "right") for bridge in bridges)]
        for (host, port), (other, far) in zip(rights, lefts, strict=True):
            host.run(
                "ip", "link", "add", "name", port, "type", "veth", "peer", "name", far, "netns", other.name
            )
        for bridge in bridges:
            if bridge.run(
                "ip", "link", "add", "name", "switch", "up", "type", "bridge", check=False
            ).returncode:
                pytest.skip("this kernel has no bridges")
            for port in ("left", "right"):
                bridge.run("ip", "link", "set", port, "master", "switch", "up")
        for number, host in enumerate((self.a, self.b), 1):
            host.run("ip", "address", "add", f"192.0.2.{number}/24", "dev", host.port)
            host.run("ip", "link", "set", host.port, "address", host.mac, "up")
        return bridges

    def wire(self, port_a, port_b, mtu=9000):
        peer = ("peer", "name", port_b, "netns", self.b.name)
        self.a.run("ip", "link", "add", "name", port_a, "type", "veth", *peer)
        for host, port in ((self.a, port_a), (self.b, port_b)):
            host.run("ip", "link", "set", port, "mtu", mtu, "up")


def _ip(*words):
    return subprocess.run(["ip", *words], capture_output=True)


TUN_READER = """
import fcntl, os, struct, sys
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, 0x400454CA, struct.pack("16sH22x", b"ib9", 0x1001))
print(flush=True)
while packet := os.read(tun, 65536):
    if packet[6 if packet[0] >> 4 == 6 else 9] == 17:
        print(packet.hex(), flush=True)
"""


def totals(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
