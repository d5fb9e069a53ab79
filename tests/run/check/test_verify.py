import random
from collections import defaultdict
from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal

import pytest

from support.commands import twinspark_json, write_job
from support.payments import PAYMENT, pay, utc
from twinspark import Pipeline, Topic, steps, verify

pytestmark = pytest.mark.usefixtures("spark")


def test_a_step_that_behaves_differently_on_a_stream_is_caught(servers, name, tmp_path):
    pay(servers, name, ("EUR", "1.00"), ("USD", "2.00"))
    two_faced = "lambda frame: frame.where(\"currency = 'EUR'\") if frame.isStreaming else frame"
    job = write_job(
        tmp_path, name=repr(name), live=f"Topic('{name}')", steps=f"[{two_faced}]", sinks=f"[Topic('{name}_out')]"
    )

    printed = twinspark_json("verify", job, status=1)

    assert [(row["only_in"], row["currency"]) for row in printed["rows"]] == [("batch", "USD")]
    assert f"{name}_out" not in servers.topics()


@pytest.mark.matrix
def test_both_layers_keep_the_first_of_duplicates_that_differ(servers, name):
    pay(servers, name, ("EUR", "2.00"), ("EUR", "1.00"), partition=0)

    outcome = verify(Pipeline(name, live=Topic(name), steps=[steps.deduplicate("currency", time="at")]))

    assert outcome.agrees and [row.amount for row in outcome.stream.collect()] == [2]


@pytest.mark.slow
def test_its_own_cuts_make_no_row_late_unless_asked(servers, name):
    pay(servers, name, *(("EUR", "1.00", f"2025-01-{day:02}") for day in (20, 21, 1)), partition=0)
    pipeline = Pipeline(name, live=Topic(name), steps=[steps.deduplicate("currency", time="at")])

    assert verify(pipeline).agrees
    real = verify(pipeline, real_lateness=True)
    assert [(row[0], row[-1]) for row in real.differences] == [("batch", utc("2025-01-01"))]
    assert real.stream_counts.late == 1


def model_of_fill(payments):
    real = defaultdict(list)
    for currency, amount, at in payments:
        if amount not in (None, -200):
            real[currency, at.date()].append(amount)
    for currency, amount, at in payments:
        if amounts := real[currency, at.date()]:
            mean = (sum(amounts) / len(amounts)).quantize(Decimal("1e-10"), ROUND_HALF_UP)
            yield currency, mean if amount in (None, -200) else amount, at


def model_of_totals(payments):
    days = defaultdict(list)
    for currency, amount, at in payments:
        if amount is not None:
            days[currency, at.replace(hour=0)].append(amount)
    return [(currency, day, day + timedelta(days=1), sum(each), len(each)) for (currency, day), each in days.items()]


LAWS = {
    "fill": (
        [steps.fill_mean("amount", time="at", by="currency", sentinel=-200), steps.drop_incomplete()],
        model_of_fill,
    ),
    "totals": (
        [steps.required("amount"), steps.aggregate(by="currency", sum="amount", count=True, window="1 day", time="at")],
        model_of_totals,
    ),
}


@pytest.mark.parametrize(("law", "seed"), [("fill", 1), ("fill", 2), ("totals", 3), ("totals", 4)])
@pytest.mark.slow
def test_batch_equals_stream_equals_a_plain_model(servers, name, law, seed):
    chance = random.Random(seed)
    slots = chance.sample([(currency, hour) for currency in "AB" for hour in range(120)], 40)
    unique = [
        (
            currency,
            chance.choice([None, Decimal(-200), *[Decimal(chance.randint(-999, 9999)) / 100] * 3]),
            utc("2025-01-01") + timedelta(hours=hour),
        )
        for currency, hour in slots
    ]
    arrivals = unique + chance.choices(unique, k=10)
    chance.shuffle(arrivals)
    split = chance.randint(1, 49)
    for partition, part in enumerate([arrivals[:split], arrivals[split:]]):
        servers.produce(
            name,
            PAYMENT,
            [dict(zip(["currency", "amount", "at"], each, strict=True)) for each in part],
            partition=partition,
        )
    chosen, model = LAWS[law]
    pipeline = Pipeline(name, live=Topic(name), steps=[steps.deduplicate("currency", time="at"), *chosen])

    outcome = verify(pipeline, micro_batches=chance.randint(2, 4))

    def rows(frame):
        return sorted(tuple(v.astimezone() if hasattr(v, "astimezone") else v for v in row) for row in frame.collect())

    assert rows(outcome.batch) == rows(outcome.stream) == sorted(model(unique))
    assert outcome.agrees and outcome.micro_batches > 1
    assert outcome.counts.duplicates == outcome.stream_counts.duplicates == 10
