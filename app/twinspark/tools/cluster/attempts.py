"""YARN starts a driver again with the same arguments, and some of a stream's are meant for one start only.

They hold until an attempt has got the stream going, so that one which dies before that does not lose them. That
attempt says so in the checkpoint. The format Attempt 1 is `_twinspark/attempt.json`.
"""

import json
import logging
import os
import re
from dataclasses import dataclass
from typing import Any

from twinspark.config.settings import Settings
from twinspark.connectors.files.folder import OWN_FOLDER, Folder
from twinspark.errors import CheckpointError
from twinspark.model.pipeline import Pipeline
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.stream.runner import Stream
from twinspark.spark.session import get_spark

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_NOTE = f"{OWN_FOLDER}/attempt.json"
_FOR_ONE_START = ("rebuild", "start", "prune", "adopt", "skip_lost")


@dataclass(frozen=True)
class Attempt:
    application: str
    number: int

    @classmethod
    def here(cls) -> "Attempt | None":
        found = re.fullmatch(r"container_(?:e\d+_)?(\d+_\d+)_(\d+)_\d+", os.environ.get("CONTAINER_ID", ""))
        return cls(f"application_{found[1]}", int(found[2])) if found else None

    def follows_one_in(self, checkpoint: Folder) -> bool:
        if (text := checkpoint.read(_NOTE)) is None:
            return False
        noted = json.loads(text)
        if noted["version"] > FORMAT_VERSION:
            raise CheckpointError(f"the checkpoint {checkpoint.url} was written by a newer twinspark. Upgrade.")
        return bool(noted["application"] == self.application and noted["number"] < self.number)

    def note_in(self, checkpoint: Folder) -> None:
        checkpoint.write(_NOTE, json.dumps({"version": FORMAT_VERSION, **vars(self)}))


def start_stream(pipeline: Pipeline, settings: Settings, **options: Any) -> Stream:
    """A `Stream`, without the options that an earlier attempt of this application has acted on."""
    attempt, once_only = Attempt.here(), [name for name in _FOR_ONE_START if options.get(name)]
    if attempt is None or not once_only or options.get("dry_run"):
        return Stream(pipeline, settings=settings, **options)
    checkpoint = Folder(get_spark(settings), Checkpoint(pipeline.name, options.get("checkpoint")).url)
    if attempt.follows_one_in(checkpoint):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in once_only)
        log.info("YARN has started the stream again, so it goes on from its checkpoint, without %s", flags)
        return Stream(pipeline, settings=settings, **{name: options[name] for name in options.keys() - once_only})
    stream = Stream(pipeline, settings=settings, **options)
    try:
        attempt.note_in(checkpoint)
    except BaseException:
        stream.stop()
        raise
    return stream
