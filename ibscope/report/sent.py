"""What was sent, as text or JSON."""

from typing import TYPE_CHECKING, Any

from ibscope import units

if TYPE_CHECKING:
    from ibscope.traffic.sending.sent import Sent


def as_object(sent: "Sent") -> dict[str, Any]:
    return {
        "packets": sent.packets,
        "bytes": sent.bytes,
        "duration_ns": sent.duration_ns,
        "pps": round(sent.pps, 3),
        "throughput_bps": round(sent.bits_per_second),
        "worst_gap_ns": sent.worst_gap_ns,
        "worst_lateness_ns": sent.worst_lateness_ns,
        "rate_held": sent.rate_held,
        "interrupted": sent.interrupted,
    }


def _pps(rate: float) -> str:
    return f"{rate:,.0f} packets/s" if rate >= 100 else f"{rate:.3g} packets/s"


def totals(sent: "Sent") -> str:
    amount = f"{units.several(sent.packets, 'packet')} ({units.size(sent.bytes)})"
    if sent.packets < 2:
        return amount
    return (
        f"{amount} in {units.duration(sent.duration_ns)}: {_pps(sent.pps)},"
        f" {units.rate(sent.bits_per_second)}"
    )


def as_text(sent: "Sent") -> str:
    lines = [f"{'Interrupted after' if sent.interrupted else 'Sent'} {totals(sent)}"]
    if sent.packets > 1:
        late = (
            ""
            if sent.pace.topspeed
            else f"; at most {units.duration(sent.worst_lateness_ns)} behind schedule"
        )
        lines.append(f"Worst gap {units.duration(sent.worst_gap_ns)}{late}")
    return "".join(f"{line}\n" for line in lines)


def shortfall(sent: "Sent") -> str | None:
    """Return a line that says the requested rate was not held, or None if it was."""
    if sent.rate_held:
        return None
    if sent.pace.pps:
        detail = f"{_pps(sent.pps)} of {_pps(sent.pace.pps)}"
    elif sent.pace.bits_per_second:
        detail = f"{units.rate(sent.bits_per_second)} of {units.rate(sent.pace.bits_per_second)}"
    else:
        planned = max(sent.duration_ns - sent.overrun_ns, 0)
        detail = f"{units.duration(planned)} of traffic took {units.duration(sent.duration_ns)}"
    return f"the rate asked for was not held: {detail}"
