"""What each counter means, under every name that the tools and drivers give it."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

# What a counter is, if it is not a sign of the finding with that code.
RECEIVED, SENT, PACKETS, GAUGE, ASIDE = "received", "sent", "packets", "gauge", "aside"
ALL_PAUSES, FLUSHES = "all pauses", "flushes"  # These only put other counters in proportion.
PLAIN = (RECEIVED, SENT, PACKETS, GAUGE, ALL_PAUSES, FLUSHES, "")
PAUSE_FRAMES = ("pause frames sent", "pause frames received")
FAILED_COMPLETIONS = "failed completions, with the flushes of a normal close"
CREDIT_WAITS = "ticks spent waiting for credits"
_SECOND_US = 1_000_000


class Meaning(NamedTuple):
    names: str  # patterns, with spaces between them
    kind: str
    words: str = ""  # what it counts
    ceiling_bits: int = 0  # InfiniBand's basic counters stop at their highest value.
    unit_bytes: int = 1
    doubt_from: int = 0  # A rise of so much proves no fault, but forbids a healthy verdict.


_SENT, _RECEIVED = PAUSE_FRAMES
# The first row that matches counts.
_TABLE = (
    Meaning("PortRcvData port_rcv_data(_64)?", RECEIVED, unit_bytes=4),
    Meaning("PortXmitData port_xmit_data(_64)?", SENT, unit_bytes=4),
    Meaning("rx_bytes(_phy)? rx_(vport_)?rdma_u(ni)?cast_bytes ip[46]InOctets", RECEIVED),
    Meaning("tx_bytes(_phy)? tx_(vport_)?rdma_u(ni)?cast_bytes ip[46]OutOctets", SENT),
    Meaning(
        "Port(Xmit|Rcv)Pkts port_(xmit|rcv)_packets [rt]x_(packets(_phy)?|pkts|total_frames|unicast(.nic)?)"
        " [rt]x_(vport_)?rdma_u(ni)?cast_(pkts|packets) rx_(write|read)_requests (sent|rcvd)_pkts"
        " frames_[rt]x_ok queue_packets",
        PACKETS,
    ),
    Meaning("(in|out)bound_pci_stalled_(rd|wr) lifespan active_.* .*_watermark.*", GAUGE),
    # The link
    Meaning("SymbolErrorCounter symbol_error", "port-errors", "damaged symbols", 16),
    Meaning("LinkErrorRecoveryCounter link_error_recovery", "port-errors", "times the link retrained", 8),
    Meaning("LinkDownedCounter link_downed", "port-errors", "times the link went down", 8),
    Meaning("link_down_events(_phy)?", "port-errors", "times the link went down"),
    Meaning("PortRcvErrors port_rcv_errors", "port-errors", "packets received damaged", 16),
    Meaning("PortLocalPhysicalErrors PortMalformedPktErrors", "port-errors", "packets received damaged", 16),
    Meaning("LocalLinkIntegrityErrors local_link_integrity_errors", "port-errors", "bursts of errors", 4),
    Meaning("ExcessiveBufferOverrunErrors excessive_buffer_overrun_errors", "port-errors", "overruns", 4),
    Meaning(
        "rx_crc_errors(_phy|.nic)? rx_fcs_err_frames frames_rx_bad_fcs rx_symbol_err_phy"
        " rx_(jabbers|fragments)_phy",
        "port-errors",
        "frames received damaged",
    ),
    Meaning("module_(bad_shorted|bus_stuck|high_temp|unplug)", "port-errors", "faults of the module"),
    Meaning(
        "rx_pcs_symbol_err(_phy)? rx_fec_uncorrectable_blocks",
        "port-errors",
        "symbol errors that FEC did not repair",
    ),
    Meaning(
        "PortRcvRemotePhysicalErrors port_rcv_remote_physical_errors",
        ASIDE,
        "packets damaged on an earlier link",
        16,
        doubt_from=1,
    ),
    Meaning("rx_corrected_bits_phy rx_err_lane_._phy rx_fec_corrected.*", ""),
    Meaning("rx_icrc_encapsulated", "bad-icrc", "packets with a bad ICRC"),
    Meaning(
        "Port(Xmit|Rcv)ConstraintErrors port_(xmit|rcv)_constraint_errors",
        "pkey-mismatch",
        "packets refused by partition",
        8,
    ),
    # Loss
    Meaning("PortXmitDiscards port_xmit_discards", "packet-loss", "packets dropped instead of sent", 16),
    Meaning("rx_oversize_pkts_phy", "packet-loss", "packets dropped as longer than the MTU"),
    Meaning("queue_drops", "packet-loss", "packets that the queue dropped"),
    Meaning(
        "rx_discards_phy rx_prio._(buf_)?discards? rx_stat_discard rx_discard_packets_cos. rx_dropped.nic"
        " rx_drops ip[46]InDiscards [rt]x_roce_discards",
        "packet-loss",
        "packets that the adapter dropped",
    ),
    Meaning(
        "packet_seq_err seq_err_naks_rcvd req_rx_pkt_seq_err rcvd_seq_err",
        "packet-loss",
        "NAKs for packets that it sent",
    ),
    Meaning(
        "out_of_sequence oos_drop_count resp_rx_outouf_seq resp_tx_pkt_seq_err out_of_seq_request",
        "packet-loss",
        "gaps in what it received",
    ),
    Meaning("implied_nak_seq_err req_rx_impl_nak_seq_err missing_resp", "packet-loss", "missing responses"),
    Meaning("retrans_pkts tx_rdma_retx_pkts", "packet-loss", "packets sent again"),
    Meaning("tcpRetransSegs RetransSegs", "tcp-loss", "TCP segments sent again"),
    Meaning(
        "local_ack_timeout_err to_retransmits retrans_timeout_events roce_adp_retrans(_to)?",
        "timeout-retry",
        "timeouts while it waited for an ACK",
    ),
    Meaning("duplicate_request dup_req resp_rx_dup_request", "timeout-retry", "requests that came twice"),
    Meaning("req_rx_dup_response", ASIDE, "responses that came twice"),
    Meaning(
        "req_transport_retries_exceeded req_tx_retry_excd_err max_retry_exceeded retry_exceeded_err"
        " unresponsive_remote_events",
        "retry-exceeded",
        "times a peer did not answer at all",
    ),
    # Refusals
    Meaning(
        "out_of_buffer resp_rx_outof_buf resp_tx_rnr_retry_err send_rnr_err res_oob_drop_count",
        "rnr-stall",
        "messages for which this host had no receive posted",
    ),
    Meaning(
        "rnr_nak_retry_err rnr_naks_rcvd req_rx_rnr_retry_err rcvd_rnr_err",
        "rnr-stall",
        "RNR NAKs from a peer that had no receive posted",
    ),
    Meaning(
        "req_rnr_retries_exceeded retry_rnr_exceeded_err", "rnr-stall", "QPs that gave up after RNR NAKs"
    ),
    Meaning(
        "req_remote_access_errors req_rx_rmt_acc_err", "nak-remote-access", "accesses that a peer refused"
    ),
    Meaning("resp_remote_access_errors resp_tx_rmt_acc_err", "nak-remote-access", "accesses that it refused"),
    Meaning(
        "req_remote_invalid_request req_rx_rmt_req_err", "nak-invalid-request", "requests that a peer refused"
    ),
    Meaning(
        "resp_local_length_error resp_rx_loc_len_err resp_tx_rmt_inval_req_err",
        "nak-invalid-request",
        "requests that it refused",
    ),
    Meaning("(req|resp)_(cqe_error|rx_cqe_err)", ASIDE, FAILED_COMPLETIONS),
    Meaning("(req|resp)_(cqe_flush_error|rx_cqe_flush)", FLUSHES),
    # Pauses and congestion
    Meaning("storms_detected tx_pause_storm_error_events", "pfc-storm", "storms that the watchdog stopped"),
    Meaning(
        "tx_prio._pause tx_pfc. tx_pfc_ena_frames_pri. tx_priority_._xoff.nic frames_tx_pripause",
        "pfc-stall",
        _SENT,
    ),
    Meaning(
        "rx_prio._pause rx_pfc. rx_pfc_ena_frames_pri. rx_priority_._xoff.nic frames_rx_pripause",
        "pfc-stall",
        _RECEIVED,
    ),
    Meaning(
        "tx_prio._pause_duration pfc_pri._tx_duration_us",
        "pfc-stall",
        "µs for which it paused its neighbour",
        doubt_from=_SECOND_US,
    ),
    Meaning(
        "rx_prio._pause_duration pfc_pri._rx_duration_us rx_pause_us",
        "pfc-stall",
        "µs for which it was paused",
        doubt_from=_SECOND_US,
    ),
    Meaning("[rt]x_(pause_ctrl_phy|pfc_frames)", ALL_PAUSES, "pause frames"),
    Meaning("outbound_pci_stalled_(rd|wr)_events", "pfc-stall", "seconds in which PCIe held the adapter up"),
    Meaning("tx_global_pause tx_pause_frames link_xoff_tx.nic frames_tx_pause", "global-pause", _SENT),
    Meaning("rx_global_pause rx_pause_frames link_xoff_rx.nic frames_rx_pause", "global-pause", _RECEIVED),
    Meaning("rp_cnp_ignored cnpIgnored", "cnp-ignored", "CNPs that it ignored"),
    Meaning(
        "np_ecn_marked_roce_packets RxECNMrkd rx_rdma_ecn_pkts rx_ecn_marked_pkts",
        "congestion",
        "marked packets",
    ),
    Meaning("np_cnp_sent cnpSent tx_(rdma_)?cnp_pkts", "congestion", "CNPs sent"),
    Meaning("rp_cnp_handled cnpHandled rx_(rdma_)?cnp_pkts", "congestion", "CNPs obeyed"),
    Meaning("impaired_remote_conn_events", "congestion", "times a connection was slowed"),
    Meaning("PortXmitWait port_xmit_wait", "congestion", CREDIT_WAITS, 32),
    # What is no fault of RDMA
    Meaning("PortRcvSwitchRelayErrors port_rcv_switch_relay_errors", ASIDE, "packets with no route", 16),
    Meaning("VL15Dropped VL15_dropped QP1Dropped", ASIDE, "management packets dropped", 16),
    Meaning(
        "rx_out_of_buffer rx_total_ring_discards rx_dropped",
        ASIDE,
        "drops in the kernel's queues, not RDMA's",
    ),
    Meaning(r"\[\d+\]:.* [rt]x_?\d+_.* rx_discard_bytes_cos.", ""),  # shares of the totals above
)
UNKNOWN_ERROR = Meaning("", ASIDE, "whose meaning ibscope does not know", doubt_from=1)
_ERROR_WORDS = re.compile(
    "err|drop|discard|fail|timeout|excee|crc|_bad|_faults|_inval|illegal|jabber|runt|storm|out_?o[uf]", re.I
)
_OTHER = Meaning("", "")


@cache
def _patterns() -> list[tuple[re.Pattern[str], Meaning]]:
    return [(re.compile(each.names.replace(" ", "|"), re.IGNORECASE), each) for each in _TABLE]


@lru_cache(4096)
def meaning(name: str) -> Meaning:
    known = next((each for pattern, each in _patterns() if pattern.fullmatch(name)), None)
    return known or (UNKNOWN_ERROR if _ERROR_WORDS.search(name) else _OTHER)
