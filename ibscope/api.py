"""The public Python API; see docs/reference/python.md."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ibscope import plugins
from ibscope.analysis.comparison.differences import Comparison, Difference, compare
from ibscope.analysis.comparison.profile import profile_of
from ibscope.analysis.diagnosis.findings import Diagnosis, Finding, Paused, Unjudged
from ibscope.analysis.extract.extractor import Extract, Extractor
from ibscope.analysis.fleet.results import Fleet
from ibscope.analysis.joining.results import JoinedDiagnosis
from ibscope.analysis.passes import Passes, compile_filter
from ibscope.analysis.reports import Report
from ibscope.analysis.tracking.flows import Endpoint, Flow, Latency, Marking, Messages
from ibscope.capture import constants as record
from ibscope.capture import kinds
from ibscope.capture.destination import check_folder, destination, files_among
from ibscope.capture.reader import Reader
from ibscope.capture.source import Location, can_reopen
from ibscope.capture.writer import open_writer
from ibscope.decode import dataframes, registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.field import Field
from ibscope.decode.summary import summarise
from ibscope.errors import DamagedCaptureError, IbscopeError, ScenarioError
from ibscope.units import parse_rate

if TYPE_CHECKING:
    import pandas
    import scapy.packet

__all__ = [
    "Capture",
    "Comparison",
    "Diagnosis",
    "Difference",
    "Endpoint",
    "Extract",
    "Finding",
    "Fleet",
    "Flow",
    "JoinedDiagnosis",
    "Latency",
    "Marking",
    "Message",
    "Messages",
    "Packet",
    "Paused",
    "Report",
    "Unjudged",
    "fleet",
    "generate",
    "join",
    "open",
    "write",
]


class Packet:
    """One frame. Index it with any field name: `packet["bth.psn"]`."""

    __slots__ = ("_batch", "_row", "_source")

    def __init__(self, batch: Batch, row: int, source: Location | None = None) -> None:
        self._source = source
        self._batch = batch
        self._row = row

    @property
    def number(self) -> int:
        return int(self._batch.numbers[self._row])

    @property
    def time_ns(self) -> int | None:
        time = int(self._batch.times[self._row])
        return None if time == record.NO_TIME else time

    @property
    def length(self) -> int:
        """The frame's length on the wire. `data` is shorter if the packet was snapped."""
        return int(self._batch.records.table[self._row, record.LENGTH])

    @property
    def data(self) -> bytes:
        return self._batch.records.packet(self._row)

    @property
    def summary(self) -> str:
        return summarise(self._batch).info[self._row]

    def values(self, name: str) -> list[Any]:
        """Return every value that the field has in this frame. Tunnels and iWARP can give several."""
        field = registry.field(name)
        if not field.hindsight <= self._batch.hindsight.keys():
            raise IbscopeError(f"{name} takes a second pass; ask for it with packets(fields=[{name!r}])")
        return list(text.values_by_frame(field, self._batch)[self._row])

    def get(self, name: str, default: Any = None) -> Any:
        return next(iter(self.values(name)), default)

    def __getitem__(self, name: str) -> Any:
        """Return the field's first value, or raise KeyError if the frame has none."""
        if values := self.values(name):
            return values[0]
        raise KeyError(name)

    def __contains__(self, name: str) -> bool:
        return bool(self.values(name))

    def scapy(self) -> "scapy.packet.Packet":
        """Return this frame as the layers in `ibscope.layers` dissect it, to edit or resend."""
        from ibscope.layers.frames import dissect

        return dissect(
            self.data, int(self._batch.records.table[self._row, record.LINK]), self.time_ns, self.length
        )

    def __repr__(self) -> str:
        return f"<Packet {self.number}: {self.summary}>"


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """One SEND, WRITE, READ or atomic, as a row of `ibscope export --table messages`."""

    frame: int
    time_ns: int | None
    flow: int
    source: str
    destination: str
    operation: str
    bytes: int
    sequence: int | None
    whole: bool
    answer_frame: int | None
    latency_ns: int | None
    refusal: str | None


