"""Which whole numbers of JSON or CSV may be followed by fractions. The values so far cannot tell 7 the id from 7.00."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from twinspark.model.column_names import snake_case

_AMOUNT = re.compile(
    r"(^|_)(amount|amt|balance|charge|cost|discount|fee|gross|net|price|rate|refund|revenue|(sub)?total|tax|tip|vat)s?$"
    r"|^(amount|price)_(?!(.*_)?(id|code|type|no|number|at)$)"
)
_ID_OR_TIME = re.compile(r"(^|_)(id|no|number|offset|seq|version|at|date|day|ms|millis|time|timestamp|ts|year)$")


@dataclass(frozen=True)
class FieldUse:
    """What a run does with its source's fields, in lower case."""

    added_up: frozenset[str] = frozenset()  # the last part of each name
    compared: frozenset[str] = frozenset()  # likewise, for a minimum or a maximum
    text: str | None = None  # names every field that reaches the result. None if any of them may

    def adds_up(self, path: Sequence[str]) -> bool:
        return path[-1].lower() in self.added_up

    def is_amount(self, path: Sequence[str]) -> bool:
        name = snake_case(path[-1])
        is_measured = path[-1].lower() in self.compared and not _ID_OR_TIME.search(name)
        return self.adds_up(path) or is_measured or bool(_AMOUNT.search(name))

    def ignores(self, path: Sequence[str]) -> bool:
        return self.text is not None and not any(part.lower() in self.text for part in path)


@runtime_checkable
class InfersTypes(Protocol):
    """A reader that may take its types from the values."""

    def use_fields(self, use: FieldUse) -> None:
        """Called before it reads."""
