"""A record's key, as the column `_key`. It is there only from the first step that names it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyspark.sql import Column

from twinspark.compile.step import Step
from twinspark.model.source import Transform

KEY_COLUMN = "_key"
_MENTION = re.compile(r"(?<![\w.:])(?<!(?i:as) )(?<!(?i:as) `)_key\b(`?[.\[])?")
# A quoted name is matched too, so that a quote inside it begins no string.
_STRING_OR_COMMENT = re.compile(r"""(`[^`]*`)|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_NAMES_NO_INPUT = {("derive", "name"), ("join_columns", "into"), ("parse_timestamp", "into"), ("drop", "names")}
_NAMES_NO_INPUT |= {("join_columns", "separator"), ("null_if", "sentinel"), ("fill_mean", "sentinel")}


def reads_key(step: Transform) -> bool:
    return any(_mentions(step))


def reads_key_field(steps: Sequence[Transform]) -> bool:
    return any(found[1] for step in steps for found in _mentions(step))


def _mentions(step: Transform) -> Iterator[re.Match[str]]:
    if isinstance(step, Step):
        for name, value in step.arguments.items():
            is_prose = (step.name, name) == ("check", "reason") and isinstance(value, str)
            for text in () if is_prose or (step.name, name) in _NAMES_NO_INPUT else _texts(value):
                yield from _MENTION.finditer(_STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | Column):
        yield value if isinstance(value, str) else str(value).removeprefix("Column<'").removesuffix("'>")
    elif isinstance(value, list | tuple | Mapping):  # a mapping's keys are columns of the step's input
        for item in value:
            yield from _texts(item)
