"""Runs a list of steps over a flow, and names the step in whatever goes wrong."""

from collections.abc import Iterator, Sequence

from pyspark.errors import PySparkException

from twinspark.errors import PipelineError, TwinsparkError
from twinspark.pipeline import Transform
from twinspark.spark_errors import summary
from twinspark.steps.custom import apply_function
from twinspark.steps.flow import Flow
from twinspark.steps.step import Step


def apply_steps(flow: Flow, steps: Sequence[Transform], label: str = "step") -> Iterator[Flow]:
    """Yields the flow after each step."""
    for number, step in enumerate(steps, 1):
        name = step.name if isinstance(step, Step) else getattr(step, "__name__", type(step).__name__)
        flow.step = f"{label} {number} ({name})"
        columns = flow.columns
        try:
            step.apply(flow) if isinstance(step, Step) else apply_function(flow, step)
            if flow.columns != columns:
                flow.owner = f"the result of {flow.step}"
        except TwinsparkError:
            raise
        except PySparkException as error:
            raise PipelineError(f"{flow.step}: {summary(error)}\nIts input's fields: {', '.join(columns)}") from error
        except Exception as error:
            raise PipelineError(f"{flow.step} raised {type(error).__name__}: {error}") from error
        yield flow
