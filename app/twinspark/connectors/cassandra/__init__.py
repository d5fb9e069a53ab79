"""Cassandra, as a sink."""
