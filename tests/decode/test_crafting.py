"""What Scapy's users expect of a layer: answers, fuzzing, and errors for values that do not fit."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.packet import fuzz

from ibscope.layers import AETH, BTH, CNP, DETH, MAD, RETH, ConnectReply, ConnectRequest

FORTH, BACK = IP(src="192.0.2.1", dst="192.0.2.2") / UDP(), IP(src="192.0.2.2", dst="192.0.2.1") / UDP()


@pytest.mark.parametrize(
    ("reply", "is_answer"),
    [
        (BTH(psn=5) / AETH(), True),
        (BTH(psn=3) / AETH(syndrome=0x60), True),
        (BTH(psn=5, opcode="RC READ Response Only") / AETH() / b"data", True),
        (BTH(psn=4) / AETH(), False),
        (BTH(psn=5) / RETH() / b"data", False),
        (BTH() / CNP(), False),
    ],
)
def test_an_answer_is_matched_with_its_request(reply, is_answer):
    request, heard = FORTH / BTH(destqp=18, psn=5) / RETH() / b"data", IP(bytes(BACK / reply))
    assert heard.hashret() == request.hashret()
    assert bool(heard.answers(request)) == is_answer
    assert not request.answers(heard)


def test_a_mad_is_answered_within_its_transaction():
    request = FORTH / BTH() / DETH() / MAD(transactionid=9) / ConnectRequest()
    replies = (IP(bytes(BACK / BTH() / DETH() / MAD(transactionid=each) / ConnectReply())) for each in (9, 8))
    assert [bool(each.answers(request)) for each in replies] == [True, False]


def test_fuzz_varies_the_main_fields_but_not_those_that_were_given():
    headers = [IP(bytes(FORTH / fuzz(BTH(psn=5))))[BTH] for _ in range(30)]
    assert min(len({each.opcode for each in headers}), len({each.destqp for each in headers})) > 10
    assert {(each.psn, each.icrc_status) for each in headers} == {(5, "good")}
    assert len({RETH(bytes(fuzz(RETH()))).dmalen for _ in range(30)}) > 10
    assert RETH(bytes(RETH() / b"data")).dmalen == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: BTH(psn=2**24 + 5),
        lambda: BTH(destqp=-1),
        lambda: setattr(RETH(), "r_key", 1 << 32),
        lambda: [bytes(each) for each in FORTH / BTH(psn=(2**24 - 1, 2**24))],
        lambda: CNP(reserved=bytes(17)),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(make):
    with pytest.raises(ValueError, match="not fit in"):
        make()


def test_the_names_of_scapys_own_layer_get_a_hint():
    with pytest.raises(AttributeError, match="write destqp"):
        BTH(dqpn=1)
    with pytest.raises(ValueError, match="did you mean 'RC WRITE Only'"):
        BTH(opcode="RC_RDMA_WRITE_ONLY")


def test_a_header_alone_can_be_shown():
    assert "RC SEND Only" in (BTH(psn=1) / b"data").show2(dump=True)
