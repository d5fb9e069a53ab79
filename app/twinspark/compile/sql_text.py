"""What the text of a step's SQL tells before Spark has planned it."""

import logging
from contextlib import suppress

import sqlglot
from sqlglot import exp

logging.getLogger("sqlglot").setLevel(logging.ERROR)


def parsed(expression: object) -> exp.Expr:
    with suppress(sqlglot.errors.SqlglotError):  # Spark judges the SQL
        if isinstance(expression, str):
            return sqlglot.parse_one(expression, "spark")
    return exp.Null()


def has_star(query: exp.Expr) -> bool:
    """That of count(*) stands for no column."""
    return any(not isinstance(star.parent, exp.Count) for star in query.find_all(exp.Star))


def names_its_columns(query: str) -> bool:
    """Whether it can use no column that it does not name."""
    tree = parsed(query)
    is_natural = any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
    return isinstance(tree, exp.Query) and not (has_star(tree) or is_natural)


def summed_in(query: str) -> list[str]:
    """The first column of each sum that has no condition."""
    sums = (total for total in parsed(query).find_all(exp.Sum) if not total.find(exp.Case, exp.If))
    return [column.name for total in sums if (column := total.find(exp.Column, bfs=False))]
