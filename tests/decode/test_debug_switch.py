"""IBSCOPE_DEBUG shows why a dissector failed."""

import pytest

import ibscope
from ibscope.decode.protocols.nvme import Nvme
from ibscope.layers import BTH
from support.craft import pcap, route, saved


@pytest.mark.parametrize(("method", "rules"), [("dissect", ["qp==9,nvme"]), ("recognises", [])])
@pytest.mark.parametrize("debug", ["", "1"])
def test_a_traceback_is_shown_once_and_only_on_request(tmp_path, monkeypatch, capsys, debug, method, rules):
    def fail(self, message):
        raise ValueError("\x1b[2J from the wire")

    monkeypatch.setattr(Nvme, method, fail)
    monkeypatch.setenv("IBSCOPE_DEBUG", debug)
    path = saved(tmp_path, pcap([route() / BTH(opcode=4, destqp=9, psn=n) / bytes(64) for n in range(3)]))
    assert len(list(ibscope.open(path, decode_as=rules).packets("bth"))) == 3
    shown = capsys.readouterr().err
    for words in ("the nvme dissector failed", "in fail\n", "ValueError: \\x1b[2J from the wire"):
        assert shown.count(words) == bool(debug)
