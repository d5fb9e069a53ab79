"""A batch reads what has changed, keeps what its sources have lost, and says what it changed."""

import shutil
import stat
from dataclasses import replace
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from support.commands import twinspark, twinspark_json, write_job
from support.payments import incomplete, pay, totals, utc
from support.platforms import HAS_ICEBERG
from support.servers import eventually
from twinspark import Files, JdbcTable, Pipeline, Settings, SparkTable, Topic, audit, run_batch, run_stream, steps
from twinspark.config.home import home
from twinspark.errors import PartialDataError, TooManyRejectsError

pytestmark = pytest.mark.usefixtures("spark")
slow = pytest.mark.slow
SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
DEDUPLICATE = steps.deduplicate("amount", time="at")
WEEK = [(100, f"0{day} 10:00") for day in range(1, 8)]


class World:
    def __init__(self, servers, name):
        self.servers, self.name, self.table = servers, name, f"{name}_history"
        servers.sql(f"CREATE TABLE {self.table} (currency text, amount numeric(18,2), at timestamptz, note text)")

    def archive(self, *payments):
        for amount, at in payments:
            self.servers.sql(f"INSERT INTO {self.table} VALUES ('EUR', %s, %s)", amount, utc(f"2025-01-{at}"))

    def change(self, what, day):
        self.servers.sql(f"UPDATE {self.table} SET {what} WHERE (at AT TIME ZONE 'UTC')::date = '2025-01-{day}'")

    def delete(self, start, end):
        self.servers.sql(
            f"DELETE FROM {self.table} WHERE at >= %s AND at < %s", *(utc(f"2025-01-{at}") for at in (start, end))
        )

    def pay(self, *payments):
        pay(self.servers, self.name, *(("EUR", str(n), f"2025-01-{at}") for n, at in payments), partition=0)

    def rates(self, *rows):
        table = f"{self.name}_rates"
        self.servers.sql(f"CREATE TABLE IF NOT EXISTS {table} (currency text, since date, rate int); TRUNCATE {table}")
        for row in rows:
            self.servers.sql(f"INSERT INTO {table} VALUES %s", row)
        return JdbcTable(table)

    def pipeline(self, *chosen, **options):
        places = {"history": JdbcTable(self.table), "sinks": [JdbcTable(self.name)]}
        return Pipeline(self.name, steps=chosen, **places | options)

    def of_topic(self, *chosen):
        return self.pipeline(*chosen, history=None, live=Topic(self.name))

    def served(self):
        rows = self.servers.sql(f"SELECT * FROM {self.name}")
        return [row["sum_amount"] for row in sorted(rows, key=lambda row: (row.get("window_start"), row["currency"]))]

    def after_a_batch(self, pipeline, **options):
        """How many records it has read, and what is then served."""
        return run_batch(pipeline, **options).counts.read, self.served()


@pytest.fixture
def world(servers, name):
    return World(servers, name)


def test_a_batch_reads_the_changed_day_and_says_what_it_changed(world, tmp_path):
    world.archive(*WEEK)
    daily = "[steps.aggregate(by='currency', sum='amount', window='1 day', time='at')]"
    places = {"history": f"JdbcTable('{world.table}')", "sinks": f"[JdbcTable('{world.name}')]"}
    job = write_job(tmp_path, name=repr(world.name), steps=daily, **places)
    twinspark("batch", job)
    world.change("amount = 105", "01")

    dry = twinspark_json("batch", job, "--dry-run")
    assert world.served() == [100] * 7
    done = twinspark("batch", job)

    [change] = dry["changes"]
    assert (change["old"], change["new"]) == ({"sum_amount": "100.00"}, {"sum_amount": "105.00"})
    assert change["cause"].endswith("has changed (2025-01-01)") and change["cause"] in done.stderr
    assert "2025-01-01: changed" in done.stderr and "2025-01-02 to 2025-01-07: unchanged" in done.stderr
    assert "Records: 1 read" in done.stderr and world.served() == [105, *[100] * 6]
    assert twinspark_json("batch", job, "--full")["counts"]["read"] == 7
    assert stat.S_IMODE((home() / "state").stat().st_mode) == 0o700


