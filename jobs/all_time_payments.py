"""One all-time total by currency, served live: the years from a PostgreSQL archive, the last days from a topic."""

from twinspark import CassandraTable, JdbcTable, Pipeline, Topic, main, steps

pipeline = Pipeline(
    name="all_time_payments",
    history=JdbcTable("payments_archive"),
    live=Topic("cc_payments"),
    handover="time",
    steps=[
        steps.parse_timestamp("time"),
        steps.trim("currency"),
        steps.upper("currency"),
        steps.required("currency", "amount"),
        steps.deduplicate("id", time="time"),
        steps.aggregate(by="currency", sum="amount:total", count=True),
    ],
    sinks=[CassandraTable("twinspark.all_time_payments"), Topic("all_time_payments")],
)

if __name__ == "__main__":
    main(pipeline)
