"""Column names: as the file spells them, in lower snake case, and matched to a schema's."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from anyascii import anyascii

from twinspark.errors import SchemaError

# creditCard and HTTPStatus are two words; NOx and C6H6 are one.
_IDEOGRAPHS = re.compile("(?<=[\u3400-\u9fff])(?=[\u3400-\u9fff])")  # the place between two
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")


@lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    """A name that Avro allows. Accents are dropped, and another script is spelled in Latin letters."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    words = "_".join(re.findall(r"[^\W_]+", _WORD_START.sub(" ", letters).casefold()))
    spelled = words if words.isascii() else re.sub(r"\W", "", anyascii(_IDEOGRAPHS.sub("_", words))).lower()
    return spelled if spelled[:1].isalpha() else f"_{spelled}"


def match_names(columns: Collection[str], fields: Collection[str]) -> dict[str, str]:
    """The field for each column that has one: credit_card_id goes to creditCardId, or else to creditcardid."""
    matches: dict[str, str] = {}
    for spell in (str, snake_case, lambda name: snake_case(name).replace("_", "")):
        free: dict[str, list[str]] = {}
        for field in set(fields) - set(matches.values()):
            free.setdefault(spell(field), []).append(field)
        for column in columns:
            found = [] if column in matches else free.get(spell(column), [])
            if len(found) > 1 or (found and found[0] in matches.values()):
                raise SchemaError(
                    f'cannot tell which column is meant for "{" or ".join(sorted(found))}": "{column}" is not the '
                    "only match.\nRename the columns in the file so that they differ by more than case."
                )
            if found:
                matches[column] = found[0]
    return matches
