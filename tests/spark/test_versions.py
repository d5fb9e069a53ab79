"""What differs between versions of Spark and Java. The tests marked `matrix` run on each Spark."""

import os
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from support.commands import QUICK_CONF, in_own_process, write_job
from support.payments import pay, totals
from support.platforms import older_sparks
from twinspark import CassandraTable, Files, JdbcTable, Pipeline, Topic, audit, run_batch, run_stream, steps, try_steps
from twinspark.cli.jobs import load_job
from twinspark.errors import DataError, SetupError
from twinspark.spark import java
from twinspark.spark.jars import JAR, connectors, for_storage
from twinspark.spark.versions.installed import InstalledSpark, spark_home


@pytest.mark.matrix
def test_every_method_that_the_jar_calls_is_in_this_spark():
    source = Path(__file__).parents[1] / "support" / "Links.java"
    classes = ":".join(map(str, [JAR, f"{spark_home()}/jars/*", *connectors().fetch()]))

    printed = subprocess.run(["java", "-XX:TieredStopAtLevel=1", "-cp", classes, source, JAR], capture_output=True)

    assert (printed.returncode, printed.stdout) == (0, b""), printed.stderr


@pytest.mark.matrix
def test_a_bad_cast_is_a_reject_and_an_overflow_an_error(spark):
    frame = spark.sql("SELECT * FROM VALUES ('1.005'), ('x'), ('2.50'), ('1e40') AS t(amount)")
    largest = spark.sql(f"SELECT cast('{'9' * 38}' AS decimal(38,0)) AS amount FROM range(2)")

    result = try_steps([steps.cast({"amount": "decimal(18,2)"}), steps.aggregate(sum="amount")], frame)

    assert (result.rows, result.counts.rejected) == ([{"sum_amount": Decimal("2.50")}], 3)
    with pytest.raises(DataError, match="overflows"):
        try_steps([steps.aggregate(sum="amount")], largest)


@pytest.mark.matrix
@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_a_job_of_many_parts_as_batch_and_as_stream(servers, name, tmp_path):
    (rates := tmp_path / "rates.csv").write_text("currency,since,rate\nEUR,2025-01-01,1\nGBP,2025-01-01,1.17\n")
    pay(servers, name, ("EUR", "10.00", "2025-01-31 23:30"), ("gbp", "0.05", "2025-01-02"), ("XXX", "1"))
    servers.produce_bytes(name, [b"garbage"])
    measures = {"sum": "eur", "avg": "eur", "count_distinct": "currency", "percentile": {"eur": 0.5}}
    pipeline = Pipeline(
        name,
        live=Topic(name),
        steps=[
            steps.upper("currency"),
            steps.sql("SELECT * FROM input WHERE amount > 0"),
            steps.deduplicate("currency", time="at"),
            steps.lookup(Files(rates), on="currency", as_of=("at", "since")),
            steps.derive("eur", "round(amount * rate, 2)"),
            steps.aggregate(**measures, window="1 month", time="at"),
        ],
        sinks=[Topic(f"{name}_out"), CassandraTable(f"{name}.t"), JdbcTable(name), Files(tmp_path / "lake")],
        max_rejects=2,
    )

    assert run_batch(pipeline).counts.rejected == 2
    pay(servers, name, ("EUR", "10.00", "2025-01-31 23:30"), ("GBP", "1.00", "2025-01-31 23:40"))
    assert run_stream(pipeline, once=True).counts.duplicates == 1

    [row] = servers.cql(f"SELECT * FROM {name}.t")
    assert (row["sum_eur"], row["count_distinct_currency"], row["p50_eur"]) == (Decimal("11.23"), 2, Decimal("1.17"))
    assert (round(row["avg_eur"], 4), str(row["window_end"])) == (Decimal("3.7433"), "2025-02-01 00:00:00")
    assert audit(pipeline).agrees


