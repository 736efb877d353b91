"""Gets each capture's summary, from the cache or from a worker, and hands them to the verdict."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial

from ibscope.analysis.fleet import inputs, pool
from ibscope.analysis.fleet.cache import Cache
from ibscope.analysis.fleet.cluster import Cluster
from ibscope.analysis.fleet.fabric import Fabric
from ibscope.analysis.fleet.logs import with_logs, without_logs
from ibscope.analysis.fleet.reduction import reduce
from ibscope.analysis.fleet.results import Fleet, Problem
from ibscope.analysis.fleet.summary import Summary, decoded
from ibscope.analysis.fleet.verdict import judge
from ibscope.analysis.performance.host_names import read_host_names
from ibscope.decode.decode_as import parse_rules
from ibscope.errors import CaptureError, IbscopeError


def survey_fleet(
    paths: Sequence[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    on_workers: bool = False,
    cache: str | os.PathLike[str] | None = None,
    rail_prefix: int | None = None,
    decode_as: Sequence[str] = (),
    hosts: str | os.PathLike[str] | None = None,
    on_inputs: Callable[[list[inputs.Input]], None] = lambda _: None,
    on_progress: Callable[[tuple[int, int]], None] = lambda _: None,
) -> Fleet:
    """Read and judge many captures. `on_progress` gets how many are done, and how many there are."""
    _check(paths, workers, scheduler, on_workers, rail_prefix)
    parse_rules(decode_as)
    names = None if hosts is None else read_host_names(hosts)
    store = None if cache is None else Cache(cache, decode_as)
    lost: list[str] = []
    summaries: dict[str, Summary] = {}
    with ExitStack() as cleanup:
        cluster = (
            None if scheduler is None else cleanup.enter_context(closing(Cluster(scheduler, lost.append)))
        )
        captures = cluster.find(paths) if cluster and on_workers else inputs.find(paths, with_logs=True)
        on_inputs(captures)
        captures, evidence = (captures, None) if on_workers else without_logs(captures, paths)
        failures = {each.name: each.failure for each in captures if each.failure}
        for capture in captures:
            if store and not capture.failure and (summary := store.get(capture)):
                summaries[capture.name] = summary
        cached = len(summaries)
        # The largest go first, so that none is left to run alone at the end.
        wanted = sorted(
            (each for each in captures if not each.failure and each.name not in summaries),
            key=lambda each: -each.size,
        )
        work = partial(reduce, decode_as=tuple(decode_as))
        outcomes = (
            cluster.run(work, wanted)
            if cluster
            else pool.run(work, wanted, workers or len(os.sched_getaffinity(0)), lost.append)
        )
        for capture, outcome in cleanup.enter_context(closing(outcomes)):
            try:
                if outcome.summary is None:
                    raise CaptureError(outcome.failure)
                summary = summaries[capture.name] = decoded(outcome.summary)
                if store and not summary.damage:  # a broken connection looks like damage
                    store.put(capture, outcome.summary)
            except CaptureError as error:
                failures[capture.name] = str(error)
            on_progress((len(summaries) + len(failures), len(captures)))
    if not summaries and not evidence:
        name, reason = min(failures.items())
        others = f"; nor could {len(failures) - 1:,} more be read" if len(failures) > 1 else ""
        raise CaptureError(f"{name}: {reason}{others}")
    problems = [
        Problem(capture=name, kind="unread", reason=reason) for name, reason in sorted(failures.items())
    ]
    fleet = judge(Fabric(summaries), problems, cached, lost, rail_prefix, names)
    return with_logs(fleet, evidence) if evidence else fleet


def _check(
    paths: Sequence[str],
    workers: int | None,
    scheduler: str | None,
    on_workers: bool,
    rail_prefix: int | None,
) -> None:
    if not paths:
        raise IbscopeError("name a folder, a glob or a URL with the captures")
    if workers is not None and not 1 <= workers <= 1024:
        raise IbscopeError("--workers takes a number from 1 to 1,024")
    if workers is not None and scheduler is not None:
        raise IbscopeError("--workers is for this machine; with --scheduler, the cluster has its own")
    if on_workers and scheduler is None:
        raise IbscopeError("--on-workers needs --scheduler")
    if rail_prefix is not None and not 1 <= rail_prefix <= 128:
        raise IbscopeError("--rail-prefix takes a length in bits, such as 16")
