"""The session, its jars, errors from the JVM, and small expressions that all layers share."""
