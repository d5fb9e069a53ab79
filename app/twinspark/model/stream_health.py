"""What a stream knows to be wrong with its rows. A restart mends none of it, so the checkpoint keeps it.

Format 1 is `StreamHealth` as JSON.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from twinspark.model.baseline import BatchNote
from twinspark.model.reject_limit import RecentRejects, RejectLimit

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StreamHealth:
    rejects: RecentRejects = field(default_factory=RecentRejects)
    judged: int = -1  # the last micro-batch that `rejects` has, which a replay must not add again
    faults: dict[str, str] = field(default_factory=dict)  # a message for each subject
    worse_at: int = 0  # when the last fault or reject came, in microseconds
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
        is_mended = batch and batch.cut_at > self.worse_at and not (batch.range or batch.problems)
        return StreamHealth() if is_mended else self

    def problems(self, limit: RejectLimit | None) -> list[str]:
        too_many = (
            f"the stream has lately rejected more records than its limit of {limit} allows.\n"
            "Mend the cause and run a batch, or raise the limit with --max-rejects."
        )
        return [*([too_many] if limit and self.rejects.is_past(limit) else []), *self.faults.values()]
