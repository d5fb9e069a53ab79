"""The main job by the JDBC route: SQL with backticks, through the dialect, to `twinspark serve`. Batch only."""

from payments import pipeline as payments

from twinspark import CassandraTable, JdbcTable, Pipeline, Topic, main

QUERY = "SELECT currency, amount FROM `cc_payments` WHERE _vtype='AVRO' AND _ktype='STRING'"

pipeline = Pipeline(
    name="payments_jdbc",
    history=JdbcTable(query=QUERY, connection="sql"),
    steps=payments.steps,
    sinks=[
        Topic("aggregated_payments_jdbc", record="agg_payment"),
        CassandraTable("twinspark.aggregated_payments_jdbc"),
    ],
)

if __name__ == "__main__":
    main(pipeline)
