"""The hot loop that finds the reason for each gap between a sender's packets, and measures rates."""

from typing import Any

import cython

from ibscope.decode.layouts import OPCODE_TABLE

if not cython.compiled:
    from ibscope.analysis.performance import constants as gauge
    from ibscope.analysis.performance.records import (
        Account,
        FanIn,
        Load,
        Pace,
        Reaction,
        Train,
        account_at,
        fanin_at,
        load_at,
        pace_at,
        reaction_at,
        train_at,
    )
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.records import Step, step_at
    from ibscope.decode import constants as slot
    from ibscope.native import (
        Flag,
        Ints,
        Longs,
        WritableBytes,
        bytes_of,
        i64,
        ints_of,
        longs_of,
        serial_distance,
        u64,
    )
    from ibscope.wire import numbers as n


def fastest_train(steps: Any, count: i64, paces: Any, trains: Any, framing: i64) -> int:
    """Return the highest rate that two trains in a row reached among the first `count` steps."""
    rows: WritableBytes = bytes_of(steps.base)
    pace_rows: WritableBytes = bytes_of(paces)
    train_rows: WritableBytes = bytes_of(trains)
    fastest: i64 = 0
    index: i64
    for index in range(count):
        step: Step = step_at(rows, index)
        if step.time >= 0 and not step.flags & (state.IS_COPY | state.UNTRUSTED):
            pace: Pace = pace_at(pace_rows, step.direction)
            sent: i64 = _extend(train_at(train_rows, 2 * pace.sender), step.time, step.length + framing)
            got: i64 = _extend(train_at(train_rows, 2 * pace.receiver + 1), step.time, step.length + framing)
            fastest = max(fastest, sent, got)
    return fastest


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _extend(train: Train, now: i64, size: i64) -> i64:
    rate: i64 = 0
    elapsed: i64 = now - train.start_time
    # A clock that counts microseconds needs a longer train for the same precision.
    if train.packets >= 4 and elapsed >= (240 if elapsed % 1000 else 20_000):
        # A packet may be timed at its first bit or its last, so the larger of the two ends is left out.
        latest: i64 = _bits_per_second(train.bytes + size - max(size, train.first_bytes), elapsed)
        rate, train.last_bps, train.packets = min(latest, train.last_bps), latest, 0
    if not train.packets:
        train.start_time, train.first_bytes, train.bytes = now, size, 0
    train.packets += 1
    train.bytes += size
    return rate


