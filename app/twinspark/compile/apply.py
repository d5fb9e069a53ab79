"""Runs a list of steps over a flow, and names the step in whatever goes wrong."""

from collections.abc import Iterator, Sequence

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from twinspark.compile.flow import Flow
from twinspark.compile.mentions import named_by
from twinspark.compile.step import Step, Trait, has_trait
from twinspark.compile.user_code import apply_function
from twinspark.errors import PipelineError, TwinsparkError
from twinspark.model.source import Transform
from twinspark.spark.errors import summary, translate


def apply_steps(flow: Flow, steps: Sequence[Transform], label: str = "step") -> Iterator[Transform]:
    """Yields each step before it is applied."""
    for number, step in enumerate(steps, 1):
        yield step
        flow.step = f"{label} {number} ({_name(step)})"
        columns, flow.steps_to_come = flow.columns, flow.steps_to_come[1:]
        try:
            if flow.ciphertext and not has_trait(step, Trait.USERS_OWN | Trait.ONLY_MOVES_COLUMNS):
                flow.refuse_ciphertext(named_by(step, flow.ciphertext))
            step.apply(flow) if isinstance(step, Step) else apply_function(flow, step)
            if flow.columns != columns:
                flow.owner = f"the result of {flow.step}"
        except TwinsparkError:
            raise
        except (PySparkException, Py4JJavaError) as error:
            if isinstance(own := translate(error), PipelineError) and "\n" in str(own):  # it has advice
                raise PipelineError(f"{flow.step}: {own}") from error
            raise PipelineError(f"{flow.step}: {summary(error)}\nIts input's fields: {', '.join(columns)}") from error
        except Exception as error:
            raise PipelineError(f"{flow.step} raised {type(error).__name__}: {error}") from error
        flow.has_checked |= not has_trait(step, Trait.NEVER_REJECTS)
        flow.after_each_step.append((flow.step, flow.frame))


def _name(step: Transform) -> str:
    if isinstance(step, Step):
        return _name(step.arguments["function"]) if step.name == "custom" else step.name
    return getattr(step, "__name__", type(step).__name__)
