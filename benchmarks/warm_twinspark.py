"""twinspark's sum by currency in one long-lived session, once for each topic named on a line of input."""

import json
import sys
import time

import twinspark

spark = twinspark.get_spark(conf=dict(pair.split("=", 1) for pair in sys.argv[1:]))
for line in sys.stdin:
    started = time.perf_counter()
    result = twinspark.aggregate(line.strip(), by="currency", sum="amount", spark=spark)
    seconds = time.perf_counter() - started
    totals = {currency: str(total) for currency, total in result.tuples()}
    print(json.dumps({"seconds": seconds, "totals": totals}), flush=True)
