"""Useful beside a pipeline, and unknown to it."""