class Capture:
    """A capture that `ibscope.open` returned. Each call reads it from its start, in bounded memory."""

    def __init__(self, source: Location, *, decode_as: Iterable[str] = (), strict: bool = True) -> None:
        plugins.load()
        self._decode_as = list(_names(decode_as))
        self._passes = Passes(source, self._decode_as)
        self._source = source
        self._strict = strict
        if can_reopen(source):
            Reader(source).close()  # so that an unusable file fails here

    @property
    def damage(self) -> DamagedCaptureError | None:
        """The error that ended a reading of the file early, or None."""
        return self._passes.damage

    def _check(self) -> None:
        if self._strict and self.damage:
            raise self.damage

    def _batches(self, filter: str | None, fields: list[Field]) -> Iterator[Batch]:
        batches = self._passes.batches(compile_filter(filter), fields)

        def checked() -> Iterator[Batch]:
            yield from batches
            self._check()

        return checked()

    def packets(self, filter: str | None = None, *, fields: Iterable[str] = ()) -> Iterator[Packet]:
        """Yield the frames that match a display filter. Name `flow` or `finding` in `fields` to read it."""
        batches = self._batches(filter, [registry.field(name) for name in _names(fields)])
        return (Packet(batch, row, self._source) for batch in batches for row in range(len(batch)))

    def __iter__(self) -> Iterator[Packet]:
        return self.packets()

    def columns(
        self,
        fields: Iterable[str],
        filter: str | None = None,
        *,
        occurrence: Literal["first", "last"] = "first",
    ) -> "dict[str, np.ma.MaskedArray[Any, Any]]":
        """Return an array for each field, with an entry per matching frame, masked where it is absent."""
        return self._columns({name: registry.field(name) for name in _names(fields)}, filter, occurrence)

    def dataframe(
        self,
        fields: Iterable[str],
        filter: str | None = None,
        *,
        occurrence: Literal["first", "last"] = "first",
    ) -> "pandas.DataFrame":
        """Return `columns` as a pandas DataFrame. Integers are nullable, so none is rounded to a float."""
        dataframes.import_pandas()  # A stream can be read only once, so this must fail first.
        wanted = {name: registry.field(name) for name in _names(fields)}
        unformatted = {name: dataframes.unformatted(field) for name, field in wanted.items()}
        return dataframes.dataframe(wanted, self._columns(unformatted, filter, occurrence))

    def _columns(
        self, wanted: dict[str, Field], filter: str | None, occurrence: str
    ) -> "dict[str, np.ma.MaskedArray[Any, Any]]":
        if occurrence not in ("first", "last"):
            raise IbscopeError(f"occurrence is 'first' or 'last', not {occurrence!r}")
        parts = {name: [np.ma.masked_all(0, text.masked_type(field))] for name, field in wanted.items()}
        for batch in self._batches(filter, list(wanted.values())):
            for name, field in wanted.items():
                parts[name].append(text.masked(field, batch, last=occurrence == "last"))
        return {name: np.ma.concatenate(columns) for name, columns in parts.items()}

    def flows(self, filter: str | None = None) -> list[Flow]:
        """Return the connections. With a filter, ids stay the same but only matching packets count."""
        flows = self._passes.flows(compile_filter(filter))
        self._check()
        return flows

    def messages(self, filter: str | None = None) -> Iterator[Message]:
        """Yield each message once it is answered. With a filter, only those that matching frames carry."""
        from ibscope.report.export import messages

        table = messages(self._passes, compile_filter(filter))

        def checked() -> Iterator[Message]:
            for chunk in table.chunks:
                for row in zip(*chunk, strict=True):
                    values = dict(zip(table.columns, row, strict=True))
                    del values["time"]
                    yield Message(**values)
            self._check()

        return checked()

    def report(
        self,
        topic: str,
        filter: str | None = None,
        *,
        link_speed: int | str | None = None,
        hosts: str | os.PathLike[str] | None = None,
    ) -> Report | None:
        """Return a topic of `ibscope report`, or None if the capture has nothing on it."""
        from ibscope.analysis.topics import reports_on

        speed = None if link_speed is None else parse_rate(str(link_speed))
        found = reports_on(self._passes, [topic], compile_filter(filter), speed, hosts)
        self._check()
        return next(iter(found), None)

    def diagnose(
        self, *, link_speed: int | str | None = None, log: str | os.PathLike[str] | None = None
    ) -> Diagnosis:
        """Return what went wrong. Damage is a finding, and is not raised. `link_speed` is such as "100G"."""
        return self._passes.diagnose(None if link_speed is None else parse_rate(str(link_speed)), log)

    def extract(
        self,
        path: str | os.PathLike[str],
        *,
        link_speed: int | str | None = None,
        anonymize: bool = False,
        force: bool = False,
    ) -> Extract:
        """Write a small pcapng that gives the same findings, and has them as packet comments."""
        speed = None if link_speed is None else parse_rate(str(link_speed))
        check_folder(wanted := destination(path, kinds.PCAPNG, [self._source], force, "force=True"))
        extractor, passes = Extractor(wanted, self._decode_as, speed), self._passes
        with ExitStack() as cleanup:
            if anonymize:
                from ibscope.traffic.rewrite.anonymized_copies import anonymized

                copies = anonymized([self._source], self._decode_as, lambda _: nullcontext(), lambda _: None)
                passes = Passes(cleanup.enter_context(copies)[0].path, self._decode_as)
            passes.diagnose(speed, cut=extractor.cut)
        return extractor.extract

    def compare(self, bad: "Capture") -> Comparison:
        """Return what differs between this run and one that went wrong, likely causes first."""
        comparison = compare(profile_of(self._passes), profile_of(bad._passes))
        self._check()
        bad._check()
        return comparison

    def __enter__(self) -> "Capture":
        return self

    def __exit__(self, *exception: object) -> None:
        """Do nothing, since no file stays open between calls."""


