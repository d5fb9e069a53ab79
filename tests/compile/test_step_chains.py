"""Every step after every other, before and after an aggregate, as a batch and as a stream, against plain Python."""

from collections import Counter, defaultdict, namedtuple
from decimal import Decimal
from itertools import pairwise

import pytest
from pyspark.sql import functions as F

from support.payments import counts, pay
from twinspark import Pipeline, Topic, steps, verify

Row = namedtuple("Row", "record currency amount at")
CURRENCIES = ["EUR", "usd", "USD", "GBP", "CHF", "EUR"]
PAYMENTS = [(CURRENCIES[n % 6], str(n * 7 % 40 - 3), f"2025-01-0{1 + n % 2} 10:{n:02}") for n in range(24)]
PAYMENTS += [PAYMENTS[0], PAYMENTS[5], ("EUR", "950", "2025-01-01 11:00"), ("EUR", None, "2025-01-01 11:01")]
LENGTH = 7


def looks_and_filters(frame):
    if not frame.isStreaming:
        frame.first()
    return frame.where("currency != 'CHF'")


def joins(frame):
    rates = frame.sparkSession.sql("SELECT * FROM VALUES 'EUR', 'USD', 'usd', 'CHF', 'CHF' AS rates(currency)")
    return frame.join(rates, "currency").select(frame.columns)


def one(change):
    return lambda row: [change(row)]


def only(condition):
    return lambda row: [row] if condition(row) else []


def add(number):
    return one(lambda row: row._replace(amount=None if row.amount is None else row.amount + number))


# Each is the steps, what they make of one row, and how a record that they drop is counted.
ANYWHERE = {
    "derive": ([steps.derive("amount", "CAST(amount + 1 AS DECIMAL(18,2))")], add(1), None),
    "cast": ([steps.cast({"amount": "decimal(20,2)"})], add(0), None),
    "rename": ([steps.rename({"amount": "a"}), steps.rename({"a": "amount"})], add(0), None),
    "filter": ([steps.filter("currency != 'usd'")], only(lambda row: row.currency != "usd"), "filtered"),
    "function": ([looks_and_filters], only(lambda row: row.currency != "CHF"), "filtered"),
    "declared": ([steps.custom(lambda f: f.withColumn("amount", F.col("amount") + 2), effect="keeps")], add(2), None),
    "sql": (
        [steps.sql("SELECT * FROM input WHERE currency != 'GBP'")],
        only(lambda r: r.currency != "GBP"),
        "filtered",
    ),
    "join": (
        [steps.custom(joins, effect="multiplies")],
        lambda row: [row] * {"GBP": 0, "CHF": 2}.get(row.currency, 1),
        "filtered",
    ),
}
ON_RECORDS = ANYWHERE | {
    "upper": ([steps.upper("currency")], one(lambda row: row._replace(currency=row.currency.upper())), None),
    "check": (
        [steps.check("amount < 900", "large")],
        only(lambda r: r.amount is not None and r.amount < 900),
        "rejected",
    ),
    "explode": (
        [
            steps.derive(
                "copy", "explode(CASE currency WHEN 'USD' THEN array(1, 2) WHEN 'usd' THEN array() ELSE array(1) END)"
            ),
            steps.drop("copy"),
        ],
        lambda row: [row] * {"USD": 2, "usd": 0}.get(row.currency, 1),
        "filtered",
    ),
    "deduplicate": ([steps.deduplicate("currency", time="at")], None, "duplicates"),
}
AGGREGATES = [
    ([steps.aggregate(by="currency", sum="amount:amount")], False),
    ([steps.aggregate(by="currency", sum="amount:amount", window="1 day", time="at")], True),
]


def chains(names):
    """A walk that has each name after each other, cut into pieces that overlap by one."""
    names, walk = list(names), []
    for position, first in enumerate(names):
        walk += [first, *(name for second in names[position + 1 :] for name in (first, second))]
    walk.append(names[0])
    assert len(set(pairwise(walk))) == len(names) ** 2
    return [walk[start : start + LENGTH] for start in range(0, len(walk) - 1, LENGTH - 1)]


def model(before, has_window, after):
    rows = [Row(n, c, a and Decimal(a), at) for n, (c, a, at) in enumerate(PAYMENTS)]
    dropped = Counter()
    for _, change, count in (ON_RECORDS[name] for name in before):
        left = (
            [new for row in rows for new in change(row)] if change else list({row[1::2]: row for row in rows}.values())
        )
        dropped[count] += len({row.record for row in rows} - {row.record for row in left})
        rows = left
    dropped["rejected"] += len({row.record for row in rows if row.amount is None})
    groups = defaultdict(list)
    for row in (row for row in rows if row.amount is not None):
        groups[row.currency, row.at[:10] if has_window else None].append(row.amount)
    totals = [Row(None, currency, sum(each), day) for (currency, day), each in groups.items()]
    for _, change, _ in (ANYWHERE[name] for name in after):
        totals = [new for row in totals for new in change(row)]
    return Counter(row[1:3] for row in totals), counts(len(PAYMENTS), len(PAYMENTS) - dropped.total(), **+dropped)


def cases():
    afters = chains(ANYWHERE)
    for number, before in enumerate(chains(ON_RECORDS)):
        after = afters[number % len(afters)]
        marks = [] if number == 21 else [pytest.mark.slow]
        yield pytest.param(before, number % 2, after, marks=marks, id="-".join([*before, "SUM", *after]))


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(("before", "aggregate", "after"), list(cases()))
def test_a_chain_gives_the_models_rows_and_counts(servers, name, before, aggregate, after):
    pay(servers, name, *PAYMENTS)
    total, has_window = AGGREGATES[aggregate]
    chosen = [*(s for n in before for s in ON_RECORDS[n][0]), *total, *(s for n in after for s in ANYWHERE[n][0])]
    rows, expected_counts = model(before, has_window, after)

    outcome = verify(Pipeline(name, live=Topic(name), steps=chosen), micro_batches=2)

    for side in (outcome.batch, outcome.stream):
        assert Counter(map(tuple, side.select("currency", "amount").collect())) == rows
    assert outcome.counts.as_dict() == outcome.stream_counts.as_dict() == expected_counts
