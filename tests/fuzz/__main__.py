"""Builds ibscope with AddressSanitizer, and fuzzes its parsers. Exits with 1 if a fault was found.

Example: python tests/fuzz scanner filters --minutes 10
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from fuzz import replay, sanitized  # noqa: E402
from fuzz.target import NAMES, PURE_PYTHON  # noqa: E402

_MOST_FAILED_STARTS = 5


def _with_sanitizer():
    import atheris

    # Unless the mutator's hook is loaded as early as libFuzzer, it is silently left unused.
    [hook] = Path(atheris.__file__).parent.glob("custom_mutator.*.so")
    return {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so {hook}",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32",
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide overruns inside its pools
    }


def _fuzz(name, folder, tree, seconds):
    """Starts the worker again whenever a fault ends it. Returns whether all was well."""
    for part in ("corpus", "faults"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    if name in PURE_PYTHON:
        tree, environment = sanitized.ROOT, dict(os.environ)
    else:
        sanitized.build(tree)
        environment = os.environ | _with_sanitizer()
    environment |= {"PYTHONPATH": os.pathsep.join((str(tree), sys.path[0])), "OPENBLAS_NUM_THREADS": "1"}
    spent = executions = failed_starts = 0
    progress = folder / "progress.json"
    while spent < seconds and failed_starts < _MOST_FAILED_STARTS:
        progress.write_text("[0, 0]")
        with open(folder / "log", "ab") as log:
            command = [sys.executable, "-m", "fuzz.worker", name, str(folder), str(seconds - spent)]
            subprocess.run(command, cwd=tree, env=environment, stdout=log, stderr=log)
        more, count = json.loads(progress.read_text())
        spent, executions, failed_starts = spent + more, executions + count, failed_starts + (not count)
    faults = [path for path in (folder / "faults").iterdir() if not path.suffix]
    print(
        f"{name}: {spent:.0f} s of CPU, {executions:,} executions, {len(faults)} faults; see {folder}",
        flush=True,
    )
    return not faults and spent >= seconds


def main():
    parser = argparse.ArgumentParser("python tests/fuzz", description=__doc__)
    parser.add_argument(
        "targets", nargs="+", choices=(*NAMES, "all"), metavar="TARGET", help=", ".join(NAMES) + ", or all"
    )
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time for each target")
    parser.add_argument(
        "--folder", type=Path, default=sanitized.ROOT / "build/fuzz", help="for all it writes"
    )
    parser.add_argument("--replay", action="store_true", help="only run the saved inputs, in both engines")
    options = parser.parse_args()
    folders = [
        options.folder.resolve() / name for name in (NAMES if "all" in options.targets else options.targets)
    ]
    if options.replay:
        outcomes = [replay.compare(folder.name, folder) for folder in folders]
    else:
        tree = options.folder.resolve() / "tree"
        outcomes = [_fuzz(folder.name, folder, tree, 60 * options.minutes) for folder in folders]
    sys.exit(not all(outcomes))


main()
