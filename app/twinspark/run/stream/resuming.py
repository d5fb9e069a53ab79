"""Whether a stream may go on from its checkpoint."""

from twinspark.config.notices import warn
from twinspark.errors import CheckpointError, PartialDataError
from twinspark.model.coverage import Offsets
from twinspark.model.manifest import Manifest
from twinspark.model.pipeline import Pipeline
from twinspark.model.source import LiveReader
from twinspark.run.state.fingerprint import imports_fingerprint, logic_of
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.write.sinks import Sinks


def describe(pipeline: Pipeline, reader: LiveReader, sinks: Sinks, start: Offsets) -> Manifest:
    logic = logic_of([*reader.steps, *pipeline.steps, reader.choices()])
    offsets = {str(partition): offset for partition, offset in start.items()}
    return Manifest(sinks.identity() | reader.identity(), logic, reader.schema_version(), offsets)


def refuse_changes(checkpoint: Checkpoint, stored: Manifest, now: Manifest) -> None:
    if changed := stored.differences(now):
        what = (
            "the topic was deleted and created again"
            if changed == ["topic id"]
            else f"these differ: {', '.join(changed)}"
        )
        raise CheckpointError(
            f"the checkpoint {checkpoint} cannot be resumed, because {what}.\n"
            "To discard it and compute everything again: --rebuild"
        )


def imported_code(pipeline: Pipeline, reader: LiveReader) -> str:
    return imports_fingerprint([*reader.steps, *pipeline.steps])


def refuse_changed_imports(checkpoint: Checkpoint, now: str) -> None:
    if checkpoint.imported_code() not in (None, now):
        raise CheckpointError(
            f"the checkpoint {checkpoint} cannot be resumed, because code or values that the steps use have changed.\n"
            "To compute everything again: --rebuild. If the change alters no result, go on with --same-logic."
        )


def lost_since(reader: LiveReader, resume: Offsets) -> list[str]:
    first = reader.first_offsets()
    return [
        f"partition {p}, offsets {resume.get(p, 0)} to {first[p] - 1}" for p in first if resume.get(p, 0) < first[p]
    ]


def refuse_lost(reader: LiveReader, lost: list[str], skip_lost: bool) -> None:
    message = f"{reader.label} has lost records that the stream had not read: {'; '.join(lost)}."
    if lost and not skip_lost:
        raise PartialDataError(f"{message}\nTo go on without them: --skip-lost")
    if lost:
        warn("partial-source", message)
