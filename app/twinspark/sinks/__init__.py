"""Kafka, Cassandra and databases: checked first, then written, with a rank that decides who wins a row."""
