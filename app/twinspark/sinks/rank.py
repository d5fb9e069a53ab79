"""Who wins a row: the write with the higher rank.

Format 1. A rank is the millisecond at which the input was cut, in microseconds, moved into the past by its tier, plus
a signature in the last three digits. Ranks are stored in users' tables, so none of these numbers may ever change.
"""

from datetime import datetime
from enum import IntEnum

from pyspark.sql import Column
from pyspark.sql import functions as F

_TWENTY_YEARS = 20 * 365 * 86_400 * 10**6
# Tells our Cassandra timestamps from other writers', and keeps a batch and a stream from ever tying.
_BATCH_SIGNATURE, _STREAM_SIGNATURE = 761, 762


class Tier(IntEnum):
    """How far a rank is moved into the past."""

    FINAL = 0  # a batch's cleansed row or closed window
    GROWING = _TWENTY_YEARS  # all that a stream writes, and any result that later records can change
    PARTIAL = 2 * _TWENTY_YEARS  # a window of which history holds only a part


def batch_rank(cut_at: datetime, tier: Tier) -> int:
    return int(cut_at.timestamp() * 1000) * 1000 + _BATCH_SIGNATURE - tier


def stream_rank() -> Column:
    """Must be part of the streaming plan, where the time is the same when a micro-batch is replayed."""
    return F.unix_millis(F.current_timestamp()) * 1000 + F.lit(_STREAM_SIGNATURE - Tier.GROWING.value)


def is_ours(rank: int) -> bool:
    return rank % 1000 in (_BATCH_SIGNATURE, _STREAM_SIGNATURE)
