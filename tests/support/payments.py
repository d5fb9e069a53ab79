"""Small payments and readings, and the pipelines over them that many tests share."""

from datetime import datetime
from decimal import Decimal

import pytest

from support.servers import avro_body, framed
from twinspark import IncompleteError
from twinspark.backports import UTC


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": kind} for n, kind in fields.items()]}


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


MOMENT = {"type": "long", "logicalType": "timestamp-micros"}
PAYMENT = record("payment", currency=["null", "string"], amount=["null", decimal(18, 2)], at=MOMENT)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def payment(currency, amount, at="2025-01-01 10:00"):
    return {"currency": currency, "amount": None if amount is None else Decimal(amount), "at": utc(at)}


def pay(servers, topic, *payments, **message):
    """Each payment is (currency, amount) or (currency, amount, time)."""
    return servers.produce(topic, PAYMENT, [payment(*each) for each in payments], **message)


def payment_bytes(schema_id, *fields):
    return framed(schema_id, avro_body(PAYMENT, payment(*fields)))


def totals(rows, key="currency", total="sum_amount"):
    return {row[key]: Decimal(row[total]) for row in rows}


def incomplete(run, *arguments, **options):
    """The result of a run that must know of wrong rows."""
    with pytest.raises(IncompleteError) as raised:
        run(*arguments, **options)
    return raised.value.result


def written(sink, applied):
    return {"sink": sink, "applied": applied, "not_applied": 0, "unchecked": 0, "reasons": []}


def counts(read, kept, **dropped):
    return (
        {"read": read, "kept": kept}
        | dict.fromkeys(["filtered", "duplicates", "late", "tombstones", "rejected"], 0)
        | dropped
    )