@slow
def test_checksums_do_not_cancel(world):
    world.archive((1, "01"), (10, "02 10:00"), (20, "02 11:00"), (300, "03"))
    run_batch(pipeline := world.pipeline(steps.filter("note IS NULL AND hour(at) <> 11"), DAILY))

    world.change("amount = 30 - amount", "02")
    assert world.after_a_batch(pipeline) == (2, [1, 20, 300])
    world.archive((4, "03"), (4, "03"))
    assert world.after_a_batch(pipeline) == (3, [1, 20, 308])
    world.change("note = ''", "01")
    assert world.after_a_batch(pipeline) == (1, [20, 308])
    assert world.after_a_batch(pipeline) == (0, [20, 308])


@slow
def test_mariadb_tells_which_day_has_changed(mariadb, spark, name, tmp_path):
    mariadb.sql(f"""CREATE TABLE {name} (currency text, amount decimal(9,2), at datetime, `a note` text);
        INSERT INTO {name} VALUES ('EUR', 1, '2025-01-01', NULL), ('EUR', 10, '2025-01-02 10:00', NULL),
        ('USD', 20, '2025-01-02 23:59:59', NULL), ('EUR', 300, '2025-01-03', NULL), ('EUR', 4000, NULL, NULL)""")
    kept = steps.filter("`a note` IS NULL")
    pipeline = Pipeline(name, history=JdbcTable(name), handover="at", steps=[kept, SUM], sinks=[Files(tmp_path)])

    def after(statement):
        mariadb.sql(statement)
        result = run_batch(pipeline, settings=Settings(jdbc=mariadb.url))
        return result.counts.read, totals(result.rows)

    assert after("SELECT 1") == (5, {"EUR": 4311, "USD": 20})
    assert after(f"UPDATE {name} SET amount = 30 - amount WHERE day(at) = 2") == (2, {"EUR": 4321, "USD": 10})
    assert after(f"UPDATE {name} SET `a note` = 'NULL' WHERE amount = 300") == (1, {"EUR": 4021, "USD": 10})
    assert after(f"UPDATE {name} SET amount = 5000 WHERE at IS NULL") == (1, {"EUR": 5021, "USD": 10})
    fingerprints = JdbcTable(name).open_reader(Settings(jdbc=mariadb.url)).fingerprints(spark, "at")
    assert {part: each.rows for part, each in fingerprints.items()} == {"20089": 1, "20090": 2, "20091": 1, "": 1}


def write_day(folder, name, *payments):
    rows = [{"currency": "EUR", "amount": Decimal(f"{n}.00"), "at": utc(f"2025-01-{at}")} for n, at in payments]
    kinds = {"currency": pyarrow.string(), "amount": pyarrow.decimal128(18, 2), "at": pyarrow.timestamp("us", "UTC")}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, pyarrow.schema(kinds)), folder / f"{name}.parquet")


@slow
@pytest.mark.matrix
def test_only_the_files_of_a_changed_day_are_opened(world, tmp_path, monkeypatch):
    write_day(tmp_path, "a 100% é", (1, "01"), (20, "02"))
    write_day(tmp_path, "b", (20, "02"), (300, "02"))
    write_day(tmp_path, "c", (4000, "03"))
    run_batch(pipeline := world.pipeline(DEDUPLICATE, SUM, history=Files(tmp_path)))
    opened, load = set(), Files(tmp_path).open_reader(Settings())._load.__func__

    def spy(reader, spark, kind, root, urls, values):
        opened.update(url.rpartition("/")[2][0] for url in urls)
        return load(reader, spark, kind, root, urls, values)

    monkeypatch.setattr("twinspark.connectors.files.reader.FilesReader._load", spy)
    write_day(tmp_path, "b", (20, "02"), (305, "02"))
    assert (world.after_a_batch(pipeline), opened) == ((3, [4326]), {"a", "b"})

    write_day(tmp_path, "all", (1, "01"), (20, "02"), (20, "02"), (305, "02"))
    for name in ("a 100% é", "b"):
        (tmp_path / f"{name}.parquet").unlink()
    assert world.after_a_batch(pipeline) == (0, [4326])  # compacted


