"""Tables that someone else has made, with types and indexes of their own."""

from decimal import Decimal

import pytest

from twinspark import JdbcTable, Settings, aggregate, write
from twinspark.errors import DataError, SchemaError, ServerError

pytestmark = pytest.mark.usefixtures("spark")


def test_padded_text_is_read_without_its_padding(servers, name):
    servers.sql(f"CREATE TABLE {name} (status char(8), amount numeric(9,2))")
    servers.sql(f"INSERT INTO {name} VALUES ('paid', 12.50), ('PAID', 7.25), ('void', 100)")

    assert aggregate(JdbcTable(name), sum="amount", where="lower(status) <> 'void'").rows == [{"sum_amount": 19.75}]


def test_a_covering_index_a_schema_and_the_kind_of_server_in_the_url(servers, spark, name):
    servers.sql(f"CREATE SCHEMA {name}; CREATE TABLE {name}.t (id int, n int, UNIQUE (id) INCLUDE (n))")

    def settings(kind):
        return Settings(
            jdbc=f"{servers.addresses['jdbc']}&currentSchema={name}&targetServerType={kind}&password={servers.password}"
        )

    for n in (1, 2):
        write(spark.sql(f"SELECT 1 AS id, {n} AS n"), "jdbc:t", settings=settings("primary"))

    assert servers.sql(f"SELECT id, n FROM {name}.t") == [{"id": 1, "n": 2}]
    with pytest.raises(ServerError, match="not read-only"):
        write(spark.sql("SELECT 1 AS id"), "jdbc:t", settings=settings("secondary"))


def test_cassandras_collections_and_user_types_are_written_and_a_counter_is_refused(servers, spark, name):
    servers.cql(f"CREATE TYPE tests.{name} (city text, fee decimal, since date)")
    kinds = f"tags frozen<list<text>>, tills set<int>, fees map<text, decimal>, shop frozen<{name}>"
    kinds += f", past frozen<list<frozen<{name}>>>"
    servers.cql(f"CREATE TABLE tests.{name} (id int PRIMARY KEY, {kinds})")
    servers.cql(f"CREATE TABLE tests.{name}_c (id int PRIMARY KEY, n counter)")
    shop = "named_struct('fee', 0.25, 'City', 'Oslo')"
    rows = f"""SELECT 1 AS id, array({{}}) AS tags, array(2L, 1L, 2L) AS tills, map('a', 1.10) AS fees, {shop} AS shop,
               slice(array({shop}), 1, 0) AS past"""

    for tags in ("'x', 'y'", "'z'"):
        result = write(spark.sql(rows.format(tags)), f"cassandra:tests.{name}", provisional=True)

    [row] = servers.cql(f"SELECT * FROM tests.{name}")
    assert (row["tags"], list(row["tills"]), dict(row["fees"]), row["past"]) == (
        ["z"],
        [1, 2],
        {"a": Decimal("1.10")},
        [],
    )
    assert tuple(row["shop"]) == ("Oslo", Decimal("0.25"), None)
    assert result.writes[0].applied == 1
    with pytest.raises(DataError, match="tags holds a null"):
        write(spark.sql(rows.format("'x', NULL")), f"cassandra:tests.{name}")
    with pytest.raises(SchemaError, match="would count twice"):
        write(spark.sql("SELECT 1 AS id, 1 AS n"), f"cassandra:tests.{name}_c")


def test_a_row_that_is_too_large_for_cassandra_gives_the_servers_reason(servers, spark, name):
    rows = spark.sql("SELECT id, repeat('x', 20000000 + CAST(id AS int)) AS note FROM range(1)")

    with pytest.raises(ServerError, match="exceeds allowed maximum"):
        write(rows, f"cassandra:tests.{name}", key=["id"])
