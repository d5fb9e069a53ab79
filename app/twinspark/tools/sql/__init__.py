"""SQL over topics, and the server that offers it over JDBC."""