@slow
@pytest.mark.matrix
@pytest.mark.skipif(not HAS_ICEBERG, reason="Iceberg has no build for this Spark")
def test_icebergs_data_and_delete_files_tell_which_day_has_changed(world, spark):
    table = f"lake.{world.name}.history"
    spark.sql(
        f"CREATE TABLE {table} (currency string, amount decimal(18,2), at timestamp) PARTITIONED BY (days(at)) "
        "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"
    )
    rows = ", ".join(f"('EUR', {n}, timestamp'2025-01-0{day}')" for n, day in ((1, 1), (20, 2), (300, 2), (4000, 3)))
    spark.sql(f"INSERT INTO {table} VALUES {rows}")
    run_batch(pipeline := world.pipeline(DAILY, history=SparkTable(table)))

    def fingerprints():
        return SparkTable(table).open_reader(Settings()).fingerprints(spark, "at")

    before = fingerprints()
    spark.sql(f"DELETE FROM {table} WHERE amount = 20")

    assert [part for part, each in fingerprints().items() if before[part] != each] == ["20090"]
    assert world.after_a_batch(pipeline) == (1, [1, 300, 4000])


@slow
def test_a_corrected_rate_reaches_its_own_days_and_a_new_one_no_other(world):
    world.archive(*WEEK)
    rates = [("EUR", "2025-01-01", 1), ("EUR", "2025-01-03", 2), ("EUR", "2025-01-05", 1)]
    lookup = steps.lookup(world.rates(*rates), on="currency", as_of=("at", "since"))
    run_batch(pipeline := world.pipeline(lookup, steps.derive("amount", "amount * rate"), SUM, handover="at"))

    world.rates(*rates, ("EUR", "2025-01-08", 9))
    assert world.after_a_batch(pipeline) == (0, [900])
    world.rates(rates[0], ("EUR", "2025-01-03", 3), rates[2])
    result = run_batch(pipeline)
    assert (result.counts.read, world.served()) == (2, [1100])
    assert [each.cause for each in result.changes] == ["a lookup has changed (2025-01-03 to 2025-01-04)"]


@slow
def test_a_day_is_not_a_window(world):
    world.archive((1, "05 14:00"), (20, "05 16:00"), (300, "06 03:00"), (4000, "06 16:00"), (5, "20"))
    weekly = steps.aggregate(by="currency", sum="amount", window="7 days", time="at", zone="Asia/Tokyo")
    run_batch(pipeline := world.pipeline(weekly))
    world.servers.sql(f"UPDATE {world.table} SET amount = 21 WHERE amount = 20")

    assert world.after_a_batch(pipeline) == (2, [1, 4321, 5])


@slow
def test_what_may_change_by_itself_is_always_read(world):
    world.archive(*WEEK)
    rates = world.rates(("EUR", "2025-01-01", 1))

    def converted(frame):
        from twinspark import read

        return frame.join(read(rates), "currency").selectExpr("currency", "amount * rate AS amount", "at")

    run_batch(pipeline := world.pipeline(converted, SUM, handover="at"))
    world.rates(("EUR", "2025-01-01", 2))

    assert world.after_a_batch(pipeline) == (7, [1400])


@slow
def test_history_that_changes_while_it_is_read_is_read_again(world, monkeypatch):
    world.archive(*WEEK, (5, "03 11:00"))
    pipeline, reader = world.pipeline(DAILY), type(JdbcTable(world.table).open_reader(Settings()))
    take = reader.fingerprints

    def then_a_row_goes(*arguments):
        found = take(*arguments)
        world.delete("03 11:00", "04")
        return found

    with monkeypatch.context() as patch:
        patch.setattr(reader, "fingerprints", then_a_row_goes)
        run_batch(pipeline)
    world.archive((5, "03 11:00"))

    assert world.after_a_batch(pipeline)[1][2] == 105


