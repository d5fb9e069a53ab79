"""What both sources go by when a batch decides which of its stored segments still hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata

import pyspark

from twinspark.compile.compiler import compile_steps
from twinspark.compile.constraints import Constraints
from twinspark.compile.partials import Partials
from twinspark.compile.recognising import Records
from twinspark.compile.snapshots import LookedUp
from twinspark.compile.summary import lookup_sources, why_never_reused
from twinspark.model.coverage import micros
from twinspark.run.opened import Opened
from twinspark.run.state.segments import Side, StoredSegments


@dataclass
class Reuse:
    opened: Opened
    stored: StoredSegments
    reads_all_because: str = ""
    is_partial_read: bool = False  # so a refusal may be due to what it has not seen

    @property
    def surroundings(self) -> list[object]:
        """What else decides whether a record counts. A sink rejects a key that it cannot hold."""
        sinks = sorted((writer.name, writer.key) for writer in self.opened.sinks.writers)
        return [sinks, self.opened.summary.has_live, _version(), pyspark.__version__]

    def all_because(self, side: Side, has_other_columns: bool = False) -> str:
        """Why nothing of a source is reused that it still has."""
        reader = self.opened.history if side == "history" else self.opened.live or self.opened.history
        assert reader
        is_due = self.stored.reached(side).retry_at <= micros(reader.cut_at)
        return (
            self.reads_all_because
            or why_never_reused([*reader.steps, *self.opened.pipeline.steps])
            or ("its columns, the sinks or twinspark have changed" if has_other_columns else "")
            or ("a record that was in the future no longer is" if is_due else "")
        )

    def lookups_in(self, records: Records, constraints: Constraints) -> Sequence[LookedUp] | None:
        """None if the steps do not allow segments. Stored ones show that they do."""
        steps = self.opened.pipeline.steps
        if self.stored.listed and not lookup_sources([*records.reader.steps, *steps]):
            return []
        in_segments = replace(constraints, continues=Partials(), dating=records.dating)
        compiled = compile_steps(records.reader, records.frame, steps, in_segments)
        return compiled.lookups if compiled.is_mergeable and compiled.partials.segments is not None else None


def _version() -> str:
    return next((each.version for each in metadata.distributions(name="twinspark")), "")
