"""A pipeline and its opened source, compiled to one DataFrame."""
