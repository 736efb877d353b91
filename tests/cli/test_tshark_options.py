"""Runs the same command lines through tshark and ibscope, on real captures."""

import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import command

PUBLIC = Path(__file__).parents[3] / "shared/captures/public"
ROCE, IWARP = PUBLIC / "rocev2-rxe-rping.pcap", PUBLIC / "iwarp-read-write-long.pcap"
NATIVE = PUBLIC / "ib-erf-wireshark-sample-sm-cm-ipoib.pcap"
pytestmark = pytest.mark.skipif(
    not (shutil.which("tshark") and ROCE.exists()), reason="needs tshark and the public captures"
)


def cells(output):
    return [re.findall(r"[^\s|=-]+", line) for line in output.splitlines()]


def times(output):
    return re.findall(r"(?m)^ *(\d+) +((?:\S+ )??[\d:]+\.\d+) ", output)


def sections(output):
    return [re.findall("<section>(.*)<", each)[:2] for each in output.split("<packet>")]


def psns(output):
    return re.findall(r'"infiniband_infiniband_bth_(?:psn|destqp|a)":[^,}]+', output)


def tables(*requests):
    return "-q " + " ".join(f"-z {shlex.quote(each)}" for each in requests)


ADDRESSES = [
    f"{table},{kind}" for table in ("conv", "endpoints") for kind in ("eth", "ip", "ipv6", "udp", "tcp")
]
SUMS = "io,stat,0.01,SUM(frame.len)frame.len,COUNT(ip.src)ip.src,AVG(ip.len)ip.len,MAX(ip.len)ip.len"
# Each case has a capture, a command line, and the part of the output that must agree.
CASES = [
    *((path, tables(*ADDRESSES), str) for path in (ROCE, IWARP)),
    (NATIVE, tables("conv,ip", "conv,ipv6", "endpoints,ipv6"), str),
    (ROCE, tables("conv,ip,infiniband.bth.opcode==17"), str),
    (ROCE, tables("endpoints,ip,frame.len>100"), str),
    (ROCE, tables("conv,ip") + " -Y frame.len>100", str),
    *(
        (ROCE, tables(each), cells)
        for each in ("io,stat,1", "io,stat,0.005,,infiniband.bth.opcode==17", SUMS)
    ),
    *((NATIVE, tables(each), cells) for each in ("io,stat,0", "io,stat,60", "io,stat,80.5,FRAMES,BYTES()ip")),
    (IWARP, tables("io,stat,0.001"), cells),
    (
        NATIVE,
        tables("io,stat,60,MAX(frame.time_delta)frame.time_delta,AVG(frame.time_delta)frame.time_delta")
        + " -t ad",
        cells,
    ),
    (ROCE, "-a packets:3 -t a -T fields -e _ws.col.No. -e _ws.col.Time -e _ws.col.Length", str),
    (PUBLIC / "vxlan-arp-icmp.pcap", tables("conv,ip", "conv,eth"), str),
    (PUBLIC / "rocev2-connectx4lx-cnp-from-hex.pcap", tables("io,phs"), lambda text: text.splitlines()[:9]),
    *((ROCE, f"-t {style}", times) for style in ("r", "a", "ad", "adoy", "d", "e", "u", "ud", "udoy")),
    (ROCE, "-t dd -Y infiniband.bth.opcode==17", times),
    (ROCE, "-2 -R infiniband.bth.opcode==17 -T fields -e frame.number -e infiniband.bth.psn", str),
    (ROCE, "-2 -Y frame.len>100 -T fields -e frame.number", str),
    (ROCE, "-T ek -e ip.src -e infiniband.bth.psn -e infiniband.reth.va", str),
    (ROCE, "-T ek", psns),
    (ROCE, "-T psml", sections),
    (ROCE, "-T pdml", lambda text: re.findall(r'name="infiniband.bth.psn".* (size=.*)/>', text)),
    (ROCE, "-O udp", lambda text: re.findall(r"(?im)^ +(?:source port|time to live): (\d+)", text)),
    (ROCE, "--disable-protocol infiniband -T fields -e udp.length -e infiniband.bth.psn", str),
    (IWARP, "--disable-protocol iwarp_mpa -T fields -e tcp.len -e iwarp_ddp.stag", str),
    (ROCE, "-o tcp.check_checksum:FALSE -T fields -e ip.id", str),
    (ROCE, "-o infiniband.rroce.port:4792 -T fields -e ip.id -e infiniband.bth.psn", str),
    (ROCE, "-F pcap -w -", lambda text: text[:8] + text[20:]),
    (ROCE, "-F nsecpcap -Y frame.len>100 -w -", lambda text: text[:8] + text[20:]),
    (ROCE, "-c 5 -l -T fields -E header=y -E separator=, -e frame.time_epoch -e ip.src", str),
    (ROCE, "-T fields -e data", str),
    (ROCE, "-T ek -e data -e infiniband.bth", str),
    (ROCE, "-q -c 3 -T fields -e ip.src -z conv,ip", str),
    (NATIVE, "-Y infiniband[0]==64||infiniband[0]==f0 -T fields -e frame.number", str),
    (IWARP, "-Y iwarp_ddp -T fields -e frame.number -e tcp.srcport", str),
]


def printed(words):
    zone = os.environ | {"TZ": "EST5"}
    return subprocess.run(words, capture_output=True, check=True, env=zone).stdout.decode("latin-1")


def disagrees(case):
    path, line, part = case
    words = ["-n", "-r", str(path), *shlex.split(line)]
    ours, theirs = part(printed(command(*words))), part(printed(["tshark", *words]))
    return None if theirs and ours == theirs else (line, ours[:900], theirs[:900])


def test_one_liners_agree():
    assert len(CASES) >= 40
    with ThreadPoolExecutor(4) as pool:
        assert not list(filter(None, pool.map(disagrees, CASES)))


@pytest.mark.parametrize("path", [ROCE, NATIVE])
def test_pyshark_reads_the_same_values(path):
    parser = pytest.importorskip("pyshark.tshark.output_parser.tshark_xml")

    def values(program):
        packets = re.findall(r"(?s)<packet>.*?</packet>", printed([*program, "-r", str(path), "-T", "pdml"]))
        return {
            (packet.number, layer.layer_name, name): str(value)
            for packet in (parser.packet_from_xml_packet(each.encode("latin-1")) for each in packets)
            for layer in packet.layers
            for name, value in layer._all_fields.items()
            if re.match(r"(eth|ip|udp|infiniband\.(lrh|bth|deth|reth|aeth))\.", name)
        }

    ours, theirs = values(command("read")), values(["tshark", "-n"])
    shared = ours.keys() & theirs.keys()
    assert len(shared) > 700
    assert not {key[2]: (ours[key], theirs[key]) for key in shared if ours[key] != theirs[key]}


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("-D", "ibscope ports"),
        ("-i -", "with -r -"),
        ("-Y eth.dst.ig==1", "eth.dst[0] & 1"),
        ("-Y udp.port~=1", "!=="),
        ("-z follow,tcp", "flow =="),
        ("-o gui.column.format:x", "-T fields"),
        ("frame.len > 9", "after -Y"),
        ("-a duration:0.0000000001", "above 0"),
    ],
)
def test_a_refusal_says_what_to_use(line, hint):
    done = subprocess.run(command("-r", ROCE, *line.split()), capture_output=True, text=True)
    assert done.returncode == 2
    assert hint in done.stderr
