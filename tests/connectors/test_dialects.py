"""The JDBC dialects against real servers, from a JVM whose zone is not UTC and has daylight saving."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from pyspark.sql import functions as F

import twinspark
from support.hive import hive_sql
from support.lenses import DRIVER, build_thin_driver, mariadb_driver
from support.platforms import SPARK
from twinspark import JdbcTable, Settings, aggregate
from twinspark.spark.versions.installed import spark_home

PREFIXES = "spark.twinspark.backtickPrefixes"
CATALOG = "org.apache.spark.sql.execution.datasources.v2.jdbc.JDBCTableCatalog"
NEW_YORK_GAP = "2024-03-10 02:30:00.000001"
MONEY = Decimal("12345678901234567890.123456789012345678")
TRICKY = 'it\'s \\ `a` "b" 100%_ ${env:HOME} ? é😀'
ODD = "a `b`.c's? ü"
CITIES = ["Oslo", "oslo", "Oslo ", "Öslo", TRICKY, "", None]  # ids 1 to 7
COLUMNS = "id, city, amount, paid, day, moment, ratio, raw, `a ``b``.c's? ü`"

pytestmark = pytest.mark.slow


def sample_rows(text):
    """Row n has amount n.000000000000000001, day n and microsecond n. The last row is null but for its id."""
    rows = [
        f"({n}, {text(city.encode().hex())}, {n}.000000000000000001, {n % 2 == 1}, DATE '2024-03-0{n}',"
        f" TIMESTAMP '2024-03-10 02:30:00.00000{n}', {n}.1E0, X'0{n}FF', {n * 10})"
        for n, city in enumerate(CITIES[:-1], start=1)
    ]
    return ", ".join([*rows, f"(7{', NULL' * 8})"])


@pytest.fixture(scope="module", autouse=True)
def host_in_new_york(spark):
    zones = spark._jvm.java.util.TimeZone
    before = zones.getDefault()
    zones.setDefault(zones.getTimeZone("America/New_York"))
    yield
    zones.setDefault(before)


class Source:
    def __init__(self, spark, url, **options):
        self.spark, self.options = spark, {"url": url, **options}

    def read(self, **options):
        return self.spark.read.format("jdbc").options(**self.options, **options).load()

    def append(self, frame, table, **options):
        frame.write.format("jdbc").options(**self.options, dbtable=table, **options).mode("append").save()

    def table(self, table, **options):
        catalog = f"c{uuid.uuid4().hex}"
        self.spark.conf.set(f"spark.sql.catalog.{catalog}", CATALOG)
        for option, value in (self.options | options).items():
            self.spark.conf.set(f"spark.sql.catalog.{catalog}.{option}", str(value))
        return self.spark.table(f"{catalog}.{table}")


@pytest.fixture(scope="module")
def maria(spark, mariadb):
    mariadb.sql(f"""
        CREATE OR REPLACE TABLE sample (id INT, city VARCHAR(80), amount DECIMAL(38, 18), paid BOOLEAN, day DATE,
            moment TIMESTAMP(6) NULL, ratio DOUBLE, raw VARBINARY(4), `a ``b``.c's? ü` INT, KEY (city));
        INSERT INTO sample VALUES {sample_rows(lambda digits: f"_utf8mb4 X'{digits}'")}""")
    return Source(spark, mariadb.url)


@pytest.fixture(scope="module")
def hive(spark, hive_url):
    collation = "" if SPARK.minor == "3.5" else "COLLATE UNICODE_CI_AI"
    rows = sample_rows(lambda digits: f"CAST(X'{digits}' AS STRING) {collation}")
    view = f"CREATE OR REPLACE TEMPORARY VIEW sample ({COLUMNS}) AS VALUES {rows}"
    hive_sql(spark, hive_url, "SET spark.sql.session.timeZone=UTC", view)
    return Source(spark, hive_url)


@pytest.fixture(scope="module")
def thin_driver(spark, tmp_path_factory):
    jar = build_thin_driver(tmp_path_factory.mktemp("lenses"))
    spark.sql(f"ADD JAR '{jar}'")
    return jar


@pytest.fixture(scope="module")
def lenses(spark, mariadb, maria, thin_driver):
    url = mariadb.url.replace("mariadb", "lsql:kafka") + "&connectionTimeZone=UTC&forceConnectionTimeZoneToSession=true"
    return Source(spark, url, driver=DRIVER)


@pytest.fixture
def source(request):
    return request.getfixturevalue(request.param)


def on(*sources):
    return pytest.mark.parametrize("source", sources, indirect=True)


def rows(frame):
    """Timestamps come as text, since Python would show them in the host's zone."""
    names = [f"c{index}" for index in range(len(frame.columns))]
    kinds = [kind for _, kind in frame.dtypes]
    columns = [F.col(c).cast("string") if "timestamp" in kind else c for c, kind in zip(names, kinds, strict=True)]
    return [tuple(row) for row in frame.toDF(*names).select(columns).collect()]


