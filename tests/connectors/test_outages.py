from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import twinspark, twinspark_json, write_job
from support.mariadb import free_port
from support.payments import counts, pay, totals
from support.servers import eventually
from twinspark import CassandraTable, Files, Pipeline, Settings, Stream, Topic, aggregation, read, run_batch, run_stream
from twinspark.config.home import ServerRecord
from twinspark.errors import CheckpointError, ServerError
from twinspark.tools.stack import control

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]


@pytest.mark.parametrize(
    ("source", "option", "address", "named"),
    [
        ("{}", "--kafka", "127.0.0.1:{}", "Kafka at"),
        ("{}", "--registry", "http://127.0.0.1:{}", "schema registry at"),
        ("{}", "--cassandra", "127.0.0.1:{}", "Cassandra at"),
        ("jdbc:{}", "--jdbc", "jdbc:postgresql://127.0.0.1:{}/db", "PostgreSQL at"),
        ("jdbc:{}", "--jdbc", "jdbc:mariadb://127.0.0.1:{}/db", "cannot read"),
    ],
)
def test_a_server_that_is_down_is_named(servers, name, source, option, address, named):
    pay(servers, name, ("EUR", "1"))
    address = address.format(free_port())

    failed = twinspark(
        "aggregate", source.format(name), "--count", "--to", f"cassandra:{name}.t", option, address, status=1
    )

    assert named in failed.stderr and address in failed.stderr
    assert failed.stdout == ""


def test_a_registry_outage_is_never_a_reject(guarded, name):
    pay(guarded.servers, name, ("EUR", "1"))
    pipeline, settings = aggregation(name, sum="amount", live=True), Settings(config=guarded.config())
    try:
        guarded.front.outage = 404  # as a proxy answers
        with pytest.raises(ServerError, match="schema registry"):
            run_batch(pipeline, settings=settings)
        guarded.front.outage = 503
        with pytest.raises(ServerError, match="schema registry"):
            run_stream(pipeline, once=True, settings=settings)
    finally:
        guarded.front.outage = None

    assert run_stream(pipeline, once=True, settings=settings).counts.as_dict() == counts(1, 1)


def test_a_checkpoint_is_refused_on_another_cluster_with_the_same_topic(servers, guarded, name):
    for cluster in (servers, guarded.servers):
        pay(cluster, name, ("EUR", "1"))
    pipeline = aggregation(name, sum="amount", live=True)
    run_stream(pipeline, once=True)

    with pytest.raises(CheckpointError, match=r"Kafka cluster.*\n.*--rebuild"):
        Stream(pipeline, settings=Settings(config=guarded.config()))


def test_rejects_are_listed_from_the_cluster_that_holds_the_history(servers, guarded, name, tmp_path):
    for cluster in (servers, guarded.servers):
        pay(cluster, name, ("EUR", "1"))
    guarded.servers.produce_bytes(name, [b"garbage"])
    addresses = guarded.servers.addresses
    (config := tmp_path / "twinspark.toml").write_text(
        "".join(f'[connections.archive.{kind}]\naddress = "{addresses[kind]}"\n' for kind in ("kafka", "registry"))
    )
    sources = {"history": f"Topic('{name}', connection='archive')", "live": f"Topic('{name}')"}
    job = write_job(tmp_path, name=repr(name), **sources, sinks=f"[Topic('{name}_out')]", max_rejects=1)

    twinspark("batch", job, "--config", config)

    assert len(twinspark_json("rejects", job, "--config", config)["rows"]) == 1


def test_kafka_is_named_when_it_stops_under_a_stream_that_joins_a_table(servers, guarded, name):
    servers.sql(f"CREATE TABLE {name} AS SELECT 'EUR' AS currency, 1.5 AS rate")
    pay(guarded.servers, name, ("EUR", "1"))
    pipeline = Pipeline(name, live=Topic(name), steps=[lambda frame: frame.join(read(f"jdbc:{name}"), "currency")])

    try:
        with Stream(pipeline, settings=Settings(config=guarded.config())) as stream:
            eventually(lambda: stream.wait(0.1) or stream.counts.read == 1)
            control.stop(guarded.kafka.name)
            with pytest.raises(ServerError, match=r"^Kafka is unreachable"):
                eventually(lambda: stream.wait(0.1))
    finally:
        control.start(guarded.kafka)


def test_servers_killed_under_a_stream_lose_nothing(guarded, name):
    pipeline = aggregation(name, by="currency", sum="amount", to=f"cassandra:{name}.t", live=True)
    settings = Settings(config=guarded.config())

    def kill(service):
        record = ServerRecord.read(service.name)
        record.process().kill()
        eventually(lambda: record.process() is None)

    pay(guarded.servers, name, ("EUR", "1"))
    with Stream(pipeline, settings=settings) as stream:
        eventually(lambda: stream.wait(0.1) or stream.counts.read == 1)
        kill(guarded.kafka)
        control.start(guarded.kafka)
        kill(guarded.cassandra)
        pay(guarded.servers, name, ("EUR", "20"))
        with pytest.raises(ServerError, match=r"Cassandra failed|Kafka is unreachable"):
            eventually(lambda: stream.wait(0.1))
    control.start(guarded.cassandra)
    pay(guarded.servers, name, ("EUR", "300"))
    run_stream(pipeline, once=True, settings=settings)

    assert totals(guarded.cql(f"SELECT * FROM {name}.t")) == {"EUR": 321}


def test_a_write_is_given_up_when_cassandra_dies_in_the_middle_of_it(guarded, spark, name, tmp_path):
    spark.range(300_000).selectExpr("id", "id AS amount").write.parquet(str(tmp_path / "rows"))
    pipeline = Pipeline(name, history=Files(tmp_path / "rows"), sinks=[CassandraTable(f"{name}.t", key="id")])

    def has_rows():
        tables = guarded.cql("SELECT * FROM system_schema.tables WHERE keyspace_name = %s", name)
        return tables and guarded.cql(f"SELECT * FROM {name}.t LIMIT 1")

    with ThreadPoolExecutor() as threads:
        batch = threads.submit(run_batch, pipeline, settings=Settings(config=guarded.config()))
        eventually(lambda: batch.done() or has_rows())
        record = ServerRecord.read(guarded.cassandra.name)
        record.process().kill()
        try:
            failure = batch.exception(timeout=150)
        finally:
            eventually(lambda: record.process() is None)
            control.start(guarded.cassandra)

    assert isinstance(failure, ServerError) and "Cassandra" in str(failure)
    eventually(lambda: not spark.sparkContext.statusTracker().getActiveStageIds())
