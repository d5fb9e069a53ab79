"""Who may write a table, and how its list of writers is stored."""

import pytest

from twinspark import CassandraTable, JdbcTable, Settings
from twinspark.errors import SetupError
from twinspark.model.claims import Claim, claims_in, with_claims
from twinspark.model.ownership import Claimant

PRODUCTION = {"topic": "payments", "database": "production:5432/ledger"}
STAGING = PRODUCTION | {"database": "staging:5432/ledger"}


@pytest.mark.parametrize(
    ("first", "second", "rivals"), [(False, False, ["a"]), (True, False, ["a"]), (False, True, ["a"]), (True, True, [])]
)
def test_a_table_is_shared_only_if_both_say_so(first, second, rivals):
    claims = Claimant("a", PRODUCTION, shares=first).added_to({})
    assert Claimant("b", STAGING, shares=second).rivals(claims) == rivals


def test_only_the_kinds_of_source_that_both_have_tell_pipelines_apart():
    claims = Claimant("a", PRODUCTION, since=5, has_baseline=True).added_to({})
    topic_alone = Claimant("a", {"topic": "payments"}, since=9)

    assert topic_alone.differing_sources(claims) == [] and topic_alone.added_to(claims) == claims
    assert Claimant("a", STAGING).differing_sources(claims) == ["database"]
    assert "production" not in with_claims(None, claims)


def test_adopting_keeps_only_what_was_the_pipelines_own():
    claims = Claimant("a", PRODUCTION, since=5, has_baseline=True).added_to({"b": Claim()})

    same, moved = (Claimant("a", each, adopts=True).added_to(claims) for each in (PRODUCTION, STAGING))

    assert (list(same), same["a"].since, same["a"].has_baseline, moved["a"].has_baseline) == (["a"], 0, True, False)


def test_a_claim_of_format_1_is_shared_and_a_newer_format_is_refused():
    old = 'Ours.\ntwinspark-writers/1 {"a": 7}'
    assert claims_in(old) == {"a": Claim(7, shared=True)}
    new = with_claims(old, {"a": Claim(7)})
    assert new == 'Ours.\ntwinspark-writers/2 {"a":{"since":7}}'
    assert claims_in(f'{new}\ntwinspark-writers/1 {{"a": 8, "b": 9}}') == {"a": Claim(7), "b": Claim(9, shared=True)}
    with pytest.raises(SetupError, match="newer twinspark"):
        claims_in("twinspark-writers/3 {}")


@pytest.mark.parametrize(
    ("url", "server"),
    [
        ("postgresql://DB/ledger?user=me&password=s3cret&ssl=true", "db:5432/ledger"),
        ("postgresql://b:1,a/ledger?currentSchema=eu", "a:5432,b:1/ledger currentschema=eu"),
        ("postgresql://a/ledger?options=-c%20search_path=eu", "a:5432/ledger currentschema=eu"),
        ("postgresql:ledger", "localhost:5432/ledger"),
        ("mysql://me:s3cret@db/ledger", "db:3306/ledger"),
        ("mariadb:sequential://db/ledger?password=s3@cret", "db:3306/ledger"),
        ("sqlserver://db;databaseName=ledger;password=s3cret", "db:1433/ databasename=ledger"),
        ("oracle:thin:me/s3cret@//db:1521/ledger", "db:1521/ledger"),
        ("db2://db:50000/ledger:password=s3cret;", "db:50000/ledger"),
    ],
)
def test_a_databases_server_has_no_login_and_no_tuning(url, server):
    assert JdbcTable("t").server(Settings(jdbc=f"jdbc:{url}")) == server


def test_cassandras_server_is_its_hosts_in_order():
    assert CassandraTable("k.t").server(Settings(cassandra="b:9042, A")) == "a:9042,b:9042"
