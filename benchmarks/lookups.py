"""A job with an as-of lookup, against the same job with a fixed rate."""

import csv
import functools
import random
import sys
from collections import Counter
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal

from benchmarks import data, report
from benchmarks.contenders import HERE, ask, check, started
from twinspark import JdbcTable, load_file
from twinspark.backports import UTC
from twinspark.config.home import home

COUNT, DAYS, FIXED_RATE = 2_000_000, 3653, Decimal("1.123456")
CURRENCIES = [f"C{n:02}" for n in range(30)]
FIRST_DAY = datetime(2016, 1, 1, tzinfo=UTC)
SCHEMA = {
    "type": "record",
    "name": "payment",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "paid_at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": 2}},
        {"name": "currency", "type": "string"},
    ],
}


def make():
    """The topic, the table of rates, and the totals with those rates and with the fixed one."""
    chance, topic = random.Random(0), f"dated_payments_{COUNT}"
    rates = {(c, day): Decimal(chance.randrange(10**5, 10**7)) / 10**6 for c in CURRENCIES for day in range(DAYS)}
    payments = [
        {
            "id": f"{n:036}",
            "paid_at": FIRST_DAY + timedelta(seconds=chance.randrange(DAYS * 86_400)),
            "amount": Decimal(chance.randrange(10**5)) / 100,
            "currency": chance.choice(CURRENCIES),
        }
        for n in range(data.DISTINCT)
    ]
    if data.repeat(topic, COUNT, lambda: map(data.encoder(topic, SCHEMA), payments)):
        with (file := home() / "rates.csv").open("w") as text:
            rows = ((c, (FIRST_DAY + timedelta(day)).date(), rate) for (c, day), rate in rates.items())
            csv.writer(text).writerows([("currency", "valid_from", "rate"), *rows])
        load_file(file, JdbcTable("fx_rates"))
    totals = {"lookup": Counter(), "fixed": Counter()}
    for each in payments:
        rate = rates[each["currency"], (each["paid_at"] - FIRST_DAY).days]
        for job, factor in (("lookup", rate), ("fixed", FIXED_RATE)):
            eur = (each["amount"] * factor).quantize(Decimal("0.01"), ROUND_HALF_UP)
            totals[job][each["currency"]] += eur * (COUNT // data.DISTINCT)
    return topic, totals


def lookup(rounds):
    topic, totals = make()

    def run(job):
        answer = ask(worker, f"{topic} {FIXED_RATE if job == 'fixed' else 'rate'}")
        check(job, answer["totals"], totals[job])
        return answer["seconds"]

    with started([sys.executable, str(HERE / "warm_lookup.py")]) as worker:
        times = report.interleaved(rounds + 2, warm_ups=6, **{job: functools.partial(run, job) for job in totals})
    report.at_most("2M payments with 110k rates, warm", times["lookup"], "a fixed rate", times["fixed"], 1.5)
