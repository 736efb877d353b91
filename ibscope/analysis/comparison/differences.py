"""Sets two profiles side by side, and ranks what differs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ibscope import units
from ibscope.analysis.comparison.profile import Profile
from ibscope.analysis.comparison.traits import SILENCE, TOO_LARGE, TRAITS, Trait
from ibscope.analysis.diagnosis.findings import NOTE, SEVERITIES, Finding
from ibscope.codes import TITLES
from ibscope.decode import registry

RANKS = LIKELY, POSSIBLE, EFFECT, HARMLESS = "likely", "possible", "effect", "harmless"
_FACTOR = 2  # runs of one job differ by less
_CLOCK_NS = 2000  # two ticks of a pcap file's clock
_MIX_POINTS = 25
_SHOWN_VALUES = 4
_MOST_HOPS = 8  # a TTL of this much crosses any fabric
_PARTIAL = "capture-one-way", "capture-sampled"
_NEEDS_WHOLE_PACKETS = "bad-icrc", "bad-vcrc", "mpa-bad-crc", "storage-error", "storage-slow"
_ALWAYS_SHOWN = "congestion", "reordering"  # notes that describe the network
_MEASURES: dict[str, tuple[str, str, Callable[[int], str]]] = {
    "connections": ("Connections", POSSIBLE, "{:,}".format),
    "message_bytes": ("Mean message size", POSSIBLE, units.size),
    "latency_p50_ns": ("Median latency", EFFECT, units.duration),
    "latency_p99_ns": ("99th percentile of latency", EFFECT, units.duration),
    "goodput_bps": ("Median goodput of a flow", EFFECT, units.rate),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """One way in which two runs differ. `good` and `bad` are the values that each capture shows."""

    key: str
    rank: str
    label: str
    good: tuple[Any, ...]
    bad: tuple[Any, ...]
    good_text: str
    bad_text: str
    note: str = ""
    explains: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """The result of a comparison, likely causes first. `same` and `not_compared` map keys to labels."""

    differences: list[Difference]
    same: dict[str, str]
    not_compared: dict[str, str]


class _NotShownError(Exception):
    """One of the two captures cannot show the thing that is being compared."""


def compare(good: Profile, bad: Profile) -> Comparison:
    result = Comparison(differences=[], same={}, not_compared={})

    def file(key: str, label: str, judge: Callable[..., Difference | None], *arguments: Any) -> None:
        try:
            if difference := judge(good, bad, *arguments):
                result.differences.append(difference)
            else:
                result.same[key] = label
        except _NotShownError:
            result.not_compared[key] = label

    for code in dict.fromkeys([*_faults(bad), *_faults(good)]):
        file(code, TITLES.get(code, code), _finding, code)
    new = [each.key for each in result.differences if _is_worse(each)]
    for trait in TRAITS:
        if trait.key in good.values or trait.key in bad.values:
            file(trait.key, trait.label, _setting, trait, new)
    if good.mix and bad.mix and "operations" in result.same:
        file("operation_mix", "Operation mix", _mix)
    for key, (label, *_) in _MEASURES.items():
        if key in good.measures or key in bad.measures:
            file(key, label, _measure, key)
    result.differences.sort(key=lambda each: RANKS.index(each.rank))
    return result


def _faults(profile: Profile) -> dict[str, Finding]:
    """Return the worst finding of each code that describes the network, worst first."""
    found: dict[str, Finding] = {}
    for each in profile.diagnosis.findings:
        is_told = each.severity != NOTE or (each.code in _ALWAYS_SHOWN and not each.caused_by)
        if is_told and not each.code.startswith("capture-"):
            found.setdefault(each.code, each)
    return found


def _count(profile: Profile, code: str) -> int:
    return sum(each.count for each in profile.diagnosis.findings if each.code == code)


def _is_worse(difference: Difference) -> bool:
    def badness(values: tuple[Any, ...]) -> tuple[int, int]:
        return (-SEVERITIES.index(values[0]), values[1]) if values else (-len(SEVERITIES), 0)

    return badness(difference.bad) > badness(difference.good)


def _finding(good: Profile, bad: Profile, code: str) -> Difference | None:
    before, after = _faults(good).get(code), _faults(bad).get(code)
    for profile, found in ((good, before), (bad, after)):
        is_cut = code in _NEEDS_WHOLE_PACKETS and profile.has("capture-truncated")
        # A run that is called good did not fail, whatever its capture lacks.
        is_failure = profile is good and after is not None and after.severity == SEVERITIES[0]
        if not found and not is_failure and (is_cut or profile.has(*_PARTIAL)):
            raise _NotShownError
    if before and after and before.severity == after.severity:
        shares = [_count(each, code) / each.diagnosis.rdma_packets for each in (good, bad)]
        if max(shares) < 10 * min(shares) or abs(_count(good, code) - _count(bad, code)) < 10:
            return None
    values = [
        (found.severity, _count(profile, code)) if found else ()
        for profile, found in ((good, before), (bad, after))
    ]
    texts = ["{}, {:,}×".format(*each) if each else "no" for each in values]
    return Difference(
        key=code,
        rank=EFFECT,
        label=TITLES.get(code, code),
        good=values[0],
        bad=values[1],
        good_text=texts[0],
        bad_text=texts[1],
        note=after.summary if after else "",
    )


def _setting(good: Profile, bad: Profile, trait: Trait, new: list[str]) -> Difference | None:
    sides = [each.values.get(trait.key, set()) for each in (good, bad)]
    texts = [_text(trait, values) for values in sides]
    if trait.key == "mtu":
        # A packet that is larger than the other run's MTU shows a difference, though not its own MTU.
        for at, profile in enumerate((good, bad)):
            if not sides[at] and profile.largest_payload > max(sides[1 - at]):
                sides[at], texts[at] = {profile.largest_payload}, f"at least {profile.largest_payload}"
    if not all(sides):
        raise _NotShownError
    if sides[0] == sides[1]:
        return None
    for at, profile in enumerate((good, bad)):
        is_subset = sides[at] < sides[1 - at] or (trait.key == "multi_packet" and sides[at] == {False})
        is_cut_off = (
            trait.key in ("operations", "multi_packet", "transport") and profile is bad and _has_failed(bad)
        )
        if is_subset and (profile.has(*_PARTIAL) or is_cut_off):
            raise _NotShownError
    causes = set(trait.explains.split()) - _ruled_out(trait, *sides)
    explains = tuple(code for code in new if not _signs(bad, code).isdisjoint(causes))
    if trait.key == "multi_packet":
        texts = [
            f"{text}, up to {each.largest_payload} bytes" if text == "no" else text
            for text, each in zip(texts, (good, bad), strict=True)
        ]
    return Difference(
        key=trait.key,
        rank=LIKELY if explains else HARMLESS if trait.is_harmless else POSSIBLE,
        label=trait.label,
        good=tuple(sorted(sides[0])),
        bad=tuple(sorted(sides[1])),
        good_text=texts[0],
        bad_text=texts[1],
        note=trait.note,
        explains=explains,
    )


def _ruled_out(trait: Trait, good: set[Any], bad: set[Any]) -> set[str]:
    """Return the codes of findings that a change in this direction cannot cause."""
    if trait.key in ("mtu", "cm_req_mtu", "multi_packet") and max(bad) <= max(good):
        return set(TOO_LARGE.split())
    if trait.key in ("ttl", "cm_req_hop_limit") and min(bad) >= min(*good, _MOST_HOPS):
        return set(SILENCE.split())
    return set()


def _signs(profile: Profile, code: str) -> set[str]:
    """Return the names under which a trait's `explains` may list the findings of this code."""
    reasons = (each.details.get("reason") for each in profile.diagnosis.findings if each.code == code)
    return {code, *(f"{code}:{reason}" for reason in reasons)}


