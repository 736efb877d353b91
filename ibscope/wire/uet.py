"""Ultra Ethernet Transport: the numbers of its packet delivery (PDS) and semantic (SES) sublayers."""

from fastcrc import crc32


def _numbered(names: str, first: int = 0) -> dict[int, str]:
    return {number: name for number, name in enumerate(names.split(), first) if name != "-"}


TYPES = _numbered(
    """TSS RUD_REQ ROD_REQ RUDI_REQ RUDI_RESP UUD_REQ ACK ACK_CC ACK_CCX NACK CONTROL NACK_CCX RUD_CC_REQ
    ROD_CC_REQ""",
    1,
)
NEXT_HEADERS = _numbered("NONE REQ_SMALL REQ_MEDIUM REQ_STD RESP RESP_DATA RESP_DATA_SMALL")
CONTROLS = _numbered("NOOP ACK_REQ CLEAR CLEAR_REQ CLOSE CLOSE_REQ PROBE CREDIT CREDIT_REQ NEGOTIATION")
NACK_CODES = _numbered(
    """TRIMMED TRIMMED_LASTHOP TRIMMED_ACK NO_PDC_AVAIL NO_CCC_AVAIL NO_BITMAP NO_PKT_BUFFER NO_GTD_DEL_AVAIL
    NO_SES_MSG_AVAIL NO_RESOURCE PSN_OOR_WINDOW - ROD_OOO INV_DPDCID PDC_HDR_MISMATCH CLOSING CLOSING_IN_ERR
    PKT_NOT_RCVD GTD_RESP_UNAVAIL ACK_WITH_DATA INVALID_SYN PDC_MODE_MISMATCH NEW_START_PSN RCVD_SES_PROCG
    UNEXP_EVENT RCVR_INFER_LOSS""",
    1,
)
OPCODES = _numbered(
    """NO_OP WRITE READ ATOMIC FETCHING_ATOMIC SEND RENDEZVOUS_SEND DATAGRAM_SEND DEFERRABLE_SEND TAGGED_SEND
    RENDEZVOUS_TSEND DEFERRABLE_TSEND DEFERRABLE_RTR TSEND_ATOMIC TSEND_FETCH_ATOMIC MSG_ERROR"""
)
RESPONSES = _numbered("DEFAULT_RESPONSE RESPONSE RESPONSE_W_DATA NO_RESPONSE")
RETURN_CODES = _numbered(
    """NULL OK BAD_GENERATION DISABLED DISABLED_GEN NO_MATCH UNSUPPORTED_OP UNSUPPORTED_SIZE AT_INVALID
    AT_PERM AT_ATS_ERROR AT_NO_TRANS AT_OUT_OF_RANGE HOST_POISONED HOST_UNSUCCESS_CMPL AMO_UNSUPPORTED_OP
    AMO_UNSUPPORTED_DT AMO_UNSUPPORTED_SIZE AMO_UNALIGNED AMO_FP_NAN AMO_FP_UNDERFLOW AMO_FP_OVERFLOW
    AMO_FP_INEXACT PERM_VIOLATION OP_VIOLATION BAD_INDEX BAD_PID BAD_JOB_ID BAD_MKEY BAD_ADDR CANCELLED
    UNDELIVERABLE UNCOR UNCOR_TRNSNT TOO_LONG INITIATOR_ERR DROPPED"""
)
CONTROL = 11
CRC_SIZE = 4
ATOMIC_OPCODES = (3, 4, 13, 14)
VERBS = {"send": (5, 6, 7, 8, 9, 10, 11), "write": (1,), "read": (2,), "atomic": ATOMIC_OPCODES}
REQUEST_FORMS = ("std", "med_req", "small_req")  # as the names of their fields have them

# Types of PDS header.
MODES = {"rud": (2, 13), "rod": (3, 14), "rudi": (4, 5), "uud": (6,)}
ACKS, NACKS = (7, 8, 9), (10, 12)
ANSWERS = (5, *ACKS, *NACKS)  # Their RETX flag echoes the request's.

# The kinds of header that make up each type of PDS, and the kind that each next header stands for.
PDS_HEADERS = {
    **dict.fromkeys((2, 3), ("UET_REQUEST",)),
    **dict.fromkeys((4, 5), ("UET_RUDI",)),
    6: ("UET_UUD",),
    7: ("UET_ACK",),
    8: ("UET_ACK", "UET_ACK_CC"),
    9: ("UET_ACK", "UET_ACK_CCX"),
    10: ("UET_NACK",),
    CONTROL: ("UET_CONTROL",),
    12: ("UET_NACK", "UET_NACK_CCX"),
    **dict.fromkeys((13, 14), ("UET_REQUEST", "UET_REQUEST_CC")),
}
SES_HEADERS = _numbered(
    "UET_SMALL UET_MEDIUM UET_STANDARD UET_RESPONSE UET_RESPONSE_DATA UET_RESPONSE_SMALL", 1
)
SES_REQUESTS = (1, 2, 3)


def crc(covered: bytes | bytearray) -> bytes:
    """Returns the trailer for the bytes from the IP source address to the end of the payload."""
    return crc32.iscsi(bytes(covered)).to_bytes(CRC_SIZE)
