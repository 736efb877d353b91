"""One libFuzzer process. A fault that Python survives is saved, and the fuzzing goes on."""

import json
import os
import signal
import sys
import time
import traceback
from hashlib import sha1
from pathlib import Path
from random import Random

import atheris

_HANG_SECONDS = 10  # of CPU time, so that a busy machine causes no alarm
# Watching their inner loops would take most of the time and teach the fuzzer nothing.
_UNWATCHED = [
    f"ibscope.{name}"
    for name in (
        "analysis.diagnosis.icrc_mistakes",
        "decode.tree",
        "decode.text",
        "decode.field",
        "decode.registry",
        "report",
    )
]


class Hang(BaseException):
    pass


def _on_hang(*_):
    raise Hang


def _signature(error):
    """The same for two inputs that reach the same fault."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    detail = str(error).partition(":")[0] if isinstance(error, AssertionError) else ""
    place = "" if isinstance(error, Hang) else f"{last.filename}:{last.name}:{last.line}"
    return f"{type(error).__name__}-{sha1((place + detail).encode(errors='replace')).hexdigest()[:8]}"


class Campaign:
    def __init__(self, target, folder, seconds):
        self._target, self._folder, self._seconds = target, folder, seconds
        self._executions, self._started, self._noted = 0, time.process_time(), 0

    def run(self, data):
        signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
        try:
            self._target.run(data)
        except (Exception, Hang) as error:
            self._save(error, data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        self._executions += 1
        spent = time.process_time() - self._started
        if spent >= min(self._noted + 1, self._seconds):
            self._noted = spent
            (self._folder / "progress.json").write_text(json.dumps([spent, self._executions]))
        if spent >= self._seconds:
            os._exit(0)

    def _save(self, error, data):
        path = self._folder / "faults" / _signature(error)
        if not path.exists() or len(data) < path.stat().st_size:
            path.write_bytes(data)
            path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="replace")

    def mutate(self, data, most, seed):
        return self._target.mutate(data, Random(seed), atheris.Mutate)[:most]


def main(name, folder, seconds):
    os.environ.pop("LD_PRELOAD", None)  # it suits only Python, not the symbolizer or the seeds' tools
    with atheris.instrument_imports(include=["ibscope"], exclude=_UNWATCHED, enable_loader_override=False):
        from fuzz.target import named

        target = named(name)
        for seed in target.seeds():
            if not (path := folder / "corpus" / f"seed-{sha1(seed).hexdigest()}").exists():
                path.write_bytes(seed)
        signal.signal(signal.SIGPROF, _on_hang)
        campaign = Campaign(target, folder, seconds)
        options = (
            f"-max_len={target.most_bytes} -timeout=120 -report_slow_units=120 -rss_limit_mb=2048"
            " -malloc_limit_mb=1024"
        )
        arguments = [name, *options.split(), f"-artifact_prefix={folder}/faults/", str(folder / "corpus")]
        atheris.Setup(arguments, campaign.run, custom_mutator=campaign.mutate)
        atheris.Fuzz()  # still inside, because ibscope imports much only when it is needed


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
