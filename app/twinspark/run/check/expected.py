"""What the sinks should serve, computed plainly: all records in one frame, and the steps run over it once."""

import functools
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, TimestampNTZType, TimestampType

from twinspark.compile.compiler import Compiled, compile_steps
from twinspark.compile.constraints import Constraints, constraints_for
from twinspark.compile.given_frame import GivenFrame
from twinspark.compile.identity import IN_HISTORY, Matching
from twinspark.compile.offsets import offset_in
from twinspark.compile.partials import wider
from twinspark.compile.recognising import Records, identities
from twinspark.compile.snapshots import Snapshots
from twinspark.compile.summary import first_combining
from twinspark.display.text import plural
from twinspark.errors import PartialDataError, SchemaError
from twinspark.model.baseline import Baseline
from twinspark.model.coverage import FOREVER, Offsets
from twinspark.model.identity import Identity
from twinspark.model.segment import shown_time
from twinspark.model.source import Reader, ReadRequest
from twinspark.model.summary import Layers
from twinspark.run.check.lost import Lost
from twinspark.run.check.plain_match import lacking_in_history
from twinspark.run.opened import Opened
from twinspark.run.state.continuing import partials_of, with_once_had
from twinspark.run.state.segments import HISTORY_KEYS
from twinspark.spark.expressions import column, is_nested, nullable, to_json, union
from twinspark.spark.hidden_columns import DAY, DROPPED_BY, ORIGIN, SEGMENT

_IS_NEW, _IS_STORED = "__is_new", "is_stored"


@dataclass
class Expected:
    layers: list[tuple[Reader, Compiled]]  # history's comes first, where the two meet only in the sinks
    earlier: list[tuple[Reader, Compiled]] = field(default_factory=list)  # the parts before two sources are united
    known_from: int = -FOREVER  # the sources may have lost records before this event time
    knows_beginning: bool = False  # a batch has seen where history begins
    has_all_of_topic: bool = False  # what it has lost is stored
    removed: int = 0  # records that history once had
    only_in_topic: int = 0
    remarks: list[str] = field(default_factory=list)


