"""How a missing text key is stored, since no table can hold a null key and Cassandra refuses an empty one."""

from pyspark.sql import Column
from pyspark.sql import functions as F

NULL_KEY = "(null)"
EMPTY_KEY = "(empty)"
PLACEHOLDERS = (NULL_KEY, EMPTY_KEY)


def with_placeholders(text: Column) -> Column:
    return F.when(text.isNull(), NULL_KEY).when(text == "", EMPTY_KEY).otherwise(text)
