"""An `OffsetSet` in Spark."""

import json
import struct
from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, IntegerType, LongType, StructField, StructType

from twinspark.model.coverage import Offsets
from twinspark.model.offset_set import BLOCK, FULL, OffsetSet
from twinspark.spark.expressions import frame_of_json

_PARTITION, _BLOCK, _WORDS = "__in_partition", "__block", "__words"
_SCHEMA = StructType(
    [
        StructField(_PARTITION, IntegerType()),
        StructField(_BLOCK, LongType()),
        StructField(_WORDS, ArrayType(LongType())),
    ]
)


def block_of(offset: Column) -> Column:
    return F.call_function("div", offset, F.lit(BLOCK))


def bits_of(offset: Column) -> Column:
    """The aggregate for one block. It passes over nulls, and is itself null if the block is full."""
    bits = F.bitmap_construct_agg(offset % BLOCK)
    return F.when(F.bitmap_count(bits) < BLOCK, bits)


def offset_set(blocks: Iterable[tuple[int, int, bytes | None]]) -> OffsetSet:
    """From each partition and block, with its `bits_of`."""
    found = {(p, block): FULL if bits is None else int.from_bytes(bits, "little") for p, block, bits in blocks}
    return OffsetSet({place: bits for place, bits in found.items() if bits})


def with_membership(frame: DataFrame, name: str, offsets: OffsetSet, partition: Column, offset: Column) -> DataFrame:
    """Adds a column that says whether each row's place is in the set."""
    if not offsets.blocks:
        return frame.withColumn(name, F.lit(False))

    def words(bits: int) -> tuple[int, ...] | None:
        return None if bits == FULL else struct.unpack(f"<{BLOCK // 64}q", bits.to_bytes(BLOCK // 8, "little"))

    texts = [json.dumps({_PARTITION: p, _BLOCK: n, _WORDS: words(bits)}) for (p, n), bits in offsets.blocks.items()]
    blocks = F.broadcast(frame_of_json(frame.sparkSession, texts, _SCHEMA))
    joined = frame.join(blocks, (partition == F.col(_PARTITION)) & (block_of(offset) == F.col(_BLOCK)), "left")
    word = F.get(_WORDS, F.shiftright(offset % BLOCK, 6).cast("int"))
    has_bit = F.coalesce(F.getbit(word, (offset % 64).cast("int")) == 1, F.lit(True))
    return joined.withColumn(name, F.col(_BLOCK).isNotNull() & has_bit).drop(*_SCHEMA.names)


def offset_in(offsets: Offsets, partition: Column) -> Column:
    """That of each row's partition, or 0."""
    pairs = (F.lit(number).cast("long") for pair in offsets.items() for number in pair)
    found = F.try_element_at(F.create_map(*pairs), partition.cast("long")) if offsets else F.lit(None).cast("long")
    return F.coalesce(found, F.lit(0))