@pytest.mark.deploy
@pytest.mark.usefixtures("spark")
def test_a_checkpoint_goes_on_under_each_newer_spark(servers, name, tmp_path):
    job = write_job(
        tmp_path,
        name=repr(name),
        live=f"Topic('{name}')",
        steps="[steps.filter('amount > 0'), steps.deduplicate('currency', time='at'),"
        " steps.aggregate(by='currency', sum='amount', count_distinct='amount')]",
        sinks=f"[JdbcTable('{name}')]",
    )
    sparks = older_sparks()
    for hour, environment in enumerate(sparks):
        pay(servers, name, ("EUR", "1", "2025-01-01 00:00"), ("EUR", f"{hour + 2}", f"2025-01-01 0{hour + 1}:00"))
        in_own_process("stream", job, "--once", *QUICK_CONF, env=environment)
    pay(servers, name, ("EUR", "1", "2025-01-01 00:00"), ("EUR", "100", "2025-01-01 12:00"))

    result = run_stream(load_job(str(job), None), once=True)

    assert (result.counts.read, result.counts.duplicates) == (2, 1)
    [row] = servers.sql(f"SELECT * FROM {name}")
    assert totals([row]) == {"EUR": 100 + sum(range(len(sparks) + 2))}
    assert row["count_distinct_amount"] == len(sparks) + 2


@pytest.mark.quick
def test_a_spark_that_is_not_supported_gets_one_message(tmp_path, monkeypatch):
    (tmp_path / "jars").mkdir()
    (jar := tmp_path / "jars" / "spark-core_2.12-3.5.2-amzn-0.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    assert InstalledSpark.find().artifact("spark-avro") == "org.apache.spark:spark-avro_2.12:3.5.2"

    jar.rename(jar.with_name("spark-core_2.12-3.4.4.jar"))
    with pytest.raises(SetupError, match=r"runs on Spark 3\.5, 4\.0, 4\.1, 4\.2 and 4\.3, and this is Spark 3\.4\.4"):
        InstalledSpark.find()


@pytest.mark.quick
def test_storage_jars_are_fetched_only_if_asked_for_and_not_brought():
    s3 = {"spark.hadoop.fs.s3a.endpoint.region": "eu-west-1"}

    assert [bundle.name for bundle in for_storage(s3)] == ["hadoop-aws"]
    assert for_storage({}) == for_storage(s3 | {"spark.jars.packages": "org.apache.hadoop:hadoop-aws:3.4.1"}) == []


@pytest.mark.quick
def test_a_java_that_fits_is_used_instead_of_the_default(tmp_path, monkeypatch):
    def fake(version):
        (program := tmp_path / version / "bin" / "java").parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        program.chmod(0o755)
        return str(program)

    old, other = fake("1.8.0"), fake("21.0.1")
    monkeypatch.setenv("JAVA_HOME", os.fspath(Path(old).parent.parent))
    monkeypatch.setattr(java, "installed_javas", lambda: [old, other])

    assert java.find_java("Spark", (17, 21)) == other
    with pytest.raises(SetupError, match=r"Cassandra needs Java 17, but .* is Java 8\.\nInstall JDK 17"):
        java.find_java("Cassandra", (17,))


@pytest.mark.matrix
def test_of_duplicates_that_differ_a_batch_keeps_the_first_of_an_archive_in_any_order(spark):
    columns = ["id % 100 AS card", "timestamp '2025-01-01' AS at", "1000 + id * 7919 % 9000 AS amount"]
    columns += ["0 AS _partition", "id AS _offset"]
    expected = sum(1000 + card * 7919 % 9000 for card in range(100))
    chosen = [steps.deduplicate("card", time="at"), steps.aggregate(sum="amount")]

    result = try_steps(chosen, spark.range(4999, -1, -1, 7).selectExpr(*columns))

    assert result.rows == [{"sum_amount": expected}]
    # A second sort would not keep the order of the first once it spills to disk.
    plan = result.frame._jdf.queryExecution().executedPlan().toString().partition("Initial Plan")[0]
    assert plan.count(" Sort [") == 1
