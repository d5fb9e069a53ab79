"""One folder for each system, with all that is particular to it. These names are for a connector of your own."""

from twinspark.model.coverage import Coverage
from twinspark.model.sink import RANK, Output, Sink, StoredRow, Writer
from twinspark.model.source import LiveReader, LiveSource, Reader, ReadRequest, Source

__all__ = [
    "RANK",
    "Coverage",
    "LiveReader",
    "LiveSource",
    "Output",
    "ReadRequest",
    "Reader",
    "Sink",
    "Source",
    "StoredRow",
    "Writer",
]
