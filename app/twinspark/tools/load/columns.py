"""The file's columns bound to a target's fields, and the message for a value that does not fit."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twinspark.config.notices import warn
from twinspark.errors import DataError, SchemaError, did_you_mean
from twinspark.model.column_names import match_names
from twinspark.tools.load.converters import converter, untagged
from twinspark.tools.load.json_file import json_text
from twinspark.tools.load.profile import PLACEHOLDER, Profile
from twinspark.tools.load.reading import BadValue, Batch
from twinspark.tools.load.scalars import Converter, ValueRules
from twinspark.tools.load.schemas import Schema, is_nullable, kind, without_null
from twinspark.tools.load.source import SourceFile


@dataclass(frozen=True)
class Column:
    name: str  # in the file
    field: Schema
    profile: Profile
    convert: Converter
    source: SourceFile
    typed_by: str | None  # the schema or table that gives the type; None if the values do

    def map(self, batch: Batch, finish: Callable[[Any], Any] = untagged) -> list[Any]:
        """Converts each value, and passes it through `finish`."""
        values, results = batch.values(self.name), []
        known: dict[Any, Any] = {}
        is_text = self.source.format == "csv"
        try:
            for value in values:
                if not is_text:
                    results.append(finish(self.convert(value)))
                elif value in known:
                    results.append(known[value])
                else:
                    results.append(known.setdefault(value, finish(self.convert(value))))
        except BadValue as bad:
            raise self._explained(bad, values[len(results)], batch.lines[len(results)]) from None
        return results

    def _explained(self, bad: BadValue, value: Any, line: int) -> DataError:
        path, value = ".".join([self.name, *bad.path]), bad.innermost[0] if bad.innermost else value
        text = value if isinstance(value, str) else json_text(value)
        shown = "the value" if value is None else f'"{text[:80]}{"..." if len(text) > 80 else ""}"'
        advice = [bad.advice or "Correct it in the file."]
        if value is not None and PLACEHOLDER.fullmatch(text):
            advice.append(f"If it means no value, give --null '{text}'.")
        if self.typed_by and not bad.advice:
            advice.append(f"The type comes from {self.typed_by}.")
        elif not self.typed_by and value is not None and (bad.path or self.profile.kind != "text"):
            advice.append(f"To keep the column as text, give --text {path}.")
        return DataError(f'{self.source.place(line)}, column "{path}": {shown} {bad.reason}.\n{" ".join(advice)}')


def _drop_sign(source: SourceFile, name: str, appends: bool) -> None:
    """A second sign in the column fails as its value is read. The rows that a target has already may have had any."""
    [(sign, _)] = source.rows.fields[name].currencies.most_common(1)
    if sign in source.units:
        return
    if appends and not any(map(names_a_currency, source.rows.fields)):
        raise DataError(
            f'{source.path}: column "{name}" is in {sign}, and nothing says that the earlier rows are too.\n'
            f"If they are, give --unit '{sign}'."
        )
    warn("currency-sign-dropped", f'column "{name}" is loaded without its sign {sign}.')


def names_a_currency(column: str) -> bool:
    return bool(re.search(r"currency|(^|_)(cur|ccy)($|_)", column.lower()))


def bind(
    source: SourceFile, schema: Schema, rules: ValueRules, typed_by: str | None, remedy: str, appends: bool
) -> dict[str, Column]:
    """The column for each field that the file has. `remedy` is for a column that the schema lacks."""
    fields = {field["name"]: field for field in schema["fields"]}
    profiles = source.rows.fields
    matches = match_names(profiles, fields)
    absent = [name for name in fields if name not in matches.values()]
    for name in (name for name, profile in profiles.items() if name not in matches and profile.count):
        raise SchemaError(
            f'{source.path} has the column "{name}", which {typed_by} lacks.{did_you_mean(name, absent)}\n'
            f"Its fields: {', '.join(fields)}\n{remedy}"
        )
    for name in absent:
        if "default" not in fields[name] and not is_nullable(fields[name]["type"]):
            raise SchemaError(f'{typed_by} requires "{name}", and {source.path} has no such column.\nAdd it.')
    if not matches:
        raise SchemaError(f"{source.path} has no column of {typed_by}.\nIts fields: {', '.join(fields)}")
    if absent:
        warn("columns-absent", f"{source.path.name} lacks {', '.join(absent)}: each row gets the default, or null.")
    columns = {}
    for name, field_name in matches.items():
        field, profile = fields[field_name], profiles[name]
        if profile.currencies and kind(without_null(field["type"])) != "string":
            _drop_sign(source, name, appends)
        columns[field_name] = Column(name, field, profile, converter(field["type"], profile, rules), source, typed_by)
    return {name: columns[name] for name in fields if name in columns}
