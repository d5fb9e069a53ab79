"""A pipeline with its sources, sinks and state opened. A server that is down is thus named before Spark starts."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from twinspark.compile.compiler import prepare_keys
from twinspark.compile.summary import summarize
from twinspark.config.settings import Settings
from twinspark.errors import NotFoundError, PipelineError, SettingsError
from twinspark.model.pipeline import Pipeline, is_change_log
from twinspark.model.source import LiveReader, LiveSource, Reader
from twinspark.model.sources import SourceFacts
from twinspark.model.summary import Layers, Summary
from twinspark.run.state.owners import owner_of_run, servers_of
from twinspark.run.state.state import State
from twinspark.run.write.sinks import Sinks


@dataclass
class Opened:
    pipeline: Pipeline  # with its sources as they were found
    settings: Settings
    summary: Summary
    history: Reader | None  # None where the run reads only the live source
    live: LiveReader | None
    sinks: Sinks
    state: State

    @classmethod
    def open(
        cls,
        pipeline: Pipeline,
        settings: Settings,
        reads: Literal["all", "live", "nothing"] = "all",
        ignores_imports: bool = False,
        like: State | None = None,
    ) -> "Opened":
        history, live = None, None
        if reads == "all" and pipeline.batch_source != pipeline.live:
            history = pipeline.batch_source.open_reader(settings)
            pipeline = pipeline.as_opened(pipeline.history, history)
        if history is None:
            live = live_source(pipeline).open_live_reader(settings)
        elif pipeline.live:
            # Without an aggregate, a batch reads only history, and so may run before there is a topic.
            is_needed = summarize(pipeline, has_offsets=True).layers is Layers.MATCHED
            with suppress(*(() if is_needed else (NotFoundError, SettingsError))):
                live = pipeline.live.open_live_reader(settings)
        pipeline = pipeline.as_opened(pipeline.live, live) if live else pipeline
        summary = summarize(pipeline, has_offsets=bool(live and live.state_store(pipeline.name)))
        readers = [reader for reader in (history, live) if reader]
        servers = servers_of(pipeline, live, settings)
        sinks = Sinks(pipeline.sinks, settings, readers[0].cut_at, servers)
        if reads != "nothing":
            sinks.connect()
            for reader in readers:
                prepare_keys(reader, pipeline.steps, sinks.writers, pipeline.key)
        state = State(
            pipeline, summary, live, sinks, owner_of_run(servers, pipeline.sinks, settings), ignores_imports, like
        )
        return cls(pipeline, settings, summary, history, live, sinks, state)

    @property
    def reader(self) -> Reader:
        """The one that a batch reads first."""
        reader = self.history or self.live
        assert reader
        return reader

    def refuse_other_owners(self, adopt: bool = False) -> None:
        self.sinks.refuse_other_owners(self.pipeline.name, adopt)
        if not adopt:
            self.state.refuse_other_sources()


def live_source(pipeline: Pipeline) -> LiveSource:
    if pipeline.live is None:
        raise PipelineError(
            f'pipeline "{pipeline.name}" has no live topic, so it is batch only.\nGive it live=Topic(...).'
        )
    return pipeline.live


def facts_of(reader: Reader) -> SourceFacts:
    return SourceFacts(reader.label, reader.coverage(), is_change_log(reader.source), reader.may_be_compacted())
