"""Any database with a JDBC driver."""
