"""A table's list of the pipelines that write it, and how that list is stored.

Writers 2 is a comment's line `twinspark-writers/2 {NAME: CLAIM}`, where a claim is JSON with the fields of `Claim`
that are not at their defaults. In Writers 1 a claim was only its `since`.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from twinspark.errors import SetupError

FORMAT_VERSION = 2
_LINE = re.compile(r"\n?^twinspark-writers/(\d+) (\{.*\})$", re.MULTILINE)


@dataclass(frozen=True)
class Claim:
    since: int = 0  # rows that were written before this microsecond may be another's
    shared: bool = False
    sources: str = ""  # their digests, from `ownership.digests_of`
    has_baseline: bool = False  # the pipeline has left one, at some time
    history_from: int | None = None  # the earliest event time that it has counted from history


Claims = Mapping[str, Claim]  # by the pipeline's name


def claims_from_json(stored: Mapping[str, Any]) -> dict[str, Claim]:
    """Format 1 let any pipeline write any table, so its claims are shared."""
    return {name: Claim(held, shared=True) if isinstance(held, int) else Claim(**held) for name, held in stored.items()}


def claims_as_json(claims: Claims) -> dict[str, Any]:
    defaults = vars(Claim())
    return {
        name: {field: value for field, value in vars(claim).items() if value != defaults[field]}
        for name, claim in claims.items()
    }


def claims_in(comment: str | None) -> dict[str, Claim]:
    """A run of an older twinspark adds a line of its own, which must not hide the newer one."""
    claims: dict[str, Claim] = {}
    for version, text in sorted(_LINE.findall(comment or "")):
        if int(version) > FORMAT_VERSION:
            raise SetupError("a table's list of writers was written by a newer twinspark. Upgrade.")
        claims |= claims_from_json(json.loads(text))
    return claims


def with_claims(comment: str | None, claims: Claims) -> str:
    """Whatever else the comment says is kept."""
    text = json.dumps(claims_as_json(claims), separators=(",", ":"))  # MariaDB's comments are short
    return f"{_LINE.sub('', comment or '')}\ntwinspark-writers/{FORMAT_VERSION} {text}".lstrip("\n")
