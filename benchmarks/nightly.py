"""A batch after one day of history has changed, against the first batch over that history."""

import shutil
import sys
import uuid
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal

import numpy
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from benchmarks import data, report
from benchmarks.contenders import HERE, ask, check, started
from benchmarks.lookups import SCHEMA
from twinspark import Settings
from twinspark.backports import UTC
from twinspark.config.connections import JdbcConnection
from twinspark.config.home import home
from twinspark.connectors.postgres.client import Postgres

DAYS, IN_A_DAY, CURRENCIES = 730, 13_700, 20
FIRST_DAY, STEP = datetime(2024, 1, 1, tzinfo=UTC), timedelta(days=1) // IN_A_DAY
_MICROS = STEP // timedelta(microseconds=1)
_COPY_EVERY = 100  # such a row is a copy of the one after it
_CHANGED_DAY = 40


def _numbers(first_day, end_day):
    numbers = numpy.arange(first_day * IN_A_DAY, end_day * IN_A_DAY)
    return numbers + (numbers % _COPY_EVERY == 0)


def _expected(days, added_cents):
    """History ends a day before the topic does."""
    numbers = numpy.unique(_numbers(0, days + 1))
    cents = Counter({f"C{c:02}": int((numbers[numbers % CURRENCIES == c] % 9973).sum()) for c in range(CURRENCIES)})
    cents[f"C{_changed_row() % CURRENCIES:02}"] += added_cents
    return {currency: Decimal(total) / 100 for currency, total in cents.items()}


def _changed_row():
    return _CHANGED_DAY * IN_A_DAY + 7


def _topic(days):
    """It has history's last two days, and one more."""
    payments = [
        {"id": f"{n:036}", "paid_at": FIRST_DAY + n * STEP, "amount": Decimal(n % 9973) / 100}
        | {"currency": f"C{n % CURRENCIES:02}"}
        for n in _numbers(days - 2, days + 1).tolist()
    ]
    if not data.is_made(topic := f"nightly_{days}", len(payments)):
        data.kafka().create_topic(topic, 2)
        encode = data.encoder(topic, SCHEMA)
        data.kafka().send(topic, [(None, encode(each), n % 2, {}) for n, each in enumerate(payments)])
    return topic


class _Parquet:
    def __init__(self, days):
        self.days, self.source = days, home() / f"nightly_{days}"
        if not (self.source / f"{days - 1}.parquet").exists():
            self.source.mkdir(exist_ok=True)
            for day in range(days):
                self._write(day, 0)

    def _write(self, day, added_cents):
        numbers = _numbers(day, day + 1)
        cents = pyarrow.array(numbers % 9973 + (numbers == _changed_row()) * added_cents)
        amounts = pyarrow.compute.multiply(cents.cast(pyarrow.decimal128(19)), Decimal("0.01"))
        columns = {
            "id": pyarrow.compute.utf8_lpad(pyarrow.array(numbers).cast("string"), 36, "0"),
            "paid_at": pyarrow.array(
                int(FIRST_DAY.timestamp()) * 10**6 + numbers * _MICROS, pyarrow.timestamp("us", "UTC")
            ),
            "amount": amounts.cast(pyarrow.decimal128(18, 2)),
            "currency": pyarrow.array([f"C{c:02}" for c in range(CURRENCIES)]).take(numbers % CURRENCIES),
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), self.source / f"{day}.parquet")

    def change(self, added_cents):
        self._write(_CHANGED_DAY, added_cents)


class _Postgres:
    def __init__(self, days):
        self.days, self.source = days, f"nightly_{days}"
        self._server = Postgres(Settings().connection(JdbcConnection))
        if self._server.columns(self.source) is None:
            with self._server.transaction() as cursor:
                cursor.execute(
                    f"""CREATE UNLOGGED TABLE {self.source} AS SELECT line, lpad(n::text, 36, '0') AS id,
                        timestamptz '{FIRST_DAY}' + n * {_MICROS} * interval '1 microsecond' AS paid_at,
                        (mod(n, 9973) / 100.0)::numeric(18,2) AS amount,
                        'C' || lpad(mod(n, {CURRENCIES})::text, 2, '0') AS currency
                    FROM generate_series(0::bigint, {days * IN_A_DAY - 1}) line,
                         LATERAL (SELECT line + (mod(line, {_COPY_EVERY}) = 0)::int AS n) copied;
                    ALTER TABLE {self.source} ADD PRIMARY KEY (line);
                    CREATE INDEX ON {self.source} (paid_at); ANALYZE {self.source}"""
                )

    def change(self, added_cents):
        with self._server.transaction() as cursor:
            amount = Decimal(_changed_row() % 9973 + added_cents) / 100
            cursor.execute(f"UPDATE {self.source} SET amount = %s WHERE line = %s", [amount, _changed_row()])


def _measure(worker, history, firsts, nights, with_plain):
    topic, times = _topic(history.days), {"first": [], "plain": [], "night": []}

    def run(kind, name, added_cents):
        answer = ask(worker, f"{name} {topic} {kind} {history.source}")
        check(kind, answer["totals"], _expected(history.days, added_cents))
        times[kind].append(answer["seconds"])

    history.change(0)
    for kind in (["plain", "first"] if with_plain else ["first"]) * firsts:
        run(kind, name := f"nightly_{uuid.uuid4().hex[:8]}", 0)
    for night in range(1, nights + 1):
        history.change(night)
        run("night", name, night)
    return times


def nightly(rounds):
    """A first batch takes minutes, so a round has one of each, and three nights."""
    shutil.rmtree(home() / "state", ignore_errors=True)
    with started([sys.executable, str(HERE / "warm_nightly.py")]) as worker:
        _measure(worker, short := _Parquet(DAYS // 10), 1, 6, with_plain=False)  # warms the session up
        tenth = _measure(worker, short, 1, 3 * rounds, with_plain=False)
        for title, history, target in (("Parquet", _Parquet, 10), ("PostgreSQL", _Postgres, 5)):
            times = _measure(worker, history(DAYS), rounds, 3 * rounds, with_plain=True)
            report.faster(
                f"One changed day of 10M rows, {title}", times["night"], "the first batch", times["first"], target
            )
            report.at_most(f"That first batch, {title}", times["first"], "with no segments", times["plain"], 1.2)
            if history is _Parquet:
                report.at_most("One changed day of 730, Parquet", times["night"], "of 73", tenth["night"], 2)