def _has_failed(profile: Profile) -> bool:
    """Return whether the run has an error, and so may have stopped before it did all its work."""
    return any(each.severity == SEVERITIES[0] for each in profile.diagnosis.findings)


def _text(trait: Trait, values: set[Any]) -> str:
    field = registry.field(trait.fields.split()[0]) if trait.fields else None

    def words(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if trait.key.startswith("dscp"):
            return f"{value} (TOS {value << 2})"
        if trait.key.endswith("p_key"):
            return f"0x{value:04x}"
        if trait.key == "cm_req_service" and value >> 24 == 1:
            return f"port {value & 0xFFFF}"
        if name := (trait.words or (field and field.enum) or {}).get(value):
            return name
        return f"0x{value:0{field.hex}x}" if field and field.hex > 2 else str(value)

    shown = sorted(values)[:_SHOWN_VALUES]
    return ", ".join(map(words, shown)) + ", …" * (len(values) > len(shown))


def _mix(good: Profile, bad: Profile) -> Difference | None:
    if good.has(*_PARTIAL) or bad.has(*_PARTIAL) or _has_failed(bad):
        raise _NotShownError
    before, after = (
        {verb: round(100 * each.mix[verb] / each.mix.total()) for verb in sorted(each.mix)}
        for each in (good, bad)
    )
    if all(abs(before[verb] - after[verb]) < _MIX_POINTS for verb in before):
        return None
    texts = [", ".join(f"{share}% {verb}" for verb, share in each.items()) for each in (before, after)]
    return Difference(
        key="operation_mix",
        rank=POSSIBLE,
        label="Operation mix",
        good=tuple(before.items()),
        bad=tuple(after.items()),
        good_text=texts[0],
        bad_text=texts[1],
    )


def _measure(good: Profile, bad: Profile, key: str) -> Difference | None:
    label, rank, words = _MEASURES[key]
    if any(key not in each.measures or each.has(*_PARTIAL) for each in (good, bad)):
        raise _NotShownError
    before, after = good.measures[key], bad.measures[key]
    low, high = sorted((before, after))
    if high < _FACTOR * low or (key.endswith("_ns") and high - low <= _CLOCK_NS):
        return None
    if rank == POSSIBLE and after < before and _has_failed(bad):
        raise _NotShownError
    return Difference(
        key=key,
        rank=rank,
        label=label,
        good=(before,),
        bad=(after,),
        good_text=words(before),
        bad_text=words(after),
    )
