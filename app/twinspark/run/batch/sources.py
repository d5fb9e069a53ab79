"""Opens the sources of a batch."""

from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.display.text import first_line
from twinspark.errors import NotFoundError, PipelineError, SettingsError, TwinsparkError
from twinspark.model.pipeline import Pipeline
from twinspark.model.source import LiveReader, Reader
from twinspark.run.state.baselines import may_be_continued, needs_baseline


def open_sources(pipeline: Pipeline, settings: Settings, from_live: bool) -> tuple[Pipeline, Reader, LiveReader | None]:
    """The pipeline with its sources as they were found, what the batch reads, and where it may be continued."""
    if pipeline.live is None and from_live:
        raise PipelineError(f'pipeline "{pipeline.name}" has no live topic.')
    if pipeline.live and (from_live or pipeline.batch_source == pipeline.live):
        is_split, reader = pipeline.is_split, pipeline.live.open_live_reader(settings)
        pipeline = pipeline.as_opened(pipeline.live, reader)
        return pipeline, reader, reader if may_be_continued(pipeline) and not is_split else None
    history, live = pipeline.batch_source.open_reader(settings), _open_live(pipeline, settings)
    pipeline = pipeline.as_opened(pipeline.history, history)
    pipeline = pipeline.as_opened(pipeline.live, live) if live else pipeline
    # Over the same records through other steps, the results may differ too.
    return pipeline, history, live if may_be_continued(pipeline) and pipeline.is_split else None


def _open_live(pipeline: Pipeline, settings: Settings) -> LiveReader | None:
    """Also where it is not read: if it is a change log, no row of history is final."""
    try:
        return pipeline.live.open_live_reader(settings) if pipeline.live else None
    except TwinsparkError as obstacle:
        if may_be_continued(pipeline) and needs_baseline(pipeline):
            raise
        if may_be_continued(pipeline) or not isinstance(obstacle, NotFoundError | SettingsError):
            warn(
                "history-not-joined",
                f"the batch reads only history, and leaves no baseline: {first_line(str(obstacle))}",
            )
        return None
