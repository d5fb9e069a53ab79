"""Pipelines that 9754acb starts and main goes on with. As a program, it runs each of them once."""

import sys

from pyspark.sql import functions as F

import twinspark
from twinspark import CassandraTable, JdbcTable, Pipeline, Topic, steps

FACTOR = 2
SUM = steps.aggregate(by="currency", sum="amount")
EVERY_MEASURE = {"sum": "amount", "avg": "amount", "min": "amount", "max": "amount", "count": True}


def doubled(frame):
    return frame.withColumn("amount", F.col("amount") * FACTOR)


def pipelines(topic):
    chosen = {
        "total": ([steps.upper("currency"), steps.required("currency"), SUM], ()),
        "window": ([steps.aggregate(by="currency", **EVERY_MEASURE, window="1 day", time="at")], ()),
        "unique": ([steps.deduplicate("currency", time="at"), doubled, steps.filter("amount > 0"), SUM], ()),
        "fill": ([steps.fill_mean("amount", time="at", by="currency")], ["currency", "at"]),
        "sql": ([steps.sql("SELECT currency, sum(amount) AS sum_amount FROM input GROUP BY 1")], "currency"),
    }
    return {
        kind: Pipeline(
            f"{topic}_{kind}",
            live=Topic(topic),
            steps=its_steps,
            sinks=[JdbcTable(f"{topic}_{kind}", key=key)]
            + ([CassandraTable(f"{topic}.total"), Topic(f"{topic}_out")] if kind == "total" else []),
        )
        for kind, (its_steps, key) in chosen.items()
    }


if __name__ == "__main__":
    topic, java_options = sys.argv[1:]
    twinspark.get_spark(conf={"spark.driver.extraJavaOptions": java_options})
    twinspark.run_batch(pipelines(topic)["total"], max_rejects=1)
    for pipeline in pipelines(topic).values():
        twinspark.run_stream(pipeline, once=True)
