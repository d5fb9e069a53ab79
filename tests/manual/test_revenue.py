"""jobs/revenue.py on its sample data, against DuckDB."""

import duckdb
import pytest

from support.commands import ROOT, twinspark, twinspark_json
from support.servers import eventually

DATA, JOB = ROOT / "jobs" / "data", ROOT / "jobs" / "revenue.py"
COLUMNS = "sum_eur, count_distinct_card, p95_eur"


def by_duckdb(wrong_rate="false"):
    rows = duckdb.sql(
        f"""WITH rates AS (SELECT currency, valid_from, if({wrong_rate}, 10, 1) * rate::decimal(12,6) AS rate
                           FROM read_csv('{DATA}/fx_rates.csv', types = {{'rate': 'text'}})),
                 paid AS (SELECT * FROM read_csv('{DATA}/card_payments.csv',
                                                 types = {{'amount': 'decimal(9,2)', 'paid_at': 'timestamp'}})),
                 eur AS (SELECT country, paid_at::date AS day, card, round(amount * rate, 2) AS eur
                         FROM paid JOIN '{DATA}/merchants.csv' USING (merchant_id)
                         ASOF JOIN rates ON rates.currency = paid.currency AND paid_at >= valid_from)
            SELECT country, day, sum(eur), count(DISTINCT card), quantile_disc(eur, 0.95) FROM eur GROUP BY ALL"""
    )
    return sorted(rows.fetchall())


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_stream_batch_and_duckdb_agree_to_the_cent_also_after_a_rate_is_corrected(servers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for topic in servers.topics() & {"card_payments", "revenue.baseline"}:
        servers.admin.delete_topics([topic])[topic].result()
        eventually(lambda topic=topic: topic not in servers.topics())
    servers.sql("DROP TABLE IF EXISTS merchants, fx_rates")
    servers.cql("DROP KEYSPACE IF EXISTS finance")
    for target in ("kafka:card_payments", "jdbc:merchants", "jdbc:fx_rates"):
        twinspark("load", DATA / f"{target.partition(':')[2]}.csv", "--to", target)
    wrong = "currency = 'GBP' AND valid_from = '2026-03-04'"
    servers.sql(f"UPDATE fx_rates SET rate = rate * 10 WHERE {wrong}")

    def served():
        rows = servers.cql(f"SELECT country, window_start, {COLUMNS} FROM finance.daily_revenue")
        rows = sorted(tuple((row | {"window_start": row["window_start"].date()}).values()) for row in rows)
        in_lake = f"SELECT country, timezone('UTC', window_start)::date, {COLUMNS} FROM 'lake/daily_revenue/*.parquet'"
        assert sorted(duckdb.sql(in_lake).fetchall()) == rows
        return rows

    twinspark("stream", JOB, "--once", "--checkpoint", tmp_path / "checkpoint")
    assert served() == by_duckdb(wrong) != by_duckdb()
    twinspark("batch", JOB)
    assert served() == by_duckdb(wrong)

    servers.sql(f"UPDATE fx_rates SET rate = rate / 10 WHERE {wrong}")
    assert twinspark_json("audit", JOB, status=1)["differences"] == 2
    twinspark("batch", JOB, "--since", "2026-03-04", "--until", "2026-03-05")
    assert served() == by_duckdb()
    twinspark("stream", JOB, "--once", "--checkpoint", tmp_path / "checkpoint")
    assert served() == by_duckdb()
    twinspark("audit", JOB)
    twinspark("verify", JOB)
