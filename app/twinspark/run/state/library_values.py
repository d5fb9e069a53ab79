"""What a library's object holds, for a fingerprint: an array, a table of pandas, a file, or any other value."""

import enum
import hashlib
import operator
import os
import string
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyspark import Broadcast

# Their objects describe sessions, connections and passwords, none of which is logic.
_WITHOUT_VALUES = ("twinspark", "pyspark", "py4j", "pydantic", "pydantic_core")
_COMPARED_BY_IDENTITY = (string.Template, operator.itemgetter, operator.attrgetter, operator.methodcaller)
_CHUNK_BYTES = 1024 * 1024


def array_contents(value: Any) -> list[Any] | None:
    """For numpy, pandas, Arrow and their like, none of which is imported here."""
    kind = type(value)
    if hasattr(kind, "to_pylist"):
        return [value.to_pylist()]
    if not hasattr(kind, "__array__"):
        return None
    if hasattr(kind, "axes") and hasattr(kind, "items"):  # by column, as one array would round whole numbers
        return [*value.axes, [column for _, column in value.items()] if value.ndim == 2 else value.tolist()]
    array = value if hasattr(kind, "tobytes") else value.__array__()
    if array.dtype.kind in "OVT":  # their bytes are addresses, or have padding
        return [array.tolist()]
    return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


def path_contents(given: os.PathLike[str], texts: Collection[str], code_files: Collection[str]) -> list[Any]:
    """A file's bytes or, of a folder, those of the files that `texts` name. Only the last part of the path counts,
    since a job lies in another folder on each machine.
    """
    path = Path(given)
    if not os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises where it may not look
        return [path.name, _digest(path)]
    holds_the_job = any(path.resolve() in Path(file).resolve().parents for file in code_files)
    named = [[text, digest] for text in sorted(texts) if (digest := _digest(path / text))]
    return ["" if holds_the_job else path.name, named]


def _digest(file: Path) -> str | None:
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as stream:
                digest = hashlib.sha256()
                while chunk := stream.read(_CHUNK_BYTES):
                    digest.update(chunk)
                return digest.hexdigest()
    return None


def value_contents(value: Any) -> list[Any] | None:
    """What pickle would keep of an object that compares by value. A logger, a lock or a client does not."""
    if isinstance(value, Broadcast):
        return [value.value]
    if isinstance(value, enum.Enum):
        return [value.name]
    kind: Any = type(value)
    is_value = isinstance(value, _COMPARED_BY_IDENTITY) or (kind.__eq__ is not object.__eq__ and not callable(value))
    if not is_value or kind.__module__.partition(".")[0] in _WITHOUT_VALUES:
        return None
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # each library has its own way to refuse
        return None
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
