"""What a stream knows to be wrong with its rows. A restart mends none of it, so the checkpoint keeps it.

Format 1 is `StreamHealth` as JSON.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from twinspark.model.baseline import WHOLE, Baseline, BatchNote
from twinspark.model.coverage import FOREVER
from twinspark.model.reject_limit import RecentRejects, RejectLimit

FORMAT_VERSION = 1
STATE = "state"  # the subject of a fault that no batch mends


@dataclass(frozen=True)
class StreamHealth:
    rejects: RecentRejects = field(default_factory=RecentRejects)
    judged: int = -1  # the last micro-batch that `rejects` has, which a replay must not add again
    faults: dict[str, str] = field(default_factory=dict)  # a message for each subject
    worse_at: int = 0  # when the last fault or reject came, in microseconds
    due: dict[str, int] = field(default_factory=dict)  # why a batch is needed, and when that was last found
    lookups: str | None = None  # a digest of the rows that the last records met
    retry_at: int = FOREVER  # when a record that was rejected as being in the future no longer is
    rows_held: dict[str, int] = field(default_factory=dict)  # by each sink, when it was last looked at
    held_after: int = 0  # the time of the last batch then, which may have removed rows
    version: int = FORMAT_VERSION

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "StreamHealth":
        return replace(cls(**fields), rejects=RecentRejects(**fields["rejects"]))

    def under(self, limit: RejectLimit | None) -> "StreamHealth":
        """A user who changes the limit has looked at the rejects so far."""
        if self.rejects.limit in ("", str(limit)):
            return self
        faults = {subject: text for subject, text in self.faults.items() if not subject.startswith("amount ")}
        return replace(self, rejects=RecentRejects(), faults=faults)

    def with_fault(self, subject: str, message: str, now: int) -> "StreamHealth":
        return replace(self, faults={subject: message} | self.faults, worse_at=now)

    def after(self, batch: BatchNote | None) -> "StreamHealth":
        """A whole batch that began later, and ended well, has judged every record and written every row again."""
        if batch is None or batch.range or batch.problems:
            return self
        mended = replace(self, due={why: at for why, at in self.due.items() if at >= batch.cut_at})
        faults = {subject: text for subject, text in self.faults.items() if subject == STATE}
        return (
            replace(mended, rejects=RecentRejects(), judged=-1, faults=faults)
            if batch.cut_at > self.worse_at
            else mended
        )

    def with_due(self, why: str, now: int) -> "StreamHealth":
        return replace(self, due=self.due | {why: now})

    def starting_from(self, baseline: Baseline | None) -> "StreamHealth":
        """The records after its cut are judged again. A backfill has mended only its own range."""
        if baseline is None:
            return StreamHealth()
        due = (
            {} if WHOLE in baseline.unwritten else self.due | ({baseline.due: baseline.cut_at} if baseline.due else {})
        )
        return StreamHealth(due=due, lookups=baseline.lookups, retry_at=baseline.retry_at)

    def problems(self, limit: RejectLimit | None) -> list[str]:
        too_many = (
            f"the stream has lately rejected more records than its limit of {limit} allows.\n"
            "Mend the cause and run a batch, or raise the limit with --max-rejects."
        )
        return [*([too_many] if limit and self.rejects.is_past(limit) else []), *self.faults.values()]
