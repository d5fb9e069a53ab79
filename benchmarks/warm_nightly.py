"""A de-duplicated total in one long-lived session. Each line of input has a name, a topic, a kind and a history."""

import gc
import json
import sys
import time
from contextlib import nullcontext
from unittest import mock

from twinspark import Files, JdbcTable, Pipeline, Topic, get_spark, run_batch, steps

STEPS = [steps.deduplicate("id", time="paid_at"), steps.aggregate(by="currency", sum="amount")]

spark = get_spark()
for line in sys.stdin:
    name, topic, kind, source = line.strip().split(maxsplit=3)
    history = Files(source) if "/" in source else JdbcTable(source)
    pipeline = Pipeline(name, history=history, live=Topic(topic), steps=STEPS, sinks=[JdbcTable(name)])
    without_segments = mock.patch("twinspark.run.batch.runner.may_have_segments", lambda _: False)
    started = time.perf_counter()
    with without_segments if kind == "plain" else nullcontext():
        result = run_batch(pipeline)
    seconds = time.perf_counter() - started
    totals = {currency: str(total) for currency, total in result.tuples()}
    del result
    gc.collect()  # so that the next run does not share the heap with this one's copy of history
    spark._jvm.System.gc()
    print(json.dumps({"seconds": seconds, "totals": totals}), flush=True)
