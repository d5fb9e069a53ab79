"""Loads a job file's pipeline."""

import runpy
import sys
import traceback
from pathlib import Path

from twinspark.config.settings import Settings
from twinspark.errors import PipelineError, TwinsparkError
from twinspark.model.pipeline import Pipeline


def load_job(job: str | Pipeline, settings: Settings) -> Pipeline:
    if isinstance(job, Pipeline):
        return job
    path = Path(job).resolve()
    try:
        pipeline = _run(path, settings).get("pipeline")
    except TwinsparkError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{job}, line {lines[-1]}" if lines else job
        raise PipelineError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(pipeline, Pipeline):
        raise PipelineError(
            f"{job} has no module-level `pipeline = Pipeline(...)`.\nFor an example: twinspark init DIR"
        )
    return pipeline


def _run(path: Path, settings: Settings) -> dict[str, object]:
    # As under spark-submit, a job can import the modules beside it.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        return runpy.run_path(str(path), run_name="twinspark_job")
    except Exception as error:
        if "pyspark" not in traceback.extract_tb(error.__traceback__)[-1].filename:
            raise
    # It makes a Column as it loads, which pyspark can do only once Spark runs.
    from twinspark.spark.session import get_spark

    get_spark(settings)
    return runpy.run_path(str(path), run_name="twinspark_job")