def ids(frame):
    return sorted(row.id for row in frame.select("id").collect())


def plan(frame):
    return frame._jdf.queryExecution().executedPlan().toString()


@contextmanager
def server_setting(mariadb, variable, value):
    [(before,)] = mariadb.sql(f"SELECT @@GLOBAL.{variable}")
    mariadb.sql(f"SET GLOBAL {variable} = '{value}'")
    try:
        yield
    finally:
        mariadb.sql(f"SET GLOBAL {variable} = '{before}'")


@contextmanager
def extra_prefixes(spark, prefixes):
    spark.conf.set(PREFIXES, prefixes)
    try:
        yield
    finally:
        spark.conf.unset(PREFIXES)


# Reading


@on("maria", "hive", "lenses")
@pytest.mark.matrix
def test_values_and_names_arrive_exact(source):
    frame = source.read(dbtable="sample")
    found = sorted(rows(frame))
    assert frame.columns[-1] == ODD
    assert [row[1] for row in found] == CITIES
    amount = Decimal("1.000000000000000001")
    assert found[0] == (1, "Oslo", amount, True, date(2024, 3, 1), NEW_YORK_GAP, 1.1, b"\x01\xff", 10)
    assert found[6] == (7, *[None] * 8)


def test_mariadb_types(maria, mariadb, name):
    cases = [
        ("TINYINT", "-128", -128),
        ("TINYINT UNSIGNED", "255", 255),
        ("SMALLINT UNSIGNED", "65535", 65535),
        ("MEDIUMINT UNSIGNED", "16777215", 16777215),
        ("INT UNSIGNED", "4294967295", 4294967295),
        ("BIGINT UNSIGNED", "18446744073709551615", Decimal(2**64 - 1)),
        ("DECIMAL(65, 18)", str(MONEY), MONEY),
        ("FLOAT", "16777215", 16777215.0),
        ("BIT(1)", "1", True),
        ("BIT(16)", "258", b"\x01\x02"),
        ("YEAR", "2024", 2024),
        ("TIME(3)", "'-838:00:00.500'", "-838:00:00.500"),
        ("DATE", "'1000-01-01'", date(1000, 1, 1)),
        ("DATETIME(6)", "'1000-01-01 00:00:00.000001'", "1000-01-01 00:00:00.000001"),
        ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
        ("CHAR(5) CHARACTER SET latin1", "'é'", "é"),
        ("ENUM('b', 'a')", "'a'", "a"),
        ("JSON", "'[1]'", "[1]"),
        ("UUID", "'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000"),
    ]
    kinds, literals, expected = zip(*cases, strict=True)
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(kinds))
    mariadb.sql(f"CREATE TABLE {name} ({columns}); INSERT INTO {name} VALUES ({', '.join(literals)})")
    table = maria.table(name)
    assert rows(table) == [expected]
    assert rows(table.groupBy(table.columns).count()) == [(*expected, 1)]
    assert rows(table.agg(*map(F.max, table.columns))) == [expected]
    matching = table
    for field, value in zip(table.schema, expected, strict=True):
        matching = matching.where(F.col(field.name) == F.lit(value).cast(field.dataType))
    assert rows(matching) == [expected]
    assert rows(table.where("c10 = 24")) == []


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("BOOLEAN", "2", "tinyInt1isBit=false"),
        ("DATE", "'0000-00-00'", "no date"),
        ("DATETIME", "'2024-00-15'", "no date"),
        ("DATE", "'1582-10-10'", "would change 1582-10-10"),
        ("DECIMAL(65, 2)", "1e45", "NUMERIC_VALUE_OUT_OF_RANGE"),
    ],
)
def test_a_value_that_spark_cannot_hold_is_an_error(maria, mariadb, name, kind, value, message):
    mariadb.sql(f"CREATE TABLE {name} (v {kind}); INSERT INTO {name} VALUES ({value})")
    with pytest.raises(Exception, match=message):
        maria.read(dbtable=name).collect()