def follow(steps: Any, peers: Any, tables: dict[str, Any], pauses: Any, speed: i64, framing: i64) -> None:
    """Add a block of steps to the tables. `pauses` is None, or what `PauseClocks.read` gives."""
    rows: WritableBytes = bytes_of(steps.base)
    peer_of: Ints = ints_of(peers)
    opcodes: Ints = ints_of(OPCODE_TABLE)
    flows: WritableBytes = bytes_of(tables["flows"])
    paces: WritableBytes = bytes_of(tables["paces"])
    reactions: WritableBytes = bytes_of(tables["reactions"])
    hosts: WritableBytes = bytes_of(tables["hosts"])
    loads: WritableBytes = bytes_of(tables["loads"])
    fan_ins: WritableBytes = bytes_of(tables["fan_ins"])
    has_pauses: Flag = pauses is not None
    clocks: Longs = longs_of(pauses if has_pauses else peers)
    count: i64 = len(steps)
    index: i64
    with cython.nogil:
        for index in range(count):
            step: Step = step_at(rows, index)
            if step.time < 0 or step.flags & (state.IS_COPY | state.UNTRUSTED):
                continue
            entry: i64 = step.opcode * slot.OPCODE_WIDTH
            verb: i64 = opcodes[entry + slot.OPCODE_VERB]
            ends: Flag = opcodes[entry + slot.OPCODE_ENDS] != 0
            peer: i64 = peer_of[step.direction]
            pace: Pace = pace_at(paces, step.direction)
            host: Account = account_at(hosts, pace.sender)
            if peer and (verb == n.VERB_CNP or step.flags & state.BECN):
                _notify(pace_at(paces, peer), reaction_at(reactions, peer), step)
            is_ack: Flag = verb == n.VERB_ACKNOWLEDGE
            is_answer: Flag = is_ack or verb == n.VERB_READ_RESPONSE
            if peer and is_answer and _is_awaited(pace_at(paces, peer), step, is_ack, ends):
                account_at(flows, peer).answer_time = step.time
                account_at(hosts, pace.receiver).answer_time = step.time
            if not step.flags & state.COUNTED:
                continue
            size: i64 = step.length + framing
            _add_load(load_at(loads, 2 * pace.sender), step, size)
            _add_load(load_at(loads, 2 * pace.receiver + 1), step, size)
            if verb == n.VERB_ACKNOWLEDGE or verb == n.VERB_CNP:
                host.pending_bytes += size
                continue
            flow: Account = account_at(flows, step.direction)
            reaction: Reaction = reaction_at(reactions, step.direction)
            if step.marking & 3 == n.ECN_CE or step.flags & state.FECN:
                reaction.marks += 1
                reaction.mark_time = reaction.mark_time or step.time + 1
            if step.payload >= gauge.SMALLEST_BULK:
                _converge(fanin_at(fan_ins, pace.receiver), step, pace.sender, size, speed)

            is_request: Flag = verb != n.VERB_READ_RESPONSE
            clock: i64 = clocks[index] if has_pauses else 0
            lifted: i64 = clocks[count + index] if has_pauses else 0
            paused: i64 = _paused(flow, pace, step.time, clock, lifted, speed)
            reason: i64 = _reason(flow, pace, reaction, step, is_request, paused)
            _charge(flow, step, size, reason, paused, pace.is_unanswered)
            # The host's gap is the end of this direction's gap, and so has the same reason.
            own: FanIn = fanin_at(fan_ins, pace.sender)
            paused = _paused(host, pace, step.time, clock, lifted, speed)
            _charge(host, step, size, reason, paused, pace_at(paces, own.last_direction).is_unanswered)
            own.last_direction = step.direction
            flow.pause_clock = clock
            host.pause_clock = clock or host.pause_clock

            pace.is_mid_message = not ends and verb != n.VERB_UNKNOWN
            if is_request:
                is_reliable: Flag = step.opcode >> 5 == n.TRANSPORT_RC or step.opcode >> 5 == n.TRANSPORT_XRC
                pace.psn, pace.is_unanswered, pace.is_starved = step.psn, is_reliable and peer != 0, False
                if step.flags & state.IS_REPEAT:
                    pace.is_probing = False
                elif ends and not pace.is_probing:
                    pace.is_probing, pace.probe_psn, pace.probe_time = True, step.psn, step.time


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_awaited(pace: Pace, step: Step, is_ack: Flag, ends: Flag) -> Flag:
    """Take an answer to this direction's requests, and return whether it was waiting for one."""
    syndrome: i64 = step.key >> 24 if is_ack else 0x1F
    if syndrome >= 0x20:  # a NAK
        return pace.is_unanswered != 0
    if pace.is_probing and serial_distance(step.psn, pace.probe_psn, 24) >= 0:
        pace.is_probing = False
        pace.round_trips += 1
        pace.round_trip_ns += step.time - pace.probe_time
    is_awaited: Flag = pace.is_unanswered != 0 or (pace.is_starved != 0 and syndrome != 0)
    if (is_ack or ends) and serial_distance(step.psn, pace.psn, 24) >= 0:
        pace.is_unanswered = False
    pace.is_starved = syndrome == 0
    return is_awaited


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _paused(account: Account, pace: Pace, now: i64, clock: i64, lifted: i64, speed: i64) -> i64:
    """Return how much of the gap that ends now was a pause that held data back."""
    overlap: i64 = clock - account.pause_clock
    if overlap <= 0 or not account.packets:
        return 0
    on_wire: i64 = cython.cast(i64, 8e9 * account.pending_bytes / speed)
    # A pause that it sends through is not its own, unless a skewed clock has only shifted a long silence.
    if now < lifted and not (pace.is_mid_message and overlap > 32 * on_wire):
        return 0
    if not pace.is_mid_message and now - lifted > overlap:  # it had nothing to send when the pause ended
        return 0
    return max(min(overlap, now - account.last_time - on_wire), 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _reason(flow: Account, pace: Pace, reaction: Reaction, step: Step, is_request: Flag, paused: i64) -> i64:
    """Return why a direction sent nothing before this packet, apart from pauses."""
    if not flow.packets:
        return gauge.NOTHING_TO_SEND
    gap: i64 = max(step.time - flow.last_time - paused, 0)
    is_steady: Flag = gap <= 4 * pace.last_gap_ns
    if is_request and step.flags & state.IS_REPEAT and serial_distance(step.psn, pace.psn, 24) <= 0:
        if not (pace.is_mid_message and is_steady):
            return gauge.WAITING  # for a NAK, or for the retry or RNR timer
    elif pace.is_mid_message and not pace.is_notified:
        is_released: Flag = 8 * (step.time - flow.answer_time) < gap
        if is_released and not is_steady and pace.last_gap_ns:
            return gauge.WAITING  # an ACK set it going again, so its window was full
    # A gap shows the sender's rate unless it has a pause in it, or is a long one between messages.
    if not paused and (pace.is_mid_message or is_steady or not pace.last_gap_ns):
        pace.last_gap_ns = gap
        pace.gap_ns += gap - (pace.gap_ns >> 3)
        pace.gap_bytes += flow.pending_bytes - (pace.gap_bytes >> 3)
        if pace.is_notified:
            _react(pace, reaction, flow, gap)
    if pace.is_mid_message:
        return gauge.THROTTLED if pace.is_notified else gauge.LIMITED
    return gauge.THROTTLED if is_steady and pace.is_cut else gauge.NOTHING_TO_SEND


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _charge(account: Account, step: Step, size: i64, reason: i64, paused: i64, is_unanswered: i64) -> Flag:
    """Add the gap before this packet to the sum for its reason, and begin the next gap."""
    if not account.packets:
        account.first_time = account.last_time = step.time
        account.pending_bytes = 0
    gap: i64 = max(step.time - account.last_time - paused, 0)
    account.paused_ns += paused
    if reason == gauge.LIMITED:
        account.limited_ns += gap
        account.limited_bytes += account.pending_bytes
    elif reason == gauge.THROTTLED:
        account.throttled_ns += gap
        account.throttled_bytes += account.pending_bytes
    elif reason == gauge.WAITING or is_unanswered or account.answer_time > account.last_time:
        waited: i64 = gap
        if reason != gauge.WAITING and not is_unanswered:
            waited = min(account.answer_time - account.last_time, gap)
        account.waiting_ns += waited
        account.waiting_bytes += account.pending_bytes
        account.idle_ns += gap - waited
    else:
        account.idle_ns += gap
        account.idle_bytes += account.pending_bytes
    if step.flags & state.IS_REPEAT:
        account.repeated_bytes += size
    else:
        account.new_bytes += size
    account.packets += 1
    account.last_time, account.pending_bytes = max(step.time, account.last_time), size
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _notify(pace: Pace, reaction: Reaction, step: Step) -> Flag:
    """Take a CNP for this direction."""
    reaction.cnps += step.flags & state.COUNTED
    if reaction.mark_time:
        reaction.answered_marks += 1
        reaction.mark_to_cnp_ns += max(step.time + 1 - reaction.mark_time, 0)
        reaction.mark_time = 0
    if not pace.is_notified:
        pace.is_notified, pace.streak, reaction.first_cnp_time = True, 0, step.time
        reaction.before_bps = _bits_per_second(pace.gap_bytes, pace.gap_ns) if pace.gap_ns else 0
    reaction.last_cnp_time = step.time
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _react(pace: Pace, reaction: Reaction, flow: Account, gap: i64) -> Flag:
    """After a CNP, 3 packets below 80% of the earlier rate are a cut, and 8 above 90% a recovery."""
    rate: i64 = _bits_per_second(flow.pending_bytes, gap)
    if not pace.is_cut:
        pace.streak = pace.streak + 1 if 10 * rate < 8 * reaction.before_bps else 0
        if pace.streak == 1:
            reaction.slow_time = flow.last_time
        elif pace.streak == 3:
            pace.is_cut, pace.streak = True, 0
            reaction.cuts += 1
            reaction.cnp_to_cut_ns += max(reaction.slow_time - reaction.first_cnp_time, 0)
        return True
    if 10 * rate < 9 * reaction.before_bps:
        reaction.slow_time = flow.last_time + gap
    average: i64 = _bits_per_second(pace.gap_bytes, pace.gap_ns)
    reaction.lowest_bps = min(reaction.lowest_bps or average, average)
    pace.streak = pace.streak + 1 if 10 * average >= 9 * reaction.before_bps else 0
    if pace.streak == 8:
        pace.is_cut = pace.is_notified = False
        reaction.recoveries += 1
        reaction.recovery_ns += max(reaction.slow_time - reaction.last_cnp_time, 0)
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_load(load: Load, step: Step, size: i64) -> Flag:
    if step.time >= load.bin_end:
        earlier: i64 = load.bin_end - 1
        if step.time // (10 * gauge.BIN_NS) != earlier // (10 * gauge.BIN_NS):
            load.peak_100us, load.bytes_100us = max(load.peak_100us, load.bytes_100us), 0
            if step.time // (100 * gauge.BIN_NS) != earlier // (100 * gauge.BIN_NS):
                load.peak_1ms, load.bytes_1ms = max(load.peak_1ms, load.bytes_1ms), 0
        if load.bytes_10us > load.peak_10us:
            load.peak_10us, load.peak_time = load.bytes_10us, load.bin_end - gauge.BIN_NS
        load.bin_end, load.bytes_10us = (step.time // gauge.BIN_NS + 1) * gauge.BIN_NS, 0
    load.bytes += size
    load.bytes_10us += size
    load.bytes_100us += size
    load.bytes_1ms += size
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _converge(fan_in: FanIn, step: Step, sender: i64, size: i64, speed: i64) -> Flag:
    if fan_in.packets == gauge.WINDOW_PACKETS:
        elapsed: i64 = max(step.time - fan_in.start_time, 0)
        if fan_in.senders & (fan_in.senders - 1):
            fan_in.shared_ns += elapsed
            if 100 * _bits_per_second(fan_in.bytes, elapsed) >= 85 * speed:
                if not fan_in.full_windows:
                    fan_in.first_full_time, fan_in.first_full_frame = fan_in.start_time, fan_in.start_frame
                fan_in.full_windows += 1
                fan_in.full_ns += elapsed
                fan_in.full_bytes += fan_in.bytes
                fan_in.last_full_time = step.time
        fan_in.packets = 0
    if not fan_in.packets:
        fan_in.start_time, fan_in.start_frame, fan_in.bytes, fan_in.senders = step.time, step.frame, 0, 0
    fan_in.packets += 1
    fan_in.bytes += size
    fan_in.senders |= cython.cast(u64, 1) << (sender & 63)
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _bits_per_second(size: i64, nanoseconds: i64) -> i64:
    return cython.cast(i64, min(8e9 * size / max(nanoseconds, 1), 1e15))
