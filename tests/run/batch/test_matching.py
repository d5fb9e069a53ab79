"""Which of the topic's records history has, where the sources or the steps make that hard to tell."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from pyspark.sql import functions as F

from support.commands import twinspark, write_job
from support.servers import avro_body, eventually, framed
from twinspark import Files, JdbcTable, Pipeline, Stream, Topic, audit, run_batch, run_stream, steps
from twinspark.errors import CheckpointError, DataError, PartialDataError, PipelineError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]
SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
DEDUPLICATE = steps.deduplicate("id", time="at")
PLACE = {"_partition": "int", "_offset": "bigint"}


def paid(id, amount, at="20T10:00:00", **others):
    return {"id": id, "currency": "EUR", "amount": amount, "at": f"2025-01-{at}Z"} | others


A, B, C = paid("a", 1), paid("b", 500, "20T11:00:00"), paid("c", 2, "20T12:00:00")


class World:
    def __init__(self, servers, name):
        self.servers, self.name, self.table = servers, name, f"{name}_history"
        servers.create_topic(name, 1)

    def history(self, *rows, **types):
        types = {"id": "text", "currency": "text", "amount": "numeric(18,2)", "at": "timestamptz"} | types
        self.servers.sql(f"CREATE TABLE {self.table} ({', '.join(map(' '.join, types.items()))})")
        self.archive(*rows)

    def archive(self, *rows):
        for row in rows:
            self.servers.sql(f"INSERT INTO {self.table} ({', '.join(row)}) VALUES %s", tuple(row.values()))

    def delete(self, id):
        self.servers.sql(f"DELETE FROM {self.table} WHERE id = %s", id)

    def send(self, *records, **message):
        self.servers.produce_bytes(self.name, [json.dumps(each).encode() for each in records], partition=0, **message)

    def pipeline(self, *chosen, **options):
        places = {"history": JdbcTable(self.table), "live": Topic(self.name), "sinks": [JdbcTable(self.name)]}
        return Pipeline(self.name, steps=chosen, max_rejects=5, **places | options)

    def served(self):
        rows = self.servers.sql(f"SELECT * FROM {self.name}")
        return [row["sum_amount"] for row in sorted(rows, key=lambda row: row.get("window_start", 0))]

    def after_a_batch(self, pipeline, **options):
        run_batch(pipeline, **options)
        return self.served()


@pytest.fixture
def world(servers, name):
    return World(servers, name)


def only_good(frame):
    return frame.where("status = 'good'")


@pytest.mark.parametrize(
    "before",
    [
        [only_good, steps.parse_timestamp("at")],
        [steps.filter("status = 'good'"), steps.derive("id", "upper(id)")],
        [only_good, steps.select("currency", "amount", "at"), steps.parse_timestamp("at")],
    ],
    ids=["a function", "a filter before the key is made", "the key is dropped"],
)
def test_a_row_that_the_steps_drop_still_hides_the_topics_copy(world, before):
    world.history(B | {"status": "void"}, C | {"status": "good"}, at="text", status="text")
    world.send(B | {"status": "good"}, C | {"status": "good"})

    assert world.after_a_batch(world.pipeline(*before, DAILY, key="id")) == [2]


def test_a_function_that_makes_the_key_comes_first_and_may_not_drop_rows(world):
    world.history(B | {"id": "B", "status": "void"}, C | {"id": "C", "status": "good"}, status="text")
    world.send(*(each | {"status": "good"} for each in (A, B, C)))
    capitals = steps.sql("SELECT upper(id) AS id, currency, amount, status FROM input")

    with pytest.raises(PipelineError, match="Put it after"):
        run_batch(world.pipeline(only_good, capitals, SUM, key="id"))
    assert world.after_a_batch(world.pipeline(capitals, only_good, SUM, key="id")) == [3]


def test_keys_meet_across_types_and_precisions(world):
    world.history(paid(12345678, 100), paid(7, 1), id="float8")
    world.send(paid("12345678", 100, "20T10:00:00.250"), paid("007", 1), paid("7", 20, "20T10:00:01"), paid(None, 9))

    pipeline = world.pipeline(DAILY, key=["id", "at"])
    assert (run_batch(pipeline).counts.rejected, world.served()) == (1, [121])
    assert audit(pipeline).agrees


def test_a_key_of_several_fields_meets_its_json_in_our_own_archive(servers, world):
    schema = {
        "type": "record",
        "name": "k",
        "fields": [{"name": "shop", "type": "string"}, {"name": "no", "type": "long"}],
    }
    schema_id = servers.register(f"{world.name}-key", schema)
    world.send(B, key=framed(schema_id, avro_body(schema, {"shop": "s", "no": 1})))
    run_batch(Pipeline(f"{world.name}_archiving", live=Topic(world.name), sinks=[JdbcTable(world.table)]))
    world.send(C, key=framed(schema_id, avro_body(schema, {"shop": "s", "no": 2})))

    assert world.after_a_batch(world.pipeline(SUM, key="_key")) == [502]


def test_a_new_key_undoes_a_wrong_match_when_asked(world):
    world.history(paid("by hand", 7))
    world.send(paid("a", 100))
    assert world.after_a_batch(world.pipeline(SUM, handover="at")) == [7]  # taken for a correction

    with pytest.raises(PartialDataError, match=r"1 record .*\n.*count them from the topic: --allow-partial"):
        run_batch(keyed := world.pipeline(SUM, handover="at", key="id"))
    assert world.after_a_batch(keyed, allow_partial=True) == world.after_a_batch(keyed) == [107]


def test_a_deletion_outlives_a_new_query_and_a_new_name_asks(world):
    world.history(A, B, C)
    world.send(A, B, C)
    run_batch(pipeline := world.pipeline(SUM, key="id"))
    world.delete("b")
    run_batch(pipeline)

    assert world.after_a_batch(replace(pipeline, history=JdbcTable(query=f"SELECT * FROM {world.table}"))) == [3]
    with pytest.raises(PartialDataError, match="removed from it on purpose"):
        run_batch(replace(pipeline, name=f"{world.name}_renamed"), adopt=True)


def test_a_backfill_remembers_what_it_saw_even_as_the_first_run(world):
    day = {"since": "2025-01-20", "until": "2025-01-21"}
    world.history(A, B, C, paid("later", 30, "25T10:00:00"))
    world.send(A, B, C)
    run_batch(pipeline := world.pipeline(DAILY, key="id"), **day)
    world.delete("b")
    world.send(paid("missed", 4000), archived := paid("d", 10))
    world.archive(archived)
    assert world.after_a_batch(pipeline, **day) == [4013]

    world.servers.delete_records(world.name, before=4)
    with pytest.raises(PartialDataError, match="an earlier batch counted"):
        run_stream(pipeline, once=True)  # no batch has written the other days
    world.archive(paid("missed", 4000))
    run_stream(pipeline, once=True)
    assert world.served() == [4013, 30]


def test_a_mended_copy_counts_though_history_has_its_rejected_original(world):
    world.history(A, B | {"amount": None})
    world.send(A, B | {"amount": None}, B)

    pipeline = world.pipeline(steps.required("amount"), DEDUPLICATE, SUM)
    assert world.after_a_batch(pipeline) == [501]
    assert audit(pipeline).agrees


def test_a_gap_is_found_again_until_it_is_forgotten(world):
    world.history(paid("old", 100, "10T10:00:00"))
    world.send(A)
    pipeline = world.pipeline(SUM, key="id", handover="at")

    assert world.after_a_batch(pipeline, allow_partial=True) == [101]
    with pytest.raises(PartialDataError, match="begins 10 days"):
        run_batch(pipeline)
    assert world.after_a_batch(pipeline, allow_partial=True, prune=True) == world.after_a_batch(pipeline) == [101]


def test_a_record_of_which_history_has_only_some_rows_is_refused(world):
    world.history(paid("a", 100, line=1), line="int")
    world.send({"id": "a", "currency": "EUR", "lines": [{"line": 1, "amount": 100}, {"line": 2, "amount": 20}]})
    lines = steps.custom(lambda frame: frame.select("id", "currency", F.inline("lines")), effect="multiplies")

    with pytest.raises(DataError, match="only some of those rows"):
        run_batch(world.pipeline(SUM, key=["id", "line"], live=Topic(world.name, steps=[lines])))


def test_an_archive_with_offsets_has_what_its_steps_keep_and_must_be_of_this_topic(world):
    world.history(*(each | {"_partition": 0, "_offset": n} for n, each in enumerate([A, B | {"amount": 9}])), **PLACE)
    world.send(A, B)
    without_b = JdbcTable(world.table, steps=[steps.filter("id <> 'b'")])
    assert world.after_a_batch(world.pipeline(DAILY, history=without_b)) == [501]

    world.servers.sql(f"UPDATE {world.table} SET id = 'other', at = at - interval '1 day'")
    with pytest.raises(PipelineError, match="archive of another"):
        run_batch(world.pipeline(DAILY))


def test_a_row_with_only_a_date_is_not_taken_for_a_second_equal_payment(world):
    world.history(paid("coffee", 3), at="date")
    world.send(paid("coffee", 3))
    run_batch(pipeline := world.pipeline(SUM, handover="at"))
    world.servers.delete_records(world.name, before=1)
    world.send(paid("coffee", 3, "20T15:00:00"))

    with pytest.raises(DataError, match="key="):
        run_batch(pipeline)


def test_history_is_read_once(servers, world):
    world.history(A, B | {"amount": None}, C)
    world.send(A, C, paid("d", 10))
    servers.sql(f"CREATE SEQUENCE {world.name}_reads")
    counting = JdbcTable(query=f"SELECT *, nextval('{world.name}_reads') AS n FROM {world.table}")

    assert world.after_a_batch(world.pipeline(DEDUPLICATE, SUM, history=counting)) == [13]
    assert servers.sql(f"SELECT last_value FROM {world.name}_reads") == [{"last_value": 3 + 3}]  # and for checksums


def test_the_audit_disagrees_with_a_batch_that_counts_twice_and_takes_a_range(world, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("id,currency,amount,at\na,EUR,1,2025-01-20 10:00:00\nz,EUR,7,2025-01-19 10:00:00\n")
    world.send(A)
    monkeypatch.setattr("twinspark.run.batch.match.marked", lambda live, had: live.frame)
    pipeline = world.pipeline(DAILY, key="id", history=Files(str(tmp_path)))
    assert world.after_a_batch(pipeline) == [7, 2]

    assert [each.kind for each in audit(pipeline).differences] == ["different"]
    before = audit(pipeline, until="2025-01-20")
    assert (before.agrees, list(before.compared.values())) == (True, [1])


def test_a_dry_run_prints_the_plan(world, tmp_path):
    world.history(A)
    world.send(A, B)
    places = {
        "history": f"JdbcTable('{world.table}')",
        "live": f"Topic('{world.name}')",
        "sinks": f"[JdbcTable('{world.name}')]",
    }
    job = write_job(
        tmp_path, name=repr(world.name), key="'id'", steps="[steps.aggregate(by='currency', sum='amount')]", **places
    )

    assert "2 offsets: the records that history lacks" in twinspark("batch", job, "--dry-run").stderr
    assert "run a batch first: it needs history" in twinspark("stream", job, "--dry-run").stderr
    twinspark("batch", job)
    assert "2 offsets: the baseline of" in twinspark("stream", job, "--dry-run").stderr


def test_a_running_stream_finishes_a_batch_that_was_killed(servers, world, monkeypatch):
    world.history(paid("old", 1000, "10T10:00:00"), A)
    world.send(A)
    with Stream(pipeline := world.pipeline(DAILY, key="id")) as stream:
        servers.sql(f"UPDATE {world.table} SET amount = 170 WHERE amount = 1000")
        servers.sql(f"ALTER TABLE {world.name} ADD CONSTRAINT killed CHECK (sum_amount <> 170)")
        with pytest.raises(DataError, match="killed"):
            run_batch(pipeline)
        servers.sql(f"ALTER TABLE {world.name} DROP CONSTRAINT killed")
        monkeypatch.setattr("twinspark.model.stored._LONGEST_WRITE", timedelta())

        eventually(lambda: stream.wait(0.2) or world.served()[0] == 170)
    assert world.served() == [170, 1]


def test_new_steps_fence_off_a_stream_that_does_not_aggregate(world):
    world.send(A)
    old = world.pipeline(history=None, sinks=[JdbcTable(world.name, key="id")])
    run_stream(old, once=True)
    run_batch(replace(old, steps=[steps.derive("amount", "amount * 2")]))

    with pytest.raises(CheckpointError, match="other steps"):
        run_stream(old, once=True)
