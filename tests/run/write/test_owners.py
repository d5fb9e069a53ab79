"""A table has one pipeline, on each kind of server."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StructField, StructType

from support.commands import twinspark
from support.payments import pay, totals
from support.platforms import HAS_ICEBERG
from twinspark import CassandraTable, Files, JdbcTable, Pipeline, Settings, SparkTable, Topic, run_batch, steps, write
from twinspark.errors import PipelineError, ServerError
from twinspark.model.sink import RANK, Output
from twinspark.run.write.sinks import Sinks

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("servers", "spark")]
SCHEMA = StructType([StructField("id", LongType()), StructField("n", LongType())])
PRODUCTION = {"topic": "payments", "database": "production"}
STAGING = PRODUCTION | {"database": "staging"}


@pytest.fixture(params=["postgres", "cassandra", "files", "mariadb", *(["iceberg"] if HAS_ICEBERG else [])])
def table(request, name, tmp_path):
    """A sink, and the settings that reach it."""
    if request.param == "mariadb":
        return JdbcTable(name), Settings(jdbc=request.getfixturevalue("mariadb").url)
    sinks = {"postgres": JdbcTable(name), "cassandra": CassandraTable(f"{name}.t"), "files": Files(tmp_path / "out")}
    return sinks.get(request.param, SparkTable(f"lake.{name}.t")), Settings()


def opened(sink, settings, pipeline, sources=PRODUCTION, adopt=False):
    sinks = Sinks([sink], settings, sources=sources).connect()
    sinks.refuse_other_owners(pipeline, adopt)
    sinks.check(Output(SCHEMA, ("id",), pipeline=pipeline), is_grouped=True)
    return sinks


def test_a_pipeline_that_starts_later_but_claims_first_keeps_the_table_until_it_is_adopted(table):
    slower = opened(*table, "a")
    opened(*table, "b").create(has_baseline=True)

    with pytest.raises(PipelineError, match='is written by "b"'):
        slower.create()
    with pytest.raises(PipelineError, match="reads another database"):
        opened(*table, "b", STAGING)
    opened(*table, "b").create()
    assert opened(*table, "b").has_had_baseline("b", adopt=False)

    opened(*table, "a", adopt=True).create(adopt=True)
    assert not opened(*table, "a").has_had_baseline("a", adopt=False)
    with pytest.raises(PipelineError, match='is written by "a"'):
        opened(*table, "b")


def test_pipelines_that_claim_a_shared_table_at_once_are_all_listed(table):
    sink, settings = replace(table[0], shared=True), table[1]
    opened(sink, settings, "a").create()
    others = [opened(sink, settings, each) for each in "bcd"]

    with ThreadPoolExecutor() as threads:
        list(threads.map(Sinks.create, others))

    assert sorted(opened(sink, settings, "a").writers[0].writers) == ["a", "b", "c", "d"]


def test_a_topic_takes_other_names_but_not_the_same_name_with_other_sources(servers, spark, name):
    def run(pipeline, sources, adopt=False, has_baseline=False):
        sinks = opened(Topic(name), Settings(), pipeline, sources, adopt)
        sinks.create(adopt, has_baseline)
        sinks.write_batch(spark.range(1).select("id", F.col("id").alias("n"), F.lit(761).cast("long").alias(RANK)))
        return sinks

    run("a", PRODUCTION, has_baseline=True)
    run("b", STAGING)
    assert run("a", PRODUCTION).has_had_baseline("a", adopt=False)
    with pytest.raises(PipelineError, match="reads another database"):
        run("a", STAGING)
    run("a", STAGING, adopt=True)
    run("a", STAGING)
    assert Topic(name).server(Settings()) == servers.admin.list_topics(timeout=20).cluster_id


def test_each_piece_of_advice_to_a_second_writer_works(servers, spark, name, tmp_path):
    pay(servers, name, ("EUR", "1000"), ("USD", "1"))

    def pipeline(currency, shared=False):
        chosen = [steps.filter(f"currency = '{currency}'"), steps.aggregate(by="currency", sum="amount")]
        return Pipeline(f"{name}_{currency}", history=Topic(name), steps=chosen, sinks=[JdbcTable(name, shared=shared)])

    def served():
        return totals(servers.sql(f"SELECT * FROM {name}"))

    run_batch(pipeline("EUR"))
    query = "SELECT 'EUR' AS currency, 1.00 AS sum_amount"
    with pytest.raises(PipelineError, match="run the other one first"):
        run_batch(pipeline("USD", shared=True))
    with pytest.raises(PipelineError, match="Write to another table"):
        write(spark.sql(query), JdbcTable(name))
    assert "--adopt" not in (refusal := twinspark("sql", query, "--to", f"jdbc:{name}", status=1).stderr)
    assert "is written by" in refusal and served() == {"EUR": 1000}

    run_batch(pipeline("EUR", shared=True))
    run_batch(pipeline("USD", shared=True))
    assert served() == {"EUR": 1000, "USD": 1}
    run_batch(pipeline("USD"), adopt=True)
    assert served() == {"USD": 1}
    with pytest.raises(PipelineError, match="cannot be shared"):
        write(spark.sql(query), Files(tmp_path / "out", shared=True))


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_user_who_may_not_alter_a_table_writes_it_unless_it_is_anothers(request, servers, name, server, caplog):
    sink = JdbcTable(name, shared=True)
    if server == "postgres":
        run, owner, user = servers.sql, Settings(), name
        url = f"{servers.addresses['jdbc'].partition('?')[0]}?user={name}&password=pw-{name}"
        run(f"CREATE USER {user} PASSWORD 'pw-{name}'")
    else:
        mariadb = request.getfixturevalue("mariadb")
        run, owner, user = mariadb.sql, Settings(jdbc=mariadb.url), f"{name}@localhost"
        url = mariadb.url.replace("user=root", f"user={name}")
        run(f"CREATE USER {user}")
    run(f"CREATE TABLE {name} (id bigint PRIMARY KEY, n bigint, twinspark_rank bigint)")
    run(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {user}")

    opened(sink, Settings(jdbc=url), "a").create()
    assert "may not alter the table" in caplog.text

    opened(sink, owner, "b").create()
    with pytest.raises(ServerError, match="as a user who may"):
        opened(sink, Settings(jdbc=url), "a").create()