def test_hive_types_from_a_server_in_another_zone(spark, hive, hive_url):
    hive_sql(spark, hive_url, "SET spark.sql.session.timeZone=Asia/Tokyo")
    query = f"""SELECT -128Y a, 32767S b, 9223372036854775807L c, 16777215F d, {MONEY} e, DATE '1000-01-01' f,
        TIMESTAMP '{NEW_YORK_GAP}Z' g, named_struct('x', array(1)) h"""
    expected = (-128, 32767, 2**63 - 1, 16777215.0, MONEY, date(1000, 1, 1), NEW_YORK_GAP, '{"x":[1]}')
    assert rows(hive.read(query=query)) == [expected]


def test_a_hive_session_statement_is_sent_as_it_is(hive):
    frame = hive.read(query="SELECT city FROM sample WHERE id = 1", sessionInitStatement="SELECT 'why?' -- it's?")
    assert rows(frame) == [("Oslo",)]


@on("maria", "hive")
def test_timestamps_without_a_zone(source):
    frame = source.read(dbtable="sample", preferTimestampNTZ=True).select("moment")
    assert frame.dtypes == [("moment", "timestamp_ntz")]
    assert rows(frame.where(f"moment = TIMESTAMP_NTZ '{NEW_YORK_GAP}'")) == [(NEW_YORK_GAP,)]


@on("maria", "hive", "lenses")
@pytest.mark.parametrize("ending", ["LIMIT 2;", "LIMIT 2 -- it's limit 9?", "limit 2 /* ; */ ; -- done\n;"])
def test_a_query_may_end_in_a_limit_a_semicolon_or_a_comment(source, ending):
    frame = source.read(query=f"SELECT id, 'LIMIT 5; -- x' AS `limit` FROM sample ORDER BY id {ending}")
    assert sorted(rows(frame)) == [(1, "LIMIT 5; -- x"), (2, "LIMIT 5; -- x")]


@on("maria", "hive", "lenses")
def test_a_partitioned_read_gives_each_row_once(source):
    split = {"partitionColumn": "`a ``b``.c's? ü`", "lowerBound": 20, "upperBound": 50, "numPartitions": 3}
    assert ids(source.read(dbtable="sample", **split).where("id <> 2")) == [1, 3, 4, 5, 6, 7]
    options = dict(source.options)
    halves = source.spark.read.jdbc(options.pop("url"), "sample", predicates=["id < 3", "id > 5"], properties=options)
    assert ids(halves) == [1, 2, 6, 7]


# Push-down

FILTERS = [
    ("city = 'Oslo'", [1]),
    ("city <> 'Oslo'", [2, 3, 4, 5, 6]),
    ("NOT city <=> 'oslo'", [1, 3, 4, 5, 6, 7]),
    ("city IN ('Oslo ', '')", [3, 6]),
    ("city > 'Oslo' AND city < 'p'", [2, 3, 5]),
    ("city LIKE 'O%' OR city IS NULL", [1, 3, 7]),
    ("city LIKE '%lo'", [1, 2, 4]),
    (lambda: F.col("city").contains("%_ ${env:HOME} ? é😀"), [5]),
    (lambda: F.col("city") == TRICKY, [5]),
    (lambda: F.col("city") == "\\' OR 1=1 -- ", []),
    ("amount > 5 AND amount <> 6.000000000000000002", [5, 6]),
    ("paid AND day >= DATE '2024-03-03'", [3, 5]),
    ("moment < TIMESTAMP '2024-03-10 02:30:00.000003'", [1, 2]),
    ("ratio = 2.1D OR raw = X'03FF'", [2, 3]),
]


@on("maria", "hive")
@pytest.mark.parametrize(("condition", "expected"), FILTERS)
@pytest.mark.matrix
def test_a_pushed_filter_keeps_the_rows_that_spark_would(source, condition, expected):
    frame = source.table("sample").where(condition() if callable(condition) else condition)
    assert "Filter " not in plan(frame)
    assert ids(frame) == expected


