"""Prints a run: its rows on stdout, and on stderr where the records went."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.display.text import as_text, for_terminal
from twinspark.errors import IncompleteError

if TYPE_CHECKING:
    from twinspark.model.counts import Counts
    from twinspark.run.result import Result

_CHANGES_SHOWN = 20


def outcome_of(run: "Callable[[], Result]") -> "Result":
    """An incomplete result is printed too. The command then ends with `unless_incomplete`."""
    try:
        return run()
    except IncompleteError as incomplete:
        return incomplete.result


def print_result(result: "Result", output_format: str, limit: int | None = None, dry_run: bool = False) -> None:
    """`limit` shortens only a table, which is for reading."""
    if dry_run:
        doomed = [{"sink": each.sink, "key": key} for each in result.writes for key in each.stale_keys]
        if output_format != "json":
            print(
                "".join(
                    f"prune {for_terminal(each.sink)} {for_terminal(as_text(key))}\n"
                    for each in result.writes
                    for key in each.stale_keys
                ),
                end="",
            )
        for line in result.plan:
            say(f"Plan: {line}")
        _say_changes(result, "Would change")
        print_plan(
            result.planned,
            output_format,
            plan=result.plan,
            counts=result.counts.as_dict(),
            **({"changes": [vars(each) for each in result.changes]} if result.changes else {}),
            **({"would_prune": doomed} if result.writes else {}),
        )
        return
    limit = limit if output_format == "table" else None
    is_shown = result.collected or result.frame is not None
    if is_shown or output_format != "table":
        print_rows(
            result.columns, result.tuples(limit), output_format, counts=result.counts.as_dict(), **writes_of(result)
        )
    if is_shown and limit is not None and result.row_count > limit:
        say(f"({limit} of {result.row_count:,} rows; --format csv prints all)")
    report(result)


def _say_changes(result: "Result", label: str) -> None:
    for change in result.changes[:_CHANGES_SHOWN]:
        say(f"{label}: {for_terminal(str(change))}")
    if len(result.changes) > _CHANGES_SHOWN:
        say(f"({_CHANGES_SHOWN} of {len(result.changes):,} changes; --format json has all)")


def report(result: "Result") -> None:
    for line in result.plan if result.has_reused else ():
        say(f"Plan: {line}")
    say_counts(result.counts)
    report_rejects_and_writes(result)


def report_rejects_and_writes(result: "Result") -> None:
    for reject in result.rejects:
        say(f"  {for_terminal(str(reject))}")
    for name, amount in result.rejected_amounts.items():
        say(f"The rejects leave {as_text(amount)} out of the sum of {for_terminal(name)}.")
    if result.rejects_topic:
        say(f"To list the rejects: twinspark rejects {result.rejects_topic.removesuffix('.rejects')}")
    for write in result.writes:
        say(str(write))
    _say_changes(result, "Changed")


def writes_of(result: "Result") -> dict[str, Any]:
    """For JSON."""
    writes = [write.as_dict() for write in result.writes]
    found = {"writes": writes, "rejected_amounts": result.rejected_amounts, "problems": result.problems}
    found |= {"changes": [vars(each) for each in result.changes], "plan": result.plan if result.has_reused else []}
    return {name: value for name, value in found.items() if value}


def say_counts(counts: "Counts", label: str = "Records") -> None:
    say(f"{label}: {counts}")
    for outcome, count in counts.by_step.items():
        say(f"  {count:,} {outcome.count} at {outcome.step}")


def print_plan(planned: list[str], output_format: str, **extra: object) -> None:
    if output_format == "json":
        print_rows([], [], output_format, **extra, would_create=planned)
    else:
        print("".join(f"{for_terminal(line)}\n" for line in planned), end="", flush=True)
    say(f"Dry run: the checks passed, and nothing was written.{'' if planned else ' Nothing needs to be created.'}")
