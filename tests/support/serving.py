"""Runs `serve` and `generate --connect` on the two hosts of a lab."""

import json

import ibscope
from support import command

A, B, SPARE = "192.0.2.1", "192.0.2.2", "192.0.2.9"


A6, B6, SPARE6 = "2001:db8::1", "2001:db8::2", "2001:db8::9"


class Pair:
    """The client is on `lab.a`, and the server on `lab.b`."""

    def __init__(self, lab):
        self.a, self.b = lab.a, lab.b
        for host, four, six in ((lab.a, A, A6), (lab.b, B, B6)):
            host.run("sh", "-c", f"echo 0 > /proc/sys/net/ipv6/conf/{host.port}/disable_ipv6")
            host.run("ip", "address", "add", f"{four}/24", "dev", host.port)
            host.run("ip", "address", "add", f"{six}/64", "dev", host.port, "nodad")

    def serve(self, *words, before=()):
        self.server = self.b.start(
            *before, *command("serve", "-i", self.b.port, "--json", "--duration", 60, *words)
        )
        self.notices = ""
        while "listening on" not in self.notices:
            self.notices += (line := self.server.stderr.readline())
            assert line, self.notices

    def served(self):
        return json.loads(self.server.stdout.readline())

    def connect(self, *words, to=B, status=0):
        patience = ("--set", "timeout=300ms")  # for a busy machine
        done = self.a.ibscope("generate", "-i", self.a.port, "--connect", to, "--json", *patience, *words)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if done.stdout else done.stderr

    def record(self, path):
        """Gives a function that ends the capture, which is taken at the server."""
        sniffer = self.b.sniffer(path, 2000)

        def finish():
            assert sniffer.stop() == 0
            return ibscope.open(path)

        return finish
