"""Runs a pipeline: as a batch, as a stream, or both ways to compare them."""
