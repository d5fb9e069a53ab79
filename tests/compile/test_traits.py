"""What is known of steps before Spark starts."""

import pytest

from twinspark import Topic, steps
from twinspark.compile.amounts import may_sum
from twinspark.compile.mentions import columns_in_use

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("step", "written"),
    [
        (steps.derive("Net", "amount - fee"), {"net"}),
        (steps.rename({"old": "New"}), {"new"}),
        (steps.parse_timestamp("at"), {"at"}),
        (steps.parse_timestamp("at", into="paid_at"), {"paid_at"}),
        (steps.cast({"order.amount": "int"}), {"order", "order.amount"}),
        (steps.trim("a", "B"), {"a", "b"}),
        (steps.upper("a"), {"a"}),
        (steps.lower("a"), {"a"}),
        (steps.null_if("a", sentinel="b"), {"a"}),
        (steps.join_columns("a", "b", into="c"), {"c"}),
        (steps.lookup(Topic("shops"), on="id", columns=["name:shop", "City"]), {"shop", "city"}),
        (steps.lookup(Topic("shops"), on="id"), set()),
        (steps.filter("a > 0"), set()),
        (steps.sql("SELECT 1 AS a"), set()),
    ],
    ids=repr,
)
def test_the_columns_that_a_step_writes(step, written):
    assert step.writes == written


def test_only_the_columns_named_up_to_an_aggregate_are_in_use():
    total, columns = steps.aggregate(by="currency", sum="amount:total"), ["currency", "amount", "note", "card"]

    assert may_sum([total])
    assert columns_in_use([steps.drop("card"), total], columns) == {"currency", "amount"}
    assert columns_in_use([steps.drop("card"), lambda frame: frame, total], columns) == {"currency", "amount", "note"}
    assert columns_in_use([steps.drop_incomplete(), total], columns) == set(columns)
