"""The servers as Python sees them: metadata, schemas and DDL. Rows that pass through Spark never come here."""

# Short enough that a run names an unreachable server well within 20 seconds.
TIMEOUT_SECONDS = 8
