"""A source that is only a DataFrame."""

from pyspark.sql import DataFrame, SparkSession

from twinspark.config.settings import Settings
from twinspark.model.source import Reader, ReadRequest


class GivenFrame(Reader):
    """A frame that is there already, as a source and as its own reader."""

    def __init__(self, frame: DataFrame) -> None:
        super().__init__(self)
        self.frame = frame

    def __str__(self) -> str:
        return "the frame"

    def open_reader(self, settings: Settings) -> Reader:
        return self

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        return self.frame
