import uuid

import pytest

from support.commands import twinspark, twinspark_json
from support.guarded import TOKEN
from support.payments import PAYMENT, pay, payment, totals
from support.servers import avro_body
from twinspark import Settings, aggregate
from twinspark.config.logs import log_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]
BY_CURRENCY = ["--by", "currency", "--sum", "amount"]


def test_every_command_works_over_tls_with_passwords(guarded, name, tmp_path):
    config = ["--config", guarded.config()]
    sinks = ["--to", f"{name}_out", "--to", f"cassandra:{name}.t"]
    (tmp_path / "payments.csv").write_text("currency,amount\nEUR,1.50\nEUR,2.00\n")
    twinspark("load", tmp_path / "payments.csv", "--to", f"kafka:{name}", *config)
    guarded.servers.produce_bytes(name, [b"garbage"])

    twinspark("aggregate", name, *BY_CURRENCY, *sinks, "--max-rejects", "1", *config)
    twinspark("sql", f"INSERT INTO {name} VALUES ('EUR', 10)", "--config", guarded.config(token=True))
    twinspark("aggregate", name, *BY_CURRENCY, *sinks, "--stream", "--once", "--config", guarded.config(token=True))

    assert (
        totals(guarded.cql(f"SELECT * FROM {name}.t"))
        == totals(guarded.servers.records(f"{name}_out"))
        == {"EUR": 13.5}
    )
    assert len(twinspark_json("rejects", f"{name}_out", *config)["rows"]) == 1
    assert "s3cret" not in log_file().read_text()


def test_no_plan_shows_a_password_whichever_kafka_writer_the_session_prefers(guarded, spark, name):
    pay(guarded.servers, name, ("EUR", "1"))
    own, settings = spark.newSession(), Settings(config=guarded.config())
    own.conf.set("spark.sql.sources.useV1SourceList", "parquet")
    history = spark._jsparkSession.sharedState().statusStore()

    aggregate(name, sum="amount", to=f"{name}_out", spark=own, settings=settings)

    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    latest = history.executionsList().takeRight(10)
    plans = [latest.apply(index).physicalPlanDescription() for index in range(latest.size())]
    assert any(f"{name}_out" in plan for plan in plans) and "s3cret" not in "".join(plans)
    assert own.conf.get("spark.sql.sources.useV1SourceList") == "parquet"


@pytest.mark.parametrize("server", ["kafka", "registry", "cassandra"])
def test_a_wrong_password_is_named_and_never_shown(guarded, name, server):
    pay(guarded.servers, name, ("EUR", "1"))

    failed = twinspark(
        "aggregate", name, "--count", "--to", f"cassandra:{name}.t", "--config", guarded.config(server), status=1
    )

    assert "refused the password" in failed.stderr and f"{server} connection" in failed.stderr
    assert "s3cret" not in failed.output + log_file().read_text()


def test_a_wrong_password_in_a_jdbc_url_is_not_shown(servers):
    failed = twinspark(
        "aggregate", "jdbc:t", "--count", "--jdbc", f"{servers.addresses['jdbc']}&password={TOKEN}", status=1
    )

    assert "password authentication failed" in failed.stderr
    assert TOKEN not in failed.output + log_file().read_text()


def test_a_schema_is_looked_up_by_the_guid_in_its_header(guarded, name):
    guid = uuid.uuid4()
    guarded.front.guids[str(guid)] = pay(guarded.servers, name)
    value = avro_body(PAYMENT, payment(None, "2.00"))
    assert value[0] == 0
    guarded.servers.produce_bytes(name, [value], headers={"__value_schema_id": b"\1" + guid.bytes})

    assert aggregate(name, sum="amount", settings=Settings(config=guarded.config())).rows == [{"sum_amount": 2}]