def _names(one_or_more: Iterable[str]) -> Iterable[str]:
    return [one_or_more] if isinstance(one_or_more, str) else one_or_more


def open(source: Location, *, decode_as: Iterable[str] = (), strict: bool = True) -> Capture:
    """Open a path, `-` for standard input, or a binary stream.

    A damaged file raises DamagedCaptureError once its good packets were given. With `strict=False`
    every call returns what there was, and `Capture.damage` holds the error.
    """
    return Capture(source, decode_as=decode_as, strict=strict)


def fleet(
    *paths: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    on_workers: bool = False,
    cache: str | os.PathLike[str] | None = None,
    hosts: str | os.PathLike[str] | None = None,
    rail_prefix: int | None = None,
    decode_as: Iterable[str] = (),
) -> Fleet:
    """Judge the captures in folders, globs or URLs together. `cache` is a folder for their summaries."""
    from ibscope.analysis.fleet.gathering import survey_fleet

    plugins.load()
    return survey_fleet(
        [os.fspath(path) for path in paths],
        workers=workers,
        scheduler=scheduler,
        on_workers=on_workers,
        cache=cache,
        hosts=hosts,
        rail_prefix=rail_prefix,
        decode_as=list(_names(decode_as)),
    )


def join(
    *sources: Location,
    decode_as: Iterable[str] = (),
    link_speed: int | str | None = None,
    log: str | os.PathLike[str] | None = None,
    complete: bool = False,
) -> JoinedDiagnosis:
    """Diagnose captures from several points of a path, or rotated files. See docs/reference/joining.md."""
    from ibscope.analysis.joining.join import Join
    from ibscope.analysis.session.jobs import finished

    plugins.load()
    speed = None if link_speed is None else parse_rate(str(link_speed))
    return finished(Join(sources, _names(decode_as), complete).run(speed, log))


def write(
    path: str | os.PathLike[str], packets: "Iterable[Packet | scapy.packet.Packet]", *, force: bool = False
) -> int:
    """Write packets that were read or crafted as pcap or pcapng, whole or not at all. Returns their count.

    A file that is not a capture is replaced only with `force`.
    """
    wanted, remaining = (
        destination(path, kinds.CAPTURE, force=force, how_to_force="force=True"),
        iter(packets),
    )
    first = list(islice(remaining, 1))  # its file decides who may read the output, from the start
    source = next((each._source for each in first if isinstance(each, Packet)), None)
    with open_writer(replace(wanted, inputs=files_among([source]))) as writer:
        for packet in chain(first, remaining):
            if isinstance(packet, Packet):
                if packet._source is not source:
                    source = packet._source
                    replace(wanted, inputs=files_among([source])).narrow(writer.fileno())
                writer.add_records(packet._batch.records, slice(packet._row, packet._row + 1))
            else:
                from ibscope.layers.frames import link_type, time_ns

                writer.add(bytes(packet), link_type(packet), time_ns(packet), packet.wirelen or 0)
        return writer.count


def generate(
    scenario: str | os.PathLike[str] | Mapping[str, Any], path: str | os.PathLike[str], *, force: bool = False
) -> int:
    """Write a scenario as a capture, and count its packets. It is a dictionary, path or built-in name."""
    from ibscope.traffic.generate.generator import Generator
    from ibscope.traffic.generate.registry import load_scenario
    from ibscope.traffic.scenario import library

    loaded = load_scenario(draft := library.find(scenario))
    if loaded.is_endless:
        raise ScenarioError(f"{draft.name}: a file must end; give each flow a count")
    inputs = [] if isinstance(scenario, Mapping) else [scenario]
    wanted = destination(path, kinds.CAPTURE, inputs, force, "force=True")
    return Generator(loaded).write(wanted).packets