@slow
def test_a_purge_is_kept_until_a_range_names_it_and_an_accident_is_refused(world):
    world.archive(*WEEK, (1, "02 20:00"), *[(10, "05 12:00")] * 3)
    run_batch(pipeline := world.pipeline(SUM, handover="at"))
    world.delete("01", "02 12:00")

    result = run_batch(pipeline)
    assert world.served() == [731] and any("2025-01-01 to 2025-01-02: purged" in line for line in result.plan)
    assert (found := audit(pipeline)).agrees and "purged of 2025-01-01 to 2025-01-02" in str(found)

    world.delete("05", "06")
    with pytest.raises(PartialDataError, match=r"had 4 rows of 2025-01-05, and now has 0.*\n.*--prune"):
        run_batch(pipeline)
    assert world.after_a_batch(pipeline, prune=True)[1] == [601]
    assert world.after_a_batch(pipeline, since="2025-01-01", until="2025-01-03")[1] == [401]
    assert world.after_a_batch(pipeline)[1] == [401]


@slow
def test_a_purge_of_a_table_with_no_named_time_asks_for_it(world):
    world.archive(*WEEK)
    run_batch(pipeline := world.pipeline(SUM))
    world.delete("01", "06")

    with pytest.raises(PartialDataError, match='handover="at"'):
        run_batch(pipeline)
    assert world.after_a_batch(replace(pipeline, handover="at"))[1] == [700]


@slow
@pytest.mark.parametrize("harm", ["lost", "stale", "damaged"])
def test_a_harmed_state_folder_costs_time_or_a_refusal(world, tmp_path, harm):
    world.archive(*WEEK)
    pipeline, settings = world.pipeline(SUM, handover="at"), Settings(state=(state := tmp_path / "state"))
    run_batch(pipeline, settings=settings)

    def after(change):
        shutil.copytree(state, older := tmp_path / "older")
        world.change("amount = amount + 1", "01")
        run_batch(pipeline, settings=settings)
        for file in state.rglob("*.parquet"):
            file.write_bytes(b"damaged")
        shutil.rmtree(older if harm == "damaged" else state)
        shutil.move(older, state) if harm == "stale" else shutil.rmtree(older, ignore_errors=True)
        change()
        return world.after_a_batch(pipeline, settings=settings)[1]

    assert after(lambda: world.change("amount = 110", "04")) == [711]
    with pytest.raises(PartialDataError, match="setting state"):
        after(lambda: world.delete("01", "02"))
    assert world.served() == [712]


@slow
def test_half_written_segments_are_not_used_and_old_ones_go(world, tmp_path, monkeypatch):
    world.archive(*WEEK)
    pipeline, settings = world.pipeline(SUM, handover="at"), Settings(state=tmp_path)
    run_batch(pipeline, settings=settings)
    world.change("amount = 9999", "02")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("twinspark.connectors.files.folder.Folder.write", lambda *_: 1 / 0)
        run_batch(pipeline, settings=settings)

    monkeypatch.setattr("twinspark.run.state.segment_files.DAY", 0)  # for which they would be left alone
    for amount in (101, 102, 103):
        world.change(f"amount = {amount}", "02")
        assert world.after_a_batch(pipeline, settings=settings) == (1, [600 + amount])
    [owner] = (tmp_path / world.name).iterdir()
    assert sorted(each.suffix for each in owner.iterdir()) == ["", "", ".json", ".json"]


@slow
def test_one_changed_day_opens_one_month_of_days(world, tmp_path):
    rows = "SELECT 'EUR', 1, timestamptz '2022-01-01 12:00Z' + n * interval '24 hours' FROM generate_series(0, 1099) n"
    world.servers.sql(f"INSERT INTO {world.table} {rows}")
    pipeline, settings = world.pipeline(SUM, handover="at"), Settings(state=tmp_path)
    run_batch(pipeline, settings=settings)
    month = (utc("2025-01-02") - utc("1970-01-01")).days // 32
    for folder in tmp_path.rglob("file=history-days_*"):
        shutil.rmtree(folder) if not folder.name.endswith(f"_{month}") else None
    world.change("amount = 5", "02")

    assert world.after_a_batch(pipeline, settings=settings) == (1, [1104])
    world.servers.sql(f"UPDATE {world.table} SET amount = 2 WHERE extract(day FROM at) IN (10, 20)")
    assert world.after_a_batch(pipeline, settings=settings)[1] == [1104 + 72]


