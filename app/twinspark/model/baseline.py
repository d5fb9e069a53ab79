"""A baseline: a batch's partial results for whatever can still grow, and where that batch stopped reading.

Format 2 is this module's `Baseline` as JSON. Its keys have a hash of each record's values, which those of format 1
lack. Times are in microseconds since 1970.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from twinspark.errors import SetupError
from twinspark.model.coverage import FOREVER, Offsets

FORMAT_VERSION = 2
_MARKS_KEPT = 20  # for each partition


@dataclass(frozen=True)
class Logic:
    """Fingerprints of all that decides a pipeline's results."""

    steps: str
    steps_without_columns: str
    imports: str
    spark_version: str

    def is_same(self, other: "Logic", ignores_imports: bool = False) -> bool:
        # Spark words a Column differently from version to version.
        is_upgrade = self.spark_version != other.spark_version
        are_alike = (
            self.steps_without_columns == other.steps_without_columns if is_upgrade else self.steps == other.steps
        )
        return are_alike and (ignores_imports or self.imports == other.imports)


@dataclass(frozen=True)
class Mark:
    """What a batch saw of a partition, for a later one that finds those records deleted."""

    subject: str  # what `value` is about. Marks of one subject can be compared
    partition: int
    offset: int
    value: int  # for an event time: every record before `offset` was earlier than this


@dataclass(frozen=True)
class Part:
    """A stored frame."""

    schema: dict[str, Any]  # Spark's JSON for it
    start: int  # its place in the store
    end: int


@dataclass(frozen=True)
class Baseline:
    cut_at: int
    cut: Offsets  # the stream adds the records from these offsets on
    logic: Logic
    source: dict[str, Any]  # the identity of the live source
    sinks: list[str]  # their names
    sink_ids: list[str]
    totals: Part
    result_types: dict[str, Any]  # Spark's JSON for the type of each measure
    keys: list[Part] = field(default_factory=list)  # for each de-duplication, those it has seen from `keys_from` on
    keys_from: int = -FOREVER
    closed_until: int = -FOREVER  # windows that end by then are left out, and a record for one of them is late
    whole_from: int = -FOREVER  # windows that start before this lack records
    is_partial: bool = False  # some of its totals lack records
    handover: str | None = None  # a column of event time. Before `boundary`, history counts and the topic does not
    boundary: int = -FOREVER
    history_from: int | None = None  # where that history begins: its first time, or the sum of its first offsets
    marks: list[Mark] = field(default_factory=list)
    version: int = FORMAT_VERSION

    @property
    def parts(self) -> list[Part]:
        return [self.totals, *self.keys]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Baseline":
        if fields["version"] > FORMAT_VERSION:
            raise SetupError("the pipeline's baseline was written by a newer twinspark. Upgrade.")
        parsed: dict[str, Any] = {
            "cut": {int(partition): offset for partition, offset in fields["cut"].items()},
            "logic": Logic(**fields["logic"]),
            "totals": Part(**fields["totals"]),
            "keys": [Part(**each) for each in fields["keys"]],
            "marks": [Mark(**each) for each in fields["marks"]],
        }
        return cls(**fields | parsed)

    def can_be_continued(self, first_offsets: Offsets) -> bool:
        """Whether the source still has every record after the cut."""
        return all(first <= self.cut.get(partition, 0) for partition, first in first_offsets.items())


@dataclass(frozen=True)
class Follower:
    """A run that looks for a baseline to continue."""

    logic: Logic
    source: dict[str, Any]
    sinks: list[str]  # with none, any baseline of its logic will do
    ignores_imports: bool = False

    def may_use(self, baseline: Baseline) -> bool:
        # The closed windows are not in the baseline, but only in the sinks that its batch wrote.
        has_sinks = set(self.sinks) <= set(baseline.sinks) or baseline.closed_until == -FOREVER
        return has_sinks and baseline.source == self.source and baseline.logic.is_same(self.logic, self.ignores_imports)

    def best(self, baselines: Iterable[Baseline], first_offsets: Offsets) -> Baseline | None:
        """To start from: a whole one before a partial one, and then the later cut."""
        usable = (each for each in baselines if self.may_use(each) and each.can_be_continued(first_offsets))
        return max(usable, key=lambda each: (not each.is_partial, each.cut_at), default=None)

    def next(
        self, baselines: Iterable[Baseline], first_offsets: Offsets, after: int, is_partial: bool
    ) -> Baseline | None:
        """To move to, for a stream whose state dates from `after`. It never gives up a whole total for a part."""
        newer = (each for each in baselines if each.cut_at > after and (is_partial or not each.is_partial))
        return self.best(newer, first_offsets)

    def is_superseded(self, baselines: Iterable[Baseline], after: int) -> bool:
        """Whether the latest batch into its sinks ran other logic, whose rows this stream would overwrite."""
        rivals = [each for each in baselines if each.cut_at > after and set(each.sinks) & set(self.sinks)]
        latest = max(rivals, key=lambda each: each.cut_at, default=None)
        return latest is not None and not latest.logic.is_same(self.logic, self.ignores_imports)


def worth_keeping(baselines: Sequence[Baseline]) -> list[Baseline]:
    """The two latest, as a stream may be starting from the one before, and the latest that is whole."""
    by_cut = sorted(baselines, key=lambda each: each.cut_at)
    return [*by_cut[-2:], *[each for each in by_cut if not each.is_partial][-1:]]


def lost_before(marks: Iterable[Mark], subject: str, lost: Offsets) -> dict[int, int]:
    """For each partition of which it is known, an event time that all its deleted records were earlier than."""
    bounds: dict[int, int] = {}
    for mark in marks:
        if mark.subject == subject and mark.offset >= lost.get(mark.partition, FOREVER):
            bounds[mark.partition] = min(mark.value, bounds.get(mark.partition, FOREVER))
    return bounds


def useful_marks(marks: Iterable[Mark], first_offsets: Offsets) -> list[Mark]:
    """Those nearest to being needed, and the newest. One that retention has passed tells nothing any more."""
    groups: dict[tuple[str, int], list[Mark]] = {}
    for mark in sorted(set(marks), key=lambda mark: (mark.offset, mark.value)):
        if mark.offset >= first_offsets.get(mark.partition, 0):
            groups.setdefault((mark.subject, mark.partition), []).append(mark)
    return [mark for group in groups.values() for mark in [*group[:-1][: _MARKS_KEPT - 1], group[-1]]]
