"""Whether a stream is alive, and keeps up with its source."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from twinspark.display.text import duration_text, plural
from twinspark.model.coverage import moment_of
from twinspark.model.state_store import Position
from twinspark.model.stored import Stored

HEARTBEAT_SECONDS = 5
MAX_LAG = "5 minutes"
_NOTHING_STORED = Stored()
SILENT_WHEN_DEAD = timedelta(seconds=4 * HEARTBEAT_SECONDS)
_SHARE_OF_RETENTION_TO_SPARE = 0.25


@dataclass(frozen=True)
class Backlog:
    records: int  # counted as offsets
    lost: int = 0  # offsets that were deleted before they were read
    oldest: datetime | None = None  # the timestamp of the first record that is not read yet
    retention: timedelta | None = None  # None if the source keeps its records for good, or does not tell
    held_back: int = 0  # offsets behind an open transaction, which no reader of committed records can reach
    held_since: datetime | None = None  # when that transaction began

    def lag(self, position: Position | None, now: datetime) -> timedelta:
        """How long the oldest unread record has waited."""
        if self.oldest is None:
            return timedelta()
        # A producer may stamp a record with an old time. But a micro-batch takes all that is there as it begins.
        began = moment_of(position.as_of if position else 0)
        return max(timedelta(), now - max(self.oldest, began))

    def time_left(self, now: datetime) -> timedelta | None:
        """Until retention may take the oldest unread record."""
        return self.retention and max(timedelta(), (self.oldest or now) + self.retention - now)


def is_running(position: Position, now: datetime) -> bool:
    return now - moment_of(position.said_at) < SILENT_WHEN_DEAD


def problems(
    position: Position | None, backlog: Backlog, max_lag: timedelta, now: datetime, stored: Stored = _NOTHING_STORED
) -> list[str]:
    """None of them means healthy."""
    found = []
    if position is None:
        found.append("no stream of this pipeline has run, or the first is still starting")
    elif not position.said_at:
        found.append(f"the stream has failed: {position.failure}" if position.failure else "the stream has stopped")
    elif not is_running(position, now):
        silence = duration_text(now - moment_of(position.said_at))
        found.append(f"the stream has been silent for {silence}, so it was killed or cannot reach Kafka")
    if position and (lag := backlog.lag(position, now)) > max_lag:
        found.append(f"a record has waited for {duration_text(lag)}, and the limit is {duration_text(max_lag)}")
    if backlog.held_back and backlog.held_since and now - backlog.held_since > max_lag:
        found.append(
            f"a producer's transaction has been open for {duration_text(now - backlog.held_since)}, and holds back "
            f"{plural(backlog.held_back, 'offset')} of the topic"
        )
    left = backlog.time_left(now)
    if position and backlog.lost:
        found.append(f"{plural(backlog.lost, 'offset')} that the stream had not read left the topic")
    elif backlog.retention and left is not None and left < backlog.retention * _SHARE_OF_RETENTION_TO_SPARE:
        found.append(f"retention may take unread records {f'in {duration_text(left)}' if left else 'at any moment'}")
    if stored.has_dead_batch(now):
        found.append("a batch has not finished writing its rows, so it was killed or has failed. Run it again")
    batch = stored.last_batch
    return list(dict.fromkeys([*found, *(position.problems if position else ()), *(batch.problems if batch else ())]))