@slow
def test_scattered_corrections_in_a_zone_count_once(world):
    rows = "SELECT 'EUR', 1, timestamptz '2024-01-01 06:00Z' + n * interval '12 hours' FROM generate_series(0, 599) n"
    world.servers.sql(f"INSERT INTO {world.table} {rows}")
    daily = steps.aggregate(by="currency", sum="amount", window="1 day", time="at", zone="Asia/Tokyo")
    run_batch(pipeline := world.pipeline(daily))
    world.servers.sql(
        f"UPDATE {world.table} SET amount = 2 WHERE mod((at AT TIME ZONE 'UTC')::date - '2024-01-01', 10) = 5"
    )

    assert sum(world.after_a_batch(pipeline)[1]) == 600 + 60


@slow
def test_a_backfill_forgets_only_the_days_that_it_names(world):
    world.archive(*WEEK)
    run_batch(pipeline := world.pipeline(steps.aggregate(by="currency", sum="amount", window="1 month", time="at")))
    world.delete("01", "03")
    world.change("amount = 105", "06")

    assert world.after_a_batch(pipeline, since="2025-01-06", until="2025-01-07")[1] == [705]


@slow
def test_an_expired_record_is_not_taken_for_another_of_its_second(world):
    world.archive((1, "01"), (30, "02 10:00"), (2, "02 11:00"))
    world.pay((30, "02 10:00"), (500, "02 10:00"), (2, "02 11:00"))
    run_batch(pipeline := world.pipeline(SUM, live=Topic(world.name), handover="at"))
    world.servers.delete_records(world.name, before=2)

    assert world.after_a_batch(pipeline, full=True)[1] == [533] and audit(pipeline).agrees
    world.archive((500, "02 10:00"))
    assert world.after_a_batch(pipeline)[1] == [533] and audit(pipeline).agrees


@slow
def test_a_rate_that_cannot_reach_a_baselines_records_is_a_problem(world, tmp_path):
    world.pay((1, "01"), (20, "02"))
    lookup = steps.lookup(world.rates(("EUR", "2025-01-01", 100)), on="currency", as_of=("at", "since"))
    run_batch(pipeline := world.of_topic(lookup, steps.derive("amount", "amount * rate"), SUM))
    world.servers.delete_records(world.name, before=1)
    elsewhere = Settings(state=tmp_path)

    world.rates(("EUR", "2025-01-01", 100), ("EUR", "2999-01-01", 5))
    assert world.after_a_batch(pipeline, settings=elsewhere)[1] == [2100]
    world.rates(("EUR", "2025-01-01", 1))
    for _ in range(2):
        assert "keep their old match" in incomplete(run_batch, pipeline, settings=elsewhere).problems[0]


@slow
def test_a_backfill_reaches_the_index_and_a_plain_batch_corrects_the_first_and_last_day(world):
    rows = "SELECT 'EUR', 1, timestamptz '2025-01-01 00:00Z' + n * interval '1 minute' FROM generate_series(0, 43199) n"
    world.servers.sql(f"INSERT INTO {world.table} {rows}; CREATE INDEX ON {world.table} (at); ANALYZE {world.table}")
    pipeline = world.pipeline(DAILY)

    def whole_scans():
        """A server's process reports them as it ends."""
        others = f"SELECT FROM pg_stat_activity WHERE query LIKE '%%{world.table}%%' AND pid <> pg_backend_pid()"
        eventually(lambda: not world.servers.sql(f"SELECT * FROM ({others}) s WHERE %s", True))
        return world.servers.sql("SELECT seq_scan FROM pg_stat_user_tables WHERE relname = %s", world.table)

    for day in ("01", "30", "10"):  # the last has segments to go on from
        if day == "10":
            world.servers.sql(f"UPDATE {world.table} SET amount = 2")
            assert world.after_a_batch(pipeline)[1] == [2880] * 30
            world.change("amount = 3", day)
        before = whole_scans()
        result = run_batch(pipeline, since=f"2025-01-{day}", until=f"2025-01-{int(day) + 1:02}")
        assert (result.counts.read, whole_scans()) == (1440, before)
    assert world.served()[8:11] == [2880, 4320, 2880]


@slow
def test_a_reject_is_judged_among_all_of_history_and_a_refused_day_is_not_stored(world):
    world.archive(*WEEK)
    run_batch(pipeline := world.pipeline(DAILY, max_rejects="20%"))
    world.archive((None, "08"))
    assert run_batch(pipeline).counts.rejected == 1

    world.archive((None, "09"), (None, "09"))
    for _ in range(2):
        with pytest.raises(TooManyRejectsError):
            run_batch(pipeline)


