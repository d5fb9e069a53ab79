"""Reads a statement just far enough to know its topics. Spark gets the user's own text, with only those replaced."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.tokenizer_core import TokenType

from twinspark.compile.amounts import use_by_query
from twinspark.errors import UsageError, did_you_mean
from twinspark.model.field_use import FieldUse
from twinspark.spark.expressions import quoted

_FIRST_WORDS = ("SELECT", "WITH", "INSERT", "SHOW", "DESCRIBE")
METADATA = ("_key", "_partition", "_offset", "_ts", "_meta", "_ktype", "_vtype")


@dataclass
class Reference:
    """One mention of a topic."""

    topic: str
    table: exp.Table
    conditions: list[exp.Expr]  # those parts of its WHERE that must all hold
    is_only_source: bool
    is_starred: bool  # the query that reads it selects all its fields
    own_fields: set[str] = field(default_factory=set)  # in lower case; each hides the column of its name
    metadata: list[str] = field(default_factory=list)  # the hidden columns that it was given

    @property
    def alias(self) -> str:
        """By default the last part of its name: `rates` for `jdbc:rates`, and for `files:data/rates.csv`."""
        name = self.table.name
        name = name if name.startswith("files:") else name.partition("?")[0]
        if ":" in name:
            name = PurePath(name).name.partition(".")[0] if name.startswith("files:") else name.rpartition(".")[2]
        return self.table.alias or name.rpartition(":")[2]


@dataclass(frozen=True)
class Insert:
    topic: str
    columns: list[str]
    query: str
    has_names: bool  # whether the query names its columns, as VALUES does not


def _parse(text: str) -> exp.Expr:
    try:
        statements = [
            statement
            for statement in sqlglot.parse(text, "spark")
            if statement and not isinstance(statement, exp.Semicolon)
        ]
    except sqlglot.ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = f'at line {place["line"]}, near "{place["highlight"]}"' if place else f"({error})"
        first_word = text.split()[0].upper()
        hint = "" if first_word in _FIRST_WORDS else did_you_mean(first_word, _FIRST_WORDS)
        advice = hint or "\nA name with dashes or dots needs backticks: `my-topic`."
        raise UsageError(f"the SQL cannot be read {near}.{advice}") from None
    except sqlglot.TokenError:
        raise UsageError("the SQL has a quote or a comment that is never closed.") from None
    if len(statements) != 1:
        raise UsageError("give exactly one SQL statement.")
    return statements[0]


def _topic_name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


def is_show_tables(text: str) -> bool:
    return text.strip("; \n\t").upper().split() in (["SHOW", "TABLES"], ["SHOW", "TOPICS"])


def described_topic(text: str) -> str | None:
    tree = _parse(text)
    return _topic_name(tree.this) if isinstance(tree, exp.Describe) and isinstance(tree.this, exp.Table) else None


def as_insert(text: str) -> Insert | None:
    tree = _parse(text)
    if not isinstance(tree, exp.Insert):
        return None
    if tree.args.get("overwrite") or tree.args.get("with_") or tree.expression is None:
        raise UsageError("write it as INSERT INTO topic [(columns)], then VALUES or a query.")
    columns = tree.this.expressions if isinstance(tree.this, exp.Schema) else []
    table = tree.this.this if columns else tree.this
    target_end = (columns or table.parts)[-1].meta["end"]
    rest = [token for token in sqlglot.tokenize(text, "spark") if token.start > target_end]
    first = rest[1] if rest[0].token_type == TokenType.R_PAREN else rest[0]
    return Insert(
        _topic_name(table), [c.name for c in columns], text[first.start :], first.token_type != TokenType.VALUES
    )


class Query:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tree = tree = _parse(text)
        if not isinstance(tree, exp.Query | exp.Values):
            raise UsageError("sql runs SELECT, INSERT INTO, SHOW TABLES and DESCRIBE.")
        mentioned = {part.name.lower() for column in tree.find_all(exp.Column) for part in column.parts}
        self.metadata = [name for name in METADATA if name in mentioned]
        self.names_key_field = any("_key" in [p.name.lower() for p in c.parts[:-1]] for c in tree.find_all(exp.Column))
        self.may_round = any(each.find(exp.Mul, exp.Div) for each in tree.find_all(exp.Round, exp.Cast))
        self.ends_in_star = tree.is_star
        self._scopes = [(scope, list(_references(scope))) for scope in traverse_scope(tree)]
        self.references = [reference for _, references in self._scopes for reference in references]

    @property
    def field_use(self) -> FieldUse:
        return use_by_query(self._tree, self._text)

    def uses(self, reference: Reference, field: str) -> bool:
        """Whether it names the field `a.b` of that topic, or what holds it, or compares whole rows."""
        tree, path = self._tree, field.lower().split(".")
        named = [[part.name.lower() for part in column.parts] for column in tree.find_all(exp.Column)]
        named += [[each.name.lower()] for join in tree.find_all(exp.Join) for each in join.args.get("using") or []]
        others = {each.alias.lower() for each in self.references} - {reference.alias.lower()}
        unqualified = [parts[1:] for parts in named if len(parts) > 1 and parts[0] not in others]
        compares_rows = (
            tree.find(exp.Distinct, exp.Intersect, exp.Except)
            or any(union.args.get("distinct") for union in tree.find_all(exp.Union))
            or any(select.is_star for select in tree.find_all(exp.Select) if select.args.get("group"))
            or any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
        )
        is_named = any(parts[: len(path)] == path[: len(parts)] for parts in named + unqualified)
        return is_named or bool(compares_rows and reference.is_starred)

    @property
    def grouping(self) -> list[str]:
        """The result's columns that the outermost query groups by, if they are all there."""
        tree = normalize_identifiers(self._tree.copy(), dialect="spark")
        group = tree.args.get("group")
        if not isinstance(tree, exp.Select) or group is None:
            return []
        selected = tree.selects
        if group.args.get("all"):
            return [each.output_name for each in selected if not each.find(exp.AggFunc, exp.Anonymous)]
        names = []
        for key in group.expressions:
            matches = (
                s
                for n, s in enumerate(selected, 1)
                if key in (s.unalias(), exp.Literal.number(n), exp.column(s.output_name))
            )
            names.append(next((match.output_name for match in matches), ""))
        return names if all(names) else []

    def with_views(self, views: list[str]) -> str:
        """The text, with each of `references` replaced by its view."""
        edits = []
        for reference, view in zip(self.references, views, strict=True):
            parts = reference.table.parts
            alias = "" if reference.table.alias else f" AS {quoted(reference.alias)}"
            edits.append((parts[0].meta["start"], parts[-1].meta["end"] + 1, view + alias))
        for scope, references in self._scopes:
            edits += _hide_metadata_from_stars(scope, references)
        text = self._text
        for start, end, replacement in sorted(edits, reverse=True):
            text = text[:start] + replacement + text[end:]
        return text


