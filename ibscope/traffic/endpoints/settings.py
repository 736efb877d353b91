"""A queue pair's attributes."""

from dataclasses import dataclass

READS_AT_ONCE = 128  # Adapters allow at most this many unanswered READs and atomics.
CNP_INTERVAL_NS = 50_000
CNP_DSCP = 48


@dataclass(frozen=True)
class Settings:
    transport: str
    qp: int
    peer_qp: int = 0  # CM supplies it, and `psn` too
    psn: int = 0  # The PSN of this end's first request.
    expected_psn: int = 0
    mtu: int = 1024
    p_key: int = 0xFFFF
    q_key: int = 0
    window: int = 1024
    depth: int | None = None
    timeout_ns: int = 4096 << 14
    retries: int = 7
    rnr_retries: int = 7
    rnr_timer: int = 12
    credits: int | None = None  # the peer's receive buffers at the start; None without flow control
    sends_cnps: bool = True
    obeys_cnps: bool = True
    reads: int = READS_AT_ONCE  # How many READs and atomics this end may have unanswered.
    ack_delay: int = 0  # the longest that it takes to answer, as CM's code
    varies_retries: bool = False  # Varying retries escapes a path that drops every Nth packet.

    @property
    def is_reliable(self) -> bool:
        return self.transport in ("rc", "xrc")

    @property
    def ack_stride(self) -> int:
        """Return how many packets lie between ACK requests within a message, to keep the window open."""
        return max(1, self.window // 4)