@slow
def test_a_duplicate_of_an_expired_record_does_not_count(world):
    world.pay((1, "01 10:00"), (20, "01 11:00"), (300, "09"))
    run_batch(pipeline := world.of_topic(DEDUPLICATE, DAILY))
    world.servers.delete_records(world.name, before=1)
    world.pay((1, "01 10:00"), (4000, "01 12:00"))

    result = run_batch(pipeline)
    assert (result.counts.read, world.served()) == (2, [4021, 300])
    assert [each.cause for each in result.changes] == ["records came late (2025-01-01)"]
    assert world.after_a_batch(pipeline, full=True) == (4, [4021, 300]) and audit(pipeline).agrees


@slow
@pytest.mark.matrix
def test_stretches_that_retention_has_not_touched_are_computed_again(world):
    world.pay(*[(1, "01")] * 20_000)
    run_batch(pipeline := world.of_topic(SUM))
    world.pay(*[(1, "01")] * 1000)
    assert world.after_a_batch(pipeline) == (1000, [21_000])
    world.servers.delete_records(world.name, before=18_000)

    assert world.after_a_batch(pipeline, full=True) == (21_000 - 18 * 1024, [21_000])
    assert audit(pipeline).agrees


@slow
def test_what_only_a_stream_has_read_outlives_the_topic(world):
    world.pay((1000, "01"))
    run_stream(pipeline := world.of_topic(SUM), once=True)
    world.pay((200, "02"))
    run_stream(pipeline, once=True)
    world.servers.admin.delete_topics([world.name])[world.name].result()
    eventually(lambda: world.name not in world.servers.topics())
    world.pay((5, "03"))

    assert world.after_a_batch(pipeline)[1] == [1205] and audit(pipeline).agrees
    with pytest.raises(PartialDataError, match="only their segments have"):
        run_batch(replace(pipeline, steps=[steps.derive("amount", "amount * 2"), SUM]))
    with_another_sink = replace(pipeline, sinks=[*pipeline.sinks, Topic(f"{world.name}_out")])
    run_stream(with_another_sink, once=True, rebuild=True)
    assert world.after_a_batch(with_another_sink)[1] == [1205]


@slow
def test_the_oldest_row_that_moves_is_not_taken_for_purged(world):
    world.archive(*WEEK)
    world.servers.sql(f"UPDATE {world.table} SET note = at::text")
    world.servers.produce_bytes(
        world.name, [b'{"note": "x", "currency": "EUR", "amount": 5, "at": "2025-01-07T11:00:00Z"}']
    )
    run_batch(pipeline := world.pipeline(SUM, live=Topic(world.name), key="note", handover="at"))
    world.change("at = at + interval '6 days'", "01")

    with pytest.raises(PartialDataError, match="may have moved"):
        run_batch(pipeline)
    assert world.after_a_batch(pipeline, prune=True)[1] == world.after_a_batch(pipeline)[1] == [705]


@slow
def test_an_oldest_row_that_the_sources_own_filter_drops_is_a_correction(world):
    world.archive(*WEEK, (5, "02 12:00"))
    history = JdbcTable(world.table, steps=[steps.filter("note IS NULL")])
    run_batch(pipeline := replace(world.pipeline(SUM, handover="at"), history=history))
    world.change("note = 'void'", "01")

    assert world.after_a_batch(pipeline)[1] == [605] and audit(pipeline).agrees
    world.delete("01", "03")
    assert world.after_a_batch(pipeline)[1] == [605]


@slow
def test_the_newest_window_does_not_stand_still_unnoticed(world):
    monthly = steps.aggregate(by="currency", sum="amount", window="1 month", time="at")
    world.archive(*WEEK)
    run_batch(world.pipeline(monthly))
    world.delete("01", "03")
    world.archive((1000, "08"))

    changed = world.pipeline(steps.filter("amount > 0"), monthly)
    assert "backfill those windows" in incomplete(run_batch, changed).problems[0]
    run_batch(changed, since="2025-01-01", until="2025-02-01", allow_partial=True)
    assert world.served() == [1500]
