"""All of a pipeline's sinks together, so that each is checked before any is written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType
from typing_extensions import Self

from twinspark.backports import UTC, add_note
from twinspark.compile.compiler import PLACE
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.errors import NotFoundError, PipelineError, did_you_mean
from twinspark.model.coverage import micros
from twinspark.model.ownership import Claimant
from twinspark.model.sink import Output, Sink, Writer
from twinspark.model.writes import WriteReport
from twinspark.run.write.claiming import claim, refuse_other_owners
from twinspark.run.write.duplicate_keys import refuse_duplicate_key
from twinspark.run.write.read_back import report_on_batch
from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import column
from twinspark.spark.keys import EMPTY_KEY, NULL_KEY
from twinspark.spark.progress import working_on


class Sinks:
    def __init__(
        self, sinks: Sequence[Sink], settings: Settings, cut_at: datetime | None = None, sources: Mapping[str, str] = {}
    ) -> None:
        """`cut_at` is the earliest cut that a write of this run will be ranked by.

        `sources` tell the pipeline from another of its name. Each is a kind, such as "database", and which one it is.
        """
        self._sources = sources
        self._opened_at = micros(cut_at or datetime.now(UTC)) // 1000 * 1000
        self.given = sinks
        self.writers = [sink.open_writer(settings) for index, sink in enumerate(sinks) if sink not in sinks[:index]]
        self._settings, self.is_connected = settings, False

    def __bool__(self) -> bool:
        return bool(self.writers)

    @property
    def names(self) -> list[str]:
        return [writer.name for writer in self.writers]

    @property
    def are_new(self) -> bool:
        """Whether they are known to hold no row."""
        return all(writer.is_new for writer in self.writers)

    def connect(self) -> Self:
        for writer in self.writers:
            writer.connect()
        self.is_connected = True
        return self

    def reconnect(self) -> None:
        """Forgets what was known of the servers."""
        self.writers = Sinks(self.given, self._settings).connect().writers

    def refuse_other_owners(self, pipeline: str, adopt: bool) -> None:
        """After `connect`, in a run that writes."""
        for writer in self.writers:
            refuse_other_owners(writer, self._claimant(writer, pipeline, adopt), writer.writers)

    def has_had_baseline(self, pipeline: str, adopt: bool) -> bool:
        """With `adopt`, it may have had another name."""
        claims = (each for writer in self.writers for name, each in writer.writers.items() if adopt or name == pipeline)
        return any(each.has_baseline for each in claims)

    def history_from(self, pipeline: str) -> int | None:
        """Where its history began, as the sinks remember it even if nothing else does."""
        times = (writer.writers[pipeline].history_from for writer in self.writers if pipeline in writer.writers)
        return min((time for time in times if time is not None), default=None)

    def _claimant(self, writer: Writer, pipeline: str, adopt: bool, **notes: Any) -> Claimant:
        since = 0 if writer.is_new else self._opened_at
        return Claimant(pipeline, self._sources, writer.is_shared, adopt, since, **notes)

    def identity(self) -> dict[str, list[object]]:
        """What must stay the same for a checkpoint to be resumed. One sink that is listed twice stands here twice."""
        listed = (sink.open_writer(self._settings) for sink in self.given)
        return {
            "sinks or their keys": [*sorted([each.name, each.connection or "", *each.key] for each in listed)],
            "sinks' servers, tables or topics": [*sorted(str(writer.identity()) for writer in self.writers)],
        }

    def check(self, output: Output, is_grouped: bool) -> list[str]:
        """`output.key` is the key for a sink that has none of its own. Returns what would be created."""
        planned = []
        for writer in self.writers:
            needs_key = writer.mode == "upserts"
            suggested = output.key if is_grouped or needs_key else ()
            key = writer.key or (() if is_grouped else writer.existing_key) or suggested
            if needs_key and not key and not writer.may_replace_all:
                raise PipelineError(
                    f"{writer.name} needs a key, to tell which row a new one replaces. Give it key=[...]."
                )
            writer.output = replace(output, key=tuple(_find(name, output, writer) for name in key))
            planned += writer.check()
            if writer.is_shared and writer.mode != "log" and not writer.output.key:
                raise PipelineError(
                    f"{writer.name} has no key, so it holds one batch's rows and cannot be shared.\n"
                    "Give it a key, or leave out shared=True."
                )
        return planned

    def doubtful_keys(self, unique_by: Sequence[str] | None) -> set[tuple[str, ...]]:
        """`unique_by` names columns that are known to tell all rows apart."""
        keys = {writer.output.key for writer in self.writers if writer.output.key}
        return {key for key in keys if unique_by is None or not set(unique_by) <= set(key)}

    def refuse_duplicate_keys(self, frame: DataFrame, unique_by: Sequence[str] | None) -> None:
        for key in self.doubtful_keys(unique_by):
            # Under a record's place, even equal rows are several things: two of one item in an order, say.
            refuse_duplicate_key(frame, key, even_if_equal=set(key) == set(PLACE))

    def create(self, adopt: bool = False, has_baseline: bool = False, history_from: int | None = None) -> None:
        """Also claims each table for this pipeline or, with `adopt`, takes it over with all its rows."""
        notes = {"has_baseline": has_baseline, "history_from": history_from}
        claimants = [(each, self._claimant(each, each.output.pipeline, adopt, **notes)) for each in self.writers]
        for writer, claimant in claimants:  # another pipeline may have started since `connect`
            writer.writers = writer.read_claims()
            refuse_other_owners(writer, claimant, writer.writers)
        for writer, claimant in claimants:
            writer.create()
            claim(writer, claimant)

    def validate(self, ranked: DataFrame, unique_by: Sequence[str] | None) -> None:
        """Evaluates every row for every sink, and writes nothing. `ranked` must be cached."""
        self.refuse_duplicate_keys(ranked, unique_by)
        for writer in self.writers:
            with working_on(f"Checking the rows for {writer.name}"):
                writer.validate(ranked)

    def write_batch(self, ranked: DataFrame) -> None:
        """After `create`."""
        for position, writer in enumerate(self.writers):
            with self._telling_what_was_written(position), working_on(f"Writing {writer.name}"):
                writer.write(ranked)

    def report(self, ranked: DataFrame, row_count: int) -> list[WriteReport]:
        with working_on("Reading the rows back"):
            return [report_on_batch(writer, ranked, row_count) for writer in self.writers]

    @contextmanager
    def _telling_what_was_written(self, position: int) -> Iterator[None]:
        try:
            with translated_errors():
                yield
        except BaseException as error:  # Ctrl-C and SIGTERM too
            done, (current, *waiting) = self.names[:position], self.names[position:]
            states = [f"{name} is written" for name in done] + [f"{current} may be written in part"]
            states += [f"{name} is not written" for name in waiting]
            add_note(error, f"{'; '.join(states)}. The next batch that ends well brings them in step.")
            raise

    def count_rows(self, frame: DataFrame) -> tuple[int, DataFrame]:
        """Also warns of missing text keys, which are stored under a placeholder. Returns the frame it collected."""
        outputs = [writer.output for writer in self.writers]
        keys = sorted({n for each in outputs for n in each.key if isinstance(each.schema[n].dataType, StringType)})
        counted = frame.agg(F.count(F.lit(1)), *(F.count_if(F.coalesce(column(n), F.lit("")) == "") for n in keys))
        rows, *missing = counted.collect()[0]
        for name, count in zip(keys, missing, strict=True):
            if count:
                stored = f'which are stored under "{NULL_KEY}" or "{EMPTY_KEY}"'
                warn("placeholder-key", f"key {name} is null or empty in {count:,} of the rows, {stored}.")
        return int(rows), counted


def _find(name: str, output: Output, writer: Writer) -> str:
    names = output.schema.names
    for candidate in names:
        if candidate.lower() == name.lower():
            return candidate
    raise NotFoundError(
        f'{writer.name} is keyed by "{name}", which the rows lack.{did_you_mean(name, names)}\n'
        f"Their fields: {', '.join(names)}"
    )