def _references(scope: Scope) -> Iterator[Reference]:
    where = scope.expression.args.get("where")
    conditions = list(_conjuncts(where.this)) if where else []
    ctes = {name.lower() for name in scope.cte_sources}
    for table in scope.tables:
        if isinstance(table.this, exp.Identifier | exp.Dot) and (table.db or table.name.lower() not in ctes):
            is_only_source = not scope.expression.args.get("joins")
            yield Reference(_topic_name(table), table, conditions, is_only_source, scope.expression.is_star)


def _conjuncts(condition: exp.Expr) -> Iterator[exp.Expr]:
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        yield from (*_conjuncts(condition.left), *_conjuncts(condition.right))
    else:
        yield condition


def _hide_metadata_from_stars(scope: Scope, references: list[Reference]) -> Iterator[tuple[int, int, str]]:
    for selected in scope.expression.selects if isinstance(scope.expression, exp.Select) else []:
        star, table = (selected.this, selected.table.lower()) if isinstance(selected, exp.Column) else (selected, "")
        if not isinstance(star, exp.Star) or star.args.get("except_"):
            continue
        covered = (reference for reference in references if table in ("", reference.alias.lower()))
        hidden = [name if table else f"{quoted(r.alias)}.{name}" for r in covered for name in r.metadata]
        if hidden:
            yield star.meta["end"] + 1, star.meta["end"] + 1, f" EXCEPT ({', '.join(hidden)})"
