"""Who wins a row: the write with the higher rank.

Format 1. A rank is the millisecond at which the input was cut, in microseconds, moved 20 years into the past for each
step that its standing is below final, plus a signature in the last three digits. Ranks are stored in users' tables, so
none of these numbers may ever change.
"""

import enum
from datetime import datetime

from twinspark.model.coverage import micros
from twinspark.model.sink import StoredRow
from twinspark.model.standing import Standing

RANK_COLUMN = "twinspark_rank"  # where a table has no place of its own for it
_TWENTY_YEARS = 20 * 365 * 86_400 * 10**6
# Tells our Cassandra timestamps from other writers', and keeps a batch and a stream from ever tying.
_BATCH_SIGNATURE, _STREAM_SIGNATURE = 761, 762
_CLOCKS_MAY_DIFFER = 2 * 10**6


def stream_rank_offset(standing: Standing) -> int:
    """What a stream adds to its micro-batch's time."""
    return _STREAM_SIGNATURE - standing * _TWENTY_YEARS


def batch_rank(cut_at: datetime, standing: Standing) -> int:
    return micros(cut_at) // 1000 * 1000 + _BATCH_SIGNATURE - standing * _TWENTY_YEARS


def is_ours(rank: int) -> bool:
    return rank % 1000 in (_BATCH_SIGNATURE, _STREAM_SIGNATURE)


def is_from_batch(rank: int) -> bool:
    return rank % 1000 == _BATCH_SIGNATURE


def written_at(rank: int, now: datetime) -> int:
    """The cut of the run that made the rank, in microseconds."""
    return rank // 1000 * 1000 + standing_of(rank, now) * _TWENTY_YEARS


def standing_of(rank: int, now: datetime) -> Standing:
    """Right for any rank that was made within ten years of `now`."""
    steps_down = round((batch_rank(now, Standing.FINAL) - rank) / _TWENTY_YEARS)
    return Standing(min(max(steps_down, Standing.FINAL), Standing.PARTIAL))


def lowest_rank(standing: Standing, now: datetime) -> int:
    """Every rank of that standing, or of a stronger one, is at least this."""
    return batch_rank(now, standing) - _TWENTY_YEARS // 2


class Cause(enum.Enum):
    """Why a sink does not show a row that was written to it."""

    DELETED = "the row was deleted, and the deletion outranks this write"
    FOREIGN = "something else wrote the row, and its write stands"
    AHEAD = "a run whose clock was ahead wrote the row"
    LATER_BATCH = "a batch that read its input later wrote the row"
    LATER_STREAM = "a stream that read its input later wrote the row"
    FULLER = "this run may hold only a part of the row's window, and the table's row is from a run that held more"
    FINAL = "the table holds a batch's final row, which only another final row replaces"

    def is_failure(self, is_stream: bool, is_growing_total: bool) -> bool:
        """Not where another run has rightly replaced the row, as a batch's final row does a stream's."""
        if self is Cause.FINAL:
            return is_growing_total or not is_stream
        return self in (Cause.DELETED, Cause.FOREIGN, Cause.AHEAD)


def why_not_applied(rank: int, row: StoredRow | None, now: datetime) -> Cause:
    """Why a sink shows `row`, or no row at all, after a write with `rank`."""
    if row is None:
        return Cause.DELETED
    if (stored := row.rank) is None or not is_ours(stored) or stored <= rank:
        return Cause.FOREIGN
    ours, theirs = standing_of(rank, now), standing_of(stored, now)
    if ours == theirs and written_at(stored, now) > micros(now) + _CLOCKS_MAY_DIFFER:
        return Cause.AHEAD
    if ours == theirs:
        return Cause.LATER_BATCH if is_from_batch(stored) else Cause.LATER_STREAM
    return Cause.FULLER if ours == Standing.PARTIAL else Cause.FINAL
