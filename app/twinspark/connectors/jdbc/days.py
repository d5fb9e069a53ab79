"""The SQL by which a server tells which of a table's days have changed, and gives only those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from twinspark.connectors.day_parts import END, FIRST, REST, ranges_of


@dataclass(frozen=True)
class DaySql:
    """For PostgreSQL, or else for MariaDB and MySQL. Names are quoted already."""

    is_postgres: bool
    columns: Sequence[str]
    time: str | None
    has_zone: bool = False

    def moment(self, at: date | datetime) -> str:
        text = at.strftime("%Y-%m-%d %H:%M:%S.%f") if isinstance(at, datetime) else f"{at} 00:00:00"
        return f"'{text}+00'" if self.is_postgres else f"'{text}'"

    def between(self, start: date | datetime, end: date | datetime) -> str:
        """In a form that an index on the column serves."""
        return f"({self.time} >= {self.moment(start)} AND {self.time} < {self.moment(end)})"

    @property
    def day(self) -> str:
        if self.time is None:
            return "CAST(NULL AS integer)" if self.is_postgres else "NULL + 0"
        in_utc = f"({self.time} AT TIME ZONE 'UTC')" if self.has_zone else self.time
        day = f"{in_utc}::date - DATE '1970-01-01'" if self.is_postgres else f"DATEDIFF({self.time}, '1970-01-01')"
        return f"CASE WHEN {self.between(FIRST, END)} THEN {day} END"

    @property
    def checksum(self) -> str:
        """A sum of hashes, in which neither equal rows nor swapped values cancel. A null is not an empty text."""
        if self.is_postgres:
            return f'sum(hashtextextended(ROW({", ".join(self.columns)})::text COLLATE "C", 0))::text'
        values = ", ".join(f"QUOTE(CAST({name} AS BINARY))" for name in self.columns)
        hashed = f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {values}), 256), 15), 16, 10) AS UNSIGNED)"
        # A row may be too long to be hashed. The checksum is then null.
        return f"CAST(IF(COUNT({hashed}) = COUNT(*), SUM({hashed}), NULL) AS CHAR)"

    def is_among(self, names: Collection[str]) -> str:
        conditions = [self.between(*each) for each in ranges_of(names)]
        return " OR ".join([*conditions, *([f"{self.day} IS NULL"] if REST in names else [])]) or "1 = 0"
