"""Where history hands over to the topic, by event time. Times are in microseconds."""

from collections.abc import Mapping
from dataclasses import dataclass

from twinspark.model.coverage import FOREVER, Coverage, micros


@dataclass(frozen=True)
class Gap:
    """Neither source is known to hold the records after `start`, up to `end`."""

    start: int | None  # None where history is empty
    end: int | None  # None where the partition has nothing left
    partition: int | None


def boundary(history_last: int | None, lateness: int, last_unmatched: int | None) -> int:
    """History counts before it, and the topic from it on.

    Within the lateness of its end, history may still lack records, so the topic is believed there. But where history
    has a record that the topic lacks or has otherwise, the latest being `last_unmatched`, history is the truth.
    """
    if history_last is None:
        return -FOREVER
    return max(history_last - lateness, -FOREVER if last_unmatched is None else last_unmatched + 1)


def find_gap(history_last: int | None, heads: Mapping[int, int], topic: Coverage, lateness: int) -> Gap | None:
    """`heads` has the event time of the first record that each partition still holds."""
    for partition in topic.lost:
        head, arrived = heads.get(partition), topic.lost_arrived_by.get(partition)
        # That record may be out of order. Its arrival tells, unless it was sent long after, as in a replay.
        if head is not None and arrived and head < micros(arrived) <= head + lateness:
            head = micros(arrived)
        lost_until = min(FOREVER if head is None else head, topic.lost_before.get(partition, FOREVER + 1) - 1)
        if history_last is None or lost_until > history_last:
            return Gap(history_last, head, partition)
    # A topic that has lost nothing may have begun just after the archive ended. Longer than the lateness is no "just".
    began = min(heads.values(), default=None)
    if not topic.lost and history_last is not None and began is not None and began > history_last + lateness:
        return Gap(history_last, began, None)
    return None
