"""The main job: payments summed by currency, into a topic and a Cassandra table."""

from twinspark import CassandraTable, Pipeline, Topic, main, steps

pipeline = Pipeline(
    name="payments",
    live=Topic("cc_payments"),
    steps=[
        steps.trim("currency"),
        steps.upper("currency"),
        steps.required("currency", "amount"),
        steps.aggregate(by="currency", sum="amount:agg_amount"),
    ],
    sinks=[
        Topic("aggregated_payments", record="agg_payment"),
        CassandraTable("twinspark.aggregated_payments"),
    ],
)

if __name__ == "__main__":
    main(pipeline)
