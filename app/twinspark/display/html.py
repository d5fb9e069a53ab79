"""Tables for notebooks."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from twinspark.display.text import as_text


def table_html(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, values: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(as_text(value))}</{tag}>" for value in values) + "</tr>"

    # The classes keep Jupyter from reading "$5 to $6" as mathematics.
    head, body = line("th", columns), "".join(line("td", row) for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'
