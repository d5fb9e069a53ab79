"""The public import path of `twinspark.tools.load`."""

from twinspark.tools.load import LoadResult, load_file

__all__ = ["LoadResult", "load_file"]