@on("maria", "hive", "lenses")
def test_filters_on_a_query_with_pruned_and_reordered_columns(source):
    frame = source.read(query="SELECT * FROM sample").where("city LIKE '_slo' AND `a ``b``.c's? ü` > 10")
    assert sorted(rows(frame.select("`a ``b``.c's? ü`", "city"))) == [(20, "oslo"), (40, "Öslo")]
    assert source.read(query="SELECT city FROM sample WHERE id < 4").count() == 3


def test_text_stays_text_without_backslash_escapes(spark, maria, mariadb, name):
    with server_setting(mariadb, "sql_mode", "NO_BACKSLASH_ESCAPES,ANSI_QUOTES,ONLY_FULL_GROUP_BY"):
        matching = maria.table("sample").where(F.col("city") == TRICKY)
        assert rows(matching.groupBy("city").agg(F.sum("id"))) == [(TRICKY, 5)]
        maria.append(matching.select("city"), name)
    assert mariadb.sql(f"SELECT city FROM {name}") == [(TRICKY,)]


def test_a_filter_does_not_reach_into_the_groups_of_a_query(maria):
    groups = maria.read(query="SELECT city, SUM(id) AS total FROM sample GROUP BY city")
    assert rows(groups.where("city LIKE '%slo%' AND city <> 'oslo'").select("total")) == [(10,)]


@on("maria", "hive")
@pytest.mark.parametrize("split", [{}, {"partitionColumn": "id", "lowerBound": 1, "upperBound": 7, "numPartitions": 2}])
def test_pushed_groups_tell_case_accents_and_spaces_apart(source, split):
    totals = source.table("sample", **split).groupBy("city").agg(F.sum("amount"), F.count("*"))
    assert "PushedAggregates: [SUM(amount)" in plan(totals)
    expected = {(city, Decimal(f"{n}.000000000000000001"), 1) for n, city in enumerate(CITIES[:-1], start=1)}
    assert set(rows(totals)) == expected | {(None, None, 1)}


@on("maria", "hive")
@pytest.mark.matrix
def test_pushed_aggregates(source):
    aggregates = ["min(city)", "max(city)", "count(DISTINCT city)", "sum(id)", "min(moment)", "min(paid)", "count(day)"]
    totals = source.table("sample").where("id < 5").selectExpr(aggregates)
    assert "Aggregate(" not in plan(totals)
    assert rows(totals) == [("Oslo", "Öslo", 4, 10, NEW_YORK_GAP, False, 4)]
    assert rows(source.table("sample").where("id > 9").selectExpr("sum(id)", "count(*)")) == [(None, 0)]


@on("maria", "hive")
def test_an_average_has_sparks_digits(source):
    assert rows(source.table("sample").where("id IN (1, 2, 4)").agg(F.avg("id"))) == [(7 / 3,)]


def test_long_texts_that_differ_only_at_the_end_are_different_groups(maria, mariadb, name):
    mariadb.sql(f"CREATE TABLE {name} AS SELECT CONCAT(REPEAT('x', 70000), seq % 2) AS k, seq AS n FROM seq_1_to_4")
    totals = maria.table(name).groupBy("k").agg(F.sum("n"))
    assert sorted((key[-1], total) for key, total in rows(totals)) == [("0", 6), ("1", 4)]


@pytest.mark.parametrize("largest", [2**63 - 1, 10**38 - 1])
def test_a_sum_that_overflows_is_an_error(spark, maria, mariadb, hive, hive_url, name, largest):
    kind = "BIGINT" if largest < 2**63 else "DECIMAL(38, 0)"
    mariadb.sql(f"CREATE TABLE {name} (v {kind}); INSERT INTO {name} VALUES ({largest}), (1)")
    view = f"CREATE TEMPORARY VIEW {name} AS SELECT CAST(v AS {kind}) v FROM VALUES ({largest}), (1) t(v)"
    hive_sql(spark, hive_url, view, "SET spark.sql.ansi.enabled=false")
    try:
        for source in (maria, hive):
            with pytest.raises(Exception, match=r"OVERFLOW|OUT_OF_RANGE|does not fit|is not true"):
                source.table(name).agg(F.sum("v")).collect()
    finally:
        hive_sql(spark, hive_url, "SET spark.sql.ansi.enabled=true")


