"""MariaDB and MySQL, as a sink."""
