"""The public import path of `twinspark.tools.samples`."""

from twinspark.tools.samples import PAYMENT_SCHEMA, READING_SCHEMA, payments, produce, readings

__all__ = ["PAYMENT_SCHEMA", "READING_SCHEMA", "payments", "produce", "readings"]
