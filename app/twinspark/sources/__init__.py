"""Kafka topics and database tables: a description in, a DataFrame out."""