@on("maria", "hive", "lenses")
def test_limit(source):
    first = source.table("sample").select("id").limit(2)
    assert "PushedLimit: LIMIT 2" in plan(first)
    assert ids(first) == [1, 2]
    assert rows(source.table("sample").orderBy(F.desc("city")).select("city").limit(2)) == [("Öslo",), ("oslo",)]


# Writing


@on("maria", "lenses")
@pytest.mark.matrix
def test_append_creates_the_table_and_stores_exact_values(spark, mariadb, source, name):
    frame = spark.sql(
        f"""SELECT id, :text AS `a ``b``.c's? ü`, {MONEY} money, true paid, -128Y tiny, X'00FF27' raw, 0.1D ratio,
        DATE '2024-03-10' day, TIMESTAMP '{NEW_YORK_GAP}' moment, TIMESTAMP_NTZ '{NEW_YORK_GAP}' clock,
        CAST(NULL AS INT) missing FROM range(0, 3, 1, 1)""",
        {"text": TRICKY},
    )
    source.append(frame, name, batchsize=2)
    source.append(frame.where("id = 0"), name)
    stored = mariadb.sql(
        f"SELECT id, `a ``b``.c's? ü`, money, paid, tiny, HEX(raw), ratio, day, moment, clock, missing FROM {name}"
    )
    values = (TRICKY, str(MONEY), "1", "-128", "00FF27", "0.1", "2024-03-10", NEW_YORK_GAP, NEW_YORK_GAP, None)
    assert sorted(stored) == [(n, *values) for n in "0012"]


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("DECIMAL(9, 2)", "1.005", "cannot hold 1.005"),
        ("INT", "1.5D", "cannot hold 1.5"),
        ("DATETIME", f"TIMESTAMP '{NEW_YORK_GAP}'", "cannot hold 2024"),
        ("DOUBLE", "double('NaN')", "cannot store NaN"),
        ("TINYINT", "300", "Out of range"),
        ("VARCHAR(2)", "'abc'", "too long"),
    ],
)
def test_a_value_that_its_column_would_change_is_not_written(spark, maria, mariadb, name, kind, value, message):
    mariadb.sql(f"CREATE TABLE {name} (v {kind})")
    with pytest.raises(Exception, match=message):
        maria.append(spark.sql(f"SELECT explode(array(NULL, NULL, NULL, {value})) AS v"), name, batchsize=2)
    assert mariadb.sql(f"SELECT v FROM {name}") == []


@pytest.mark.matrix
def test_hive_is_read_only(spark, hive):
    with pytest.raises(Exception, match="can only be read"):
        spark.range(1).write.jdbc(hive.options["url"], "sample", mode="overwrite")
    assert ids(hive.read(dbtable="sample")) == [1, 2, 3, 4, 5, 6, 7]


# Lenses, and the choice of a dialect


def dialect(spark, url):
    return spark._jvm.org.apache.spark.sql.jdbc.JdbcDialects.get(url)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("`t`", "SELECT * FROM `t`\nLIMIT 1"),
        ("(SELECT a FROM t WHERE _vtype='AVRO' limit 1000000) q", "SELECT a FROM t WHERE _vtype='AVRO' limit 1"),
        ("(SELECT a FROM t LIMIT 5, 10; -- x) AS q", "SELECT a FROM t LIMIT 5, 1"),
        ("(SELECT 'it\\'s LIMIT 5' FROM t -- LIMIT 7) q", "SELECT 'it\\'s LIMIT 5' FROM t  \nLIMIT 1"),
        ("(SELECT `LIMIT 5`, (SELECT 1 LIMIT 2)) q", "SELECT `LIMIT 5`, (SELECT 1 LIMIT 2)\nLIMIT 1"),
        ("(SET a=1; SELECT a FROM t /* LIMIT 3 */;) q", "SET a=1; SELECT a FROM t  \nLIMIT 1"),
    ],
)
def test_lenses_schema_query_fetches_one_row(spark, table, expected):
    assert dialect(spark, "jdbc:lsql:kafka:x").getSchemaQuery(table) == expected


