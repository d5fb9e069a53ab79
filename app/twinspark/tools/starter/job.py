"""A starter job: each day's payments by currency. It reads the topic that `twinspark demo` makes."""

from twinspark import CassandraTable, Pipeline, Topic, main, steps

pipeline = Pipeline(
    name="daily_payments",
    live=Topic("cc_payments"),
    steps=[
        steps.trim("currency"),
        steps.upper("currency"),
        steps.required("currency", "amount"),
        steps.aggregate(by="currency", sum="amount:total", count=True, window="1 day", time="time"),
    ],
    sinks=[CassandraTable("twinspark.daily_payments")],
)

if __name__ == "__main__":
    main(pipeline)
