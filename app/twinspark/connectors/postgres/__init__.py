"""PostgreSQL, where it differs from other JDBC databases."""
