"""A table that is only appended to cannot tell the rows that it has from new ones. So it takes one whole batch."""

from twinspark.errors import PipelineError
from twinspark.model.sink import Writer


def refuse_part(writer: Writer) -> None:
    if writer.output.is_part and not writer.output.key:
        raise PipelineError(f"{writer.name} needs a key, to tell which row a new one replaces. Give it key=[...].")


def refuse_second_run(writer: Writer, has_rows: bool, emptying: str, may_have_key: bool) -> None:
    """For `validate`, and not `check`, which runs that only read a sink call too."""
    if has_rows:
        other = "give it and its sink a key" if may_have_key else "write to another"
        raise PipelineError(
            f"{writer.name} can only be appended to, and has rows already, which this run could repeat. "
            f"Nothing was written.\nEither {other}, or empty it first: {emptying}"
        )
