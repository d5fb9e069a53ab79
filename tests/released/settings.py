"""The settings and environment variables that a manual shows. Each is yielded with whether main has it."""

import os
import re
from pathlib import Path
from typing import get_args
from unittest import mock

import twinspark
from released.pages import first_column, rows, spans
from support.commands import ROOT
from twinspark import Settings
from twinspark.config import connections
from twinspark.errors import SettingsError

_KINDS = {each.kind: each for each in vars(connections).values() if isinstance(getattr(each, "kind", None), str)}
_ADDRESSES = {"kafka": "k:1", "registry": "http://r", "cassandra": "c:1", "jdbc": "jdbc:postgresql://p/d"}


def _reference(manual):
    for section in _ADDRESSES:
        for name, meaning, default in rows(manual.sections("settings")[section]):
            path = f"{section}.{name.strip('`')}"
            field = _KINDS[section].model_fields.get(name.strip("`"))
            yield path, field is not None
            if field is None:
                continue
            choices = [each for each in spans(meaning) if each.isupper()]
            yield from ((f"{path} = {each}", each in get_args(field.annotation)) for each in choices)
            yield from ((f"{path} [default: {each}]", str(field.default) == each) for each in spans(default))


def _files(manual):
    """They are written into the working folder."""
    for page in manual.pages:
        for block in manual.blocks(page, "toml"):
            for file in map(Path, re.findall(r'_file = "(.*)"', block)):
                file.parent.mkdir(exist_ok=True)
                file.write_text("x")
            Path("twinspark.toml").write_text(block)
            with mock.patch.dict(os.environ, dict.fromkeys(re.findall(r"env:(\w+)", block), "a-value-from-outside")):
                settings = Settings(config="twinspark.toml", registry=_ADDRESSES["registry"])
                try:
                    is_valid = bool(settings.all_connections()) and "${" not in str(settings.spark_settings())
                except SettingsError:
                    is_valid = False
            section = re.search(r"^\[.*?]", block, re.MULTILINE)[0]
            yield f"twinspark.toml with {section} of {page}.md", is_valid


def _reaches_connection(variable, name, kind, field):
    prefix, value = variable.removesuffix(f"_{field}"), "a-value-from-outside" if field else _ADDRESSES[kind.lower()]
    with mock.patch.dict(os.environ, {prefix: _ADDRESSES[kind.lower()], variable: value}):
        try:
            connection = Settings().connection(_KINDS[kind.lower()], name and name.lower())
        except SettingsError:
            return False
    found = getattr(connection, (field or "address").lower(), None)
    return value == (found.get_secret_value() if hasattr(found, "get_secret_value") else found)


def _variables(manual):
    source = "".join(path.read_text() for path in Path(twinspark.__file__).parent.rglob("*.py"))
    read = re.findall(r'(?:environ\.get\(|environ\[|envvar=)"(\w+)"', source)
    for variable in {each for page in manual.pages for each in re.findall(r"TWINSPARK_\w+", manual.text(page))}:
        parts = re.fullmatch(rf"TWINSPARK_(?:(\w+)_)?({'|'.join(_ADDRESSES).upper()})(?:_(\w+))?", variable)
        yield variable, _reaches_connection(variable, *parts.groups()) if parts else variable in read


def _own_spark_settings(manual):
    """Those for Kafka's client are handed on by their prefix, which the tuned defaults use too."""
    source = "".join(path.read_text() for part in ("codec", "dialects") for path in (ROOT / part).rglob("*.java"))
    source += "".join(path.read_text() for path in Path(twinspark.__file__).parent.rglob("*.py"))
    source += (ROOT / "spark-defaults.conf").read_text()
    named = [*first_column(manual.sections("settings")["spark"]), *spans(manual.prose("dialects"))]
    for name in re.findall(r"spark\.twinspark\.(?:kafka\.|\w+)", " ".join(named)):
        yield name, re.search(rf'("|^){re.escape(name)}', source, re.MULTILINE) is not None


def shown_settings(manual):
    for part in (_reference, _files, _variables, _own_spark_settings):
        yield from part(manual)
