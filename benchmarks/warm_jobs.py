"""The shapes of `benchmarks.jobs` in one long-lived session. Each line of input has a shape, a topic and a table."""

import json
import sys
import time

from twinspark import CassandraTable, Pipeline, Topic, get_spark, run_batch, steps

TOTAL = steps.aggregate(by="currency", sum="amount")
STEPS = {
    "filter": [steps.filter("amount > 10"), TOTAL],
    "daily": [steps.aggregate(by="currency", sum="amount", window="1 day", time="time")],
    "deduplicate": [steps.deduplicate("id", time="time"), TOTAL],
    "cassandra": [steps.aggregate(by=["id", "currency"], sum="amount")],
}

spark = get_spark()
for line in sys.stdin:
    shape, topic, table = line.split()
    sinks = [CassandraTable(f"bench.{table}")] if shape in ("cassandra", "baseline", "no_baseline") else []
    source = {"live" if shape == "baseline" else "history": Topic(topic)}
    started = time.perf_counter()
    result = run_batch(Pipeline(table, **source, steps=STEPS.get(shape, [TOTAL]), sinks=sinks), full=True)
    rows = [] if sinks else result.rows
    seconds = time.perf_counter() - started
    result.release()
    totals = {
        row["currency"] + (f" {row['window_start']:%Y-%m-%d}" if shape == "daily" else ""): str(row["sum_amount"])
        for row in rows
    }
    print(json.dumps({"seconds": seconds, "totals": totals}), flush=True)
