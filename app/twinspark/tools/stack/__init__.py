"""Real Kafka, schema registry, Cassandra and PostgreSQL servers on loopback, with no Docker."""

from twinspark.tools.stack.control import SERVICES, down, status, up

__all__ = ["SERVICES", "down", "status", "up"]
