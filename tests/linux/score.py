"""Scores `ibscope diagnose` on seeded runs with known faults. Exits with 1 if the score misses a limit."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from scoring import generated, linux
from scoring.judging import RIGHT, UNKNOWABLE, WRONG, judge
from scoring.simulator import BUILD, FAULTS, HEALTHY, NOT_BUILT

CERTAIN_AND_WRONG, HEALTHY_ALARM = "sure+wrong", "healthy alarm"
COLUMNS = (RIGHT, UNKNOWABLE, *WRONG, CERTAIN_AND_WRONG)


class Mode(NamedTuple):
    """The limits are percentages of the captures. No mode may raise an alarm on a healthy run."""

    cases: Callable
    kinds: tuple[str, ...]
    most_wrong: float = 3
    most_certain_and_wrong: float = 0.5
    least_right: float = 0


MODES = {
    "one": Mode(linux.one_fault, HEALTHY + FAULTS, most_wrong=1, most_certain_and_wrong=0, least_right=81),
    "two": Mode(linux.two_faults, FAULTS),
    "drops": Mode(linux.sniffer_drops, ("none", *FAULTS)),
    "joined": Mode(linux.joined_taps, HEALTHY + FAULTS, most_certain_and_wrong=1),
    "generated": Mode(generated.one_fault, generated.KINDS),
}


def score(mode, kind, seeds, misses):
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in (case for seed in seeds for case in mode.cases(kind, seed, Path(folder))):
            judgement = judge(case)
            counts[judgement.verdict] += 1
            counts[CERTAIN_AND_WRONG] += judgement.is_certain_and_wrong
            counts[HEALTHY_ALARM] += kind.endswith(HEALTHY) and judgement.verdict != RIGHT
            if misses and judgement.verdict != RIGHT:
                miss = {"kind": kind, "tap": case.tap, **vars(judgement)}
                print(json.dumps(miss | {"packets": case.packets, "options": case.options}), file=misses)
    return counts


def shares(counts):
    """Return the number of captures, and each column and "wrong" as a percentage of it."""
    captures = sum(counts[verdict] for verdict in (RIGHT, UNKNOWABLE, *WRONG))
    columns = {column: counts[column] for column in COLUMNS} | {"wrong": sum(counts[each] for each in WRONG)}
    return captures, {column: 100 * count / captures for column, count in columns.items()}


def broken_limits(mode, counts):
    _, percent = shares(counts)
    limits = {
        f"more than {mode.most_wrong}% are wrong": percent["wrong"] > mode.most_wrong,
        f"more than {mode.most_certain_and_wrong}% are certain and wrong": (
            percent[CERTAIN_AND_WRONG] > mode.most_certain_and_wrong
        ),
        f"fewer than {mode.least_right}% are right": percent[RIGHT] < mode.least_right,
        "a healthy run has an alarm": counts[HEALTHY_ALARM] > 0,
    }
    return [words for words, is_broken in limits.items() if is_broken]


def print_row(name, cells):
    print(f"{name:20}", *(f"{cell:>12}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="of fault; by default all that the mode has")
    parser.add_argument("--mode", choices=MODES, default="one")
    parser.add_argument("--runs", type=int, default=50, help="of each kind")
    parser.add_argument("--seed", type=int, default=1, help="the first")
    parser.add_argument("--misses", type=argparse.FileType("w"), help="gets a JSON line for each miss")
    arguments = parser.parse_args()
    mode = MODES[arguments.mode]
    if set(arguments.kinds) - set(mode.kinds):
        parser.error(f"the kinds of this mode are {', '.join(mode.kinds)}")
    if arguments.runs < 1:
        parser.error("--runs is at least 1")
    if arguments.mode != "generated" and not (BUILD / "rxe-sim").exists():
        parser.error(NOT_BUILT)

    totals, seeds = Counter(), range(arguments.seed, arguments.seed + arguments.runs)
    print_row(arguments.mode, COLUMNS)
    for kind in arguments.kinds or mode.kinds:
        counts = score(mode, kind, seeds, arguments.misses)
        print_row(kind, (counts[column] or "" for column in COLUMNS))
        totals += counts
    captures, percent = shares(totals)
    print_row("all", (totals[column] for column in COLUMNS))
    print_row("", (f"{percent[column]:.2f}%" for column in COLUMNS))
    print(f"Of {captures:,} captures, {percent[RIGHT]:.2f}% are right and {percent['wrong']:.2f}% wrong.")
    if broken := broken_limits(mode, totals):
        sys.exit(f"Failed: {'; '.join(broken)}.")


if __name__ == "__main__":
    main()
