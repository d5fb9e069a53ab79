"""A set of a topic's offsets, with a bit for each. A block that has them all takes no room when it is stored."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from twinspark.model.coverage import Offsets

BLOCK = 32_768  # offsets, as in Spark's bitmaps
FULL = (1 << BLOCK) - 1


@dataclass(frozen=True)
class OffsetSet:
    blocks: Mapping[tuple[int, int], int] = field(default_factory=dict, repr=False)  # by partition and block

    def __or__(self, other: "OffsetSet") -> "OffsetSet":
        places = self.blocks.keys() | other.blocks.keys()
        return OffsetSet({place: self.blocks.get(place, 0) | other.blocks.get(place, 0) for place in places})

    def __sub__(self, other: "OffsetSet") -> "OffsetSet":
        left = {place: bits & ~other.blocks.get(place, 0) for place, bits in self.blocks.items()}
        return OffsetSet({place: bits for place, bits in left.items() if bits})

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self.blocks.values())

    def last(self, partition: int) -> int:
        """Its highest offset there, or -1."""
        own = (block * BLOCK + bits.bit_length() - 1 for (p, block), bits in self.blocks.items() if p == partition)
        return max(own, default=-1)

    def trimmed(self, first: Offsets) -> "OffsetSet":
        """Without the blocks that lie before these offsets."""
        return OffsetSet({(p, n): bits for (p, n), bits in self.blocks.items() if n >= first.get(p, 0) // BLOCK})

    def as_json(self) -> dict[str, str]:
        def text(bits: int) -> str:
            return "" if bits == FULL else base64.b64encode(zlib.compress(bits.to_bytes(BLOCK // 8, "little"))).decode()

        return {f"{partition}:{block}": text(bits) for (partition, block), bits in self.blocks.items()}

    @classmethod
    def from_json(cls, blocks: Mapping[str, str]) -> "OffsetSet":
        def bits(text: str) -> int:
            return int.from_bytes(zlib.decompress(base64.b64decode(text)), "little") if text else FULL

        places = ((place.partition(":"), text) for place, text in blocks.items())
        return cls({(int(partition), int(block)): bits(text) for (partition, _, block), text in places})
