"""A command's rows on stdout, with its warnings."""

from collections.abc import Iterable, Sequence
from typing import Any

from twinspark.cli.reporting import clear_progress, stderr
from twinspark.display.tables import print_in_format


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], output_format: str, **extra: Any) -> None:
    """`extra` goes beside "rows" and "warnings" in JSON, and the other formats leave it out."""
    clear_progress()
    print_in_format(columns, rows, output_format, lambda: extra | {"warnings": list(map(vars, stderr.warnings))})