def test_a_pipeline_reads_from_lenses_through_its_configured_driver(lenses, mariadb, tmp_path, name):
    mariadb.sql(f"CREATE TABLE {name} (code text, n int); INSERT INTO {name} VALUES ('a', 1), ('a', 2), ('b', 4)")
    (tmp_path / "twinspark.toml").write_text(f'[jdbc]\naddress = "{lenses.options["url"]}"\ndriver = "{DRIVER}"')
    source = JdbcTable(query=f"SELECT n, code FROM `{name}`;", connection="sql")
    settings = Settings(config=tmp_path / "twinspark.toml")

    result = aggregate(source, by="code", sum="n", where="n > 1", settings=settings)

    assert list(result.tuples()) == [("a", 2), ("b", 4)]


def test_lenses_with_a_comment_inside_a_query_and_with_no_rows(lenses):
    assert ids(lenses.read(query="SELECT id FROM sample -- the first\nWHERE id = 1")) == [1]
    split = {"partitionColumn": "id", "lowerBound": 0, "upperBound": 100, "numPartitions": 2}
    assert len(ids(lenses.read(dbtable="sample", **split))) == 7
    with pytest.raises(Exception, match="columns of a query that has no rows"):
        lenses.read(query="SELECT id FROM sample WHERE id < 0")


def test_lenses_refuses_to_partition_a_query(lenses):
    split = {"partitionColumn": "id", "lowerBound": 1, "upperBound": 7, "numPartitions": 2}
    with pytest.raises(Exception, match="cannot be split"):
        lenses.read(dbtable="(SELECT id FROM sample) q", **split).collect()


@pytest.mark.matrix
def test_each_url_has_one_dialect_and_sparks_own_go_first(spark):
    expected = {
        "jdbc:mysql://h": "MySQLDialect",
        "jdbc:postgresql://h": "PostgresDialect",
        "JDBC:MariaDB://h": "MariaDbDialect",
        "jdbc:hive2://h": "HiveDialect",
        "jdbc:lsql:kafka:h": "LensesDialect",
        "jdbc:acme://h": "PrefixDialect",
    }
    with extra_prefixes(spark, "jdbc:"):
        assert {url: dialect(spark, url).getClass().getSimpleName().rstrip("$") for url in expected} == expected
    with extra_prefixes(spark, "jdbc:other:, ,"):
        assert dialect(spark, "jdbc:acme://h").getClass().getSimpleName() == "NoopDialect$"


ON_EXECUTORS = """
import json, sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
found = []
for options in json.loads(sys.argv[1]):
    frame = spark.read.format("jdbc").options(query="SELECT * FROM sample; -- all", **options).load()
    found += frame.where("id < 3 AND city = 'Oslo'").selectExpr("city", "string(amount)", "string(moment)").collect()
print(json.dumps(found))
spark.stop()
"""


@pytest.mark.matrix
def test_separate_executors_in_another_zone(maria, hive, lenses, thin_driver, tmp_path):
    acme = lenses.options | {"url": lenses.options["url"].replace("lsql:kafka", "acme")}
    jars = [Path(twinspark.__file__).parent / "_built" / "twinspark.jar", mariadb_driver(), thin_driver]
    settings = {
        PREFIXES: "jdbc:other:, JDBC:acme:",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -Duser.timezone=Asia/Tokyo",
    }
    (tmp_path / "job.py").write_text(ON_EXECUTORS)
    command = [spark_home() / "bin" / "spark-submit", "--master", "local-cluster[1,1,1024]"]
    command += ["--jars", ",".join(map(str, jars)), *(f"--conf={name}={value}" for name, value in settings.items())]
    driver = {"driver": "org.mariadb.jdbc.Driver"}
    command += ["job.py", json.dumps([maria.options | driver, hive.options, lenses.options, acme])]
    # The worker leaves its files in SPARK_HOME.
    for folder in ("bin", "jars", "python"):
        (tmp_path / folder).symlink_to(spark_home() / folder)
    environment = os.environ | {
        "SPARK_HOME": str(tmp_path),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    job = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0, job.stdout[-3000:] + job.stderr[-3000:]
    assert json.loads(job.stdout.splitlines()[-1]) == [["Oslo", "1.000000000000000001", NEW_YORK_GAP]] * 4
