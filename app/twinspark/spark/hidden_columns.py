"""Columns that travel beside the data, so that every record can be accounted for and ranked.

The Java uses the same names.
"""

from pyspark.sql import DataFrame

from twinspark.model.sink import RANK

DROPPED_BY = "__dropped_by"  # null while a row is kept, else the index of its Outcome
REASON = "__reason"  # why a row is rejected
ORIGIN = "__origin"  # struct(partition, offset, timestamp, key, value) of the record that a row came from
KEY = "__key"  # a record's decoded key
UNREAD = "__unread"  # the name of a field that the record has, and its source has no column for
WEIGHT = "__weight"  # the number of records that the decoder has merged into a row
RECORD_ID = "__record_id"  # the same in all rows that a step has made of one record
ROW_ID = "__row_id"  # numbers the rows that go into such a step
TIME = "__time"  # event time, which carries a stream's watermark
WINDOW = "__window"  # struct(start, end) of the window on which a row's values depend
GROUP = "__group"  # the rows that a stream writes again together
PERIOD = "__period"  # [start, end]: the event times that a source goes by when it skips this row's neighbours
VERSION = "__version"  # a hash that tells apart the copies of a record
AMOUNTS = "__amounts"  # the values that the pipeline will sum, as they first could be read
PART = "__part"  # what the source has read the row from, such as its file
DATED_AT = "__dated_at"  # the time that gives a row its DAY, in microseconds
DAY = "__day"  # that of the row's segment
STRETCH_PARTITION, STRETCH_OFFSET = "__stretch_partition", "__stretch_offset"  # with DAY, a topic's segment
SEGMENT = (DAY, STRETCH_PARTITION, STRETCH_OFFSET)
HIDDEN = (
    *(DROPPED_BY, REASON, ORIGIN, KEY, UNREAD, WEIGHT, RECORD_ID, ROW_ID),
    *(TIME, WINDOW, GROUP, PERIOD, VERSION, AMOUNTS, RANK, PART, DATED_AT, DAY),
)


def visible(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if name not in HIDDEN]


def hidden(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if name in HIDDEN]