@dataclass
class Recount:
    opened: Opened
    spark: SparkSession
    end: Offsets | None  # how far a running stream has written
    allow_partial: bool
    snapshots: Snapshots

    def expected(self, percentile_shift: int = 0) -> Expected:
        opened, steps = self.opened, self.opened.pipeline.steps
        constraints = constraints_for(opened.pipeline, opened.sinks.writers, opened.reader.coverage(), self.snapshots)
        constraints = replace(constraints, percentile_shift=percentile_shift)
        lost, stored, summary = Lost.of(opened, self.spark), opened.state.stored(), opened.summary
        if (
            summary.has_baselines
            and stored.has_other_topic
            and not (lost.stored.stretches and stored.saved.is_complete)
        ):
            self._refuse("the topic was deleted and created again")
        if summary.layers is Layers.MATCHED:
            return self._matched(constraints, lost)
        first, kept = opened.reader.coverage().lost, stored.saved.kept
        is_cut = not lost.has_all_of_topic and bool(first or kept)
        is_cut_total = is_cut and summary.has_baselines and summary.rows_are == "totals" and opened.history is None
        if is_cut_total and (baseline := stored.best(first)) and not baseline.is_partial:
            return self._after(baseline, constraints)
        readers = [opened.reader, *([opened.live] if opened.live and summary.layers is Layers.APART else [])]
        layers = []
        for reader in readers:
            records = lost.without_purged_days(Records(reader, self._read(reader, lost.start)), constraints)
            own = replace(constraints, continues=lost.partials(reader), dating=records.dating)
            layers.append((reader, compile_steps(reader, records.frame, steps, own)))
        grain = layers[0][1].grain
        if is_cut and (grain.kind == "totals" or (summary.has_changes and grain.is_aggregate)):
            self._refuse(f"{opened.reader.label} has lost its beginning")
        known_from = kept.end if kept and is_cut else -FOREVER
        return Expected(layers, known_from=known_from, has_all_of_topic=lost.has_all_of_topic, remarks=lost.remarks)

    def _read(self, reader: Reader, start: Offsets | None = None) -> DataFrame:
        is_live = reader is self.opened.live or self.opened.summary.layers is Layers.ONE
        return reader.read(self.spark, ReadRequest(start, self.end if is_live else None))

    def _refuse(self, why: str) -> None:
        if not self.allow_partial:
            raise PartialDataError(f"{why}, so the totals cannot be judged.\nTo compare them even so: --allow-partial")

    def _after(self, baseline: Baseline, constraints: Constraints) -> Expected:
        reader, read = self.opened.reader, functools.partial(self.opened.state.read, self.spark)
        constraints = replace(constraints, continues=partials_of(baseline, read, read(baseline.totals)))
        compiled = compile_steps(reader, self._read(reader, baseline.cut), self.opened.pipeline.steps, constraints)
        remark = (
            f"The topic has lost its beginning, so the totals up to {shown_time(baseline.cut_at)} are taken as stored."
        )
        return Expected([(reader, compiled)], remarks=[remark])

    def _matched(self, constraints: Constraints, lost: Lost) -> Expected:
        opened, pipeline = self.opened, self.opened.pipeline
        assert opened.history and opened.live
        history = Records(opened.history, opened.history.hold(self._read(opened.history)))
        history = lost.without_purged_days(history, constraints)
        live, coverage = Records(opened.live, self._read(opened.live)), opened.live.coverage()
        sides = identities(pipeline, opened.summary, history, live, constraints)
        identity, in_history, in_topic = sides.identity, sides.history.drop(DAY), sides.topic
        if identity.by == "key" and (purged := lost.stored.of_days("history-keys", HISTORY_KEYS, lost.purged)):
            in_history = in_history.unionByName(purged.drop(*SEGMENT), allowMissingColumns=True)
        partition, offset = F.col("partition"), F.col("offset")
        if identity.by == "place":  # the archive may be ahead of the stream
            is_after = column("_offset").cast("long") >= offset_in(self.end or coverage.end, column("_partition"))
            history = replace(history, frame=history.frame.where(~F.coalesce(is_after, F.lit(False))))

        # Only a batch can have seen that history once had a record, or that only the topic had one which is gone now.
        earlier, awaited = opened.state.overlap(
            self.spark, identity, lost.stored.listed.topic if lost.stored.listed else None
        )
        in_topic = in_topic.withColumn("rows_then", F.lit(None).cast("long"))
        if awaited is not None:
            in_topic = in_topic.unionByName(awaited.where(offset < offset_in(coverage.lost, partition)))
        in_topic = in_topic.withColumn(_IS_STORED, F.lit(False))
        if stored := lost.stored.expired_identities(lost.expired, coverage.start):
            in_topic = in_topic.unionByName(stored.drop(DAY).withColumn(_IS_STORED, F.lit(True)))
        in_topic = with_once_had(in_topic, earlier, opened.state.stored().latest_baseline)
        lacking = lacking_in_history(in_history, in_topic, identity).localCheckpoint()
        places = ["partition", "offset"]
        caught_up = stored and stored.select(*places).join(lacking.where(~F.col("was_had")), places, "left_anti")
        lacking, in_topic = lacking.where(~F.col(_IS_STORED)), in_topic.where(~F.col(_IS_STORED))
        has_expired, was_had = offset < offset_in(coverage.lost, partition), F.col("was_had")
        removed, new, expired, expired_until = lacking.agg(
            F.count_if(was_had & ~has_expired),
            F.count_if(~was_had & ~has_expired),
            F.count_if(has_expired),
            F.max(F.when(has_expired & F.lit(bool(identity.time)), F.col("stamp"))),
        ).collect()[0]
        known_from, why = -FOREVER, ""
        if expired:
            known_from, why = (expired_until or FOREVER - 1) + 1, "the topic has lost records that history lacks"
        if (kept := opened.state.stored().saved.kept) and not (
            lost.stored.stretches and not lost.stored.stretches.missing
        ):
            known_from, why = max(known_from, kept.end), "the segments of records that the topic has lost are gone"
        if earlier and earlier.history_from is not None:
            begins = lost.first if lost.purged else in_history.agg(F.min("stamp")).collect()[0][0]
            if begins is None or begins > earlier.history_from:
                known_from, why = (
                    max(known_from, FOREVER if begins is None else begins),
                    "history has lost its beginning",
                )
        seen = earlier.seen_until if earlier else {}
        if unseen := [p for p, first in coverage.lost.items() if first > seen.get(p, 0)]:
            rest = in_topic.join(lacking.where(~was_had), ["partition", "offset"], "left_anti").where(~has_expired)
            reached = {row[0] for row in rest.select(partition).distinct().collect()}
            if identity.by != "place" and any(p not in reached and coverage.lost[p] < coverage.end[p] for p in unseen):
                known_from, why = FOREVER, "the topic has lost records that history is not known to have"
        if why and opened.summary.rows_are == "totals":
            self._refuse(why)

        counted = (
            lacking.where(~was_had)
            .select(partition.alias("__p"), offset.alias("__o"), F.lit(True).alias(_IS_NEW))
            .distinct()
        )
        origin = F.col(ORIGIN)
        records = live.frame.join(
            counted, (origin["partition"] == F.col("__p")) & (origin["offset"] == F.col("__o")), "left"
        )
        dropped = F.coalesce(F.col(DROPPED_BY), F.when(F.col(_IS_NEW).isNull(), len(live.reader.outcomes)))
        records = records.withColumn(DROPPED_BY, dropped).drop("__p", "__o", _IS_NEW)
        split = first_combining(pipeline.steps)
        before = [
            (
                reader,
                compile_steps(
                    reader,
                    frame,
                    pipeline.steps,
                    replace(constraints, dating=dating),
                    matching=matching,
                    outcomes=more,
                    until="combining",
                ),
            )
            for reader, frame, dating, matching, more in (
                (history.reader, history.frame, history.dating, Matching(identity, is_history=True), []),
                (live.reader, records, None, Matching(identity), [IN_HISTORY]),
            )
        ]
        both = GivenFrame(_united(before[0][1].frame, before[1][1].frame))
        time_only = Matching(Identity("place", time=identity.time, zone=identity.zone))
        constraints = replace(constraints, continues=lost.partials(live.reader, caught_up))
        compiled = compile_steps(both, both.frame, pipeline.steps[split:], constraints, matching=time_only)
        remarks = lost.remarks + [f"That counts {plural(new, 'record')} from the topic that history lacks."] * bool(new)
        remarks += [
            f"It leaves out {plural(removed, 'record')} that a batch found in history, and that it no longer has."
        ] * bool(removed)
        return Expected(
            [(both, compiled)],
            before,
            known_from,
            bool(earlier and earlier.history_from is not None),
            False,
            removed,
            new,
            remarks,
        )


def _united(one: DataFrame, other: DataFrame) -> DataFrame:
    """By the columns that both have. Where their types differ in kind, as text, which the steps then read."""
    theirs = {name.lower(): other.schema[name] for name in other.columns}
    pairs = [(each, theirs[each.name.lower()]) for each in one.schema if each.name.lower() in theirs]

    def fitted(own: StructField, pair: tuple[StructField, StructField]) -> Column:
        value = column(own.name)
        with suppress(SchemaError):
            if {type(each.dataType) for each in pair} != {TimestampType, TimestampNTZType}:
                return value.cast(nullable(wider(own.name, pair[0].dataType, pair[1].dataType)))
        text = to_json(value) if is_nested(own.dataType) else value.cast("string")
        return F.concat(text, F.lit("Z")) if isinstance(own.dataType, TimestampType) else text

    sides = (
        frame.select(*(fitted(pair[side], pair).alias(pair[1].name) for pair in pairs))
        for side, frame in enumerate((one, other))
    )
    return union(list(sides))
