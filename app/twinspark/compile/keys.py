"""A record's key, as the column `_key`. It is there only from the first step that names it."""

import re
from collections.abc import Iterator, Sequence

from pyspark.sql import Column

from twinspark.compile.step import Step
from twinspark.model.source import Transform

KEY_COLUMN = "_key"
_MENTION = re.compile(r"(?<![\w.:])(?<!(?i:as) )(?<!(?i:as) `)_key\b(`?[.\[])?")
# A quoted name is matched too, so that a quote inside it begins no string.
_STRING_OR_COMMENT = re.compile(r"""(`[^`]*`)|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)


def reads_key(step: Transform) -> bool:
    return any(_mentions(step))


def reads_key_field(steps: Sequence[Transform]) -> bool:
    return any(found[1] for step in steps for found in _mentions(step))


def _mentions(step: Transform) -> Iterator[re.Match[str]]:
    if isinstance(step, Step):
        for name, value in step.given():
            if isinstance(value, Column) or (isinstance(value, str) and name not in step.no_inputs):
                text = value if isinstance(value, str) else str(value).removeprefix("Column<'").removesuffix("'>")
                yield from _MENTION.finditer(_STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text))
