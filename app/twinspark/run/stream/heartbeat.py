"""Tells the live source's servers, every few seconds, that a stream is alive and how far it has written."""

import threading
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from twinspark.backports import UTC
from twinspark.config.masking import mask
from twinspark.display.text import first_line, for_terminal
from twinspark.errors import TwinsparkError
from twinspark.model.coverage import micros
from twinspark.model.state_store import Position, StateStore
from twinspark.model.status import HEARTBEAT_SECONDS

_CHARACTERS, _PROBLEMS = 400, 3  # Kafka keeps 4,096 characters beside an offset, and JSON may double them


def _shortened(message: str) -> str:
    return for_terminal(first_line(mask(message)))[:_CHARACTERS]


class Heartbeat:
    """It has a thread of its own, so that a long micro-batch or a slow lookup does not look like death."""

    def __init__(self, pipeline: str, store: StateStore | None, position: Position) -> None:
        self.position = position
        self._store = store
        self._woken, self._has_ended = threading.Event(), False
        self._thread = threading.Thread(target=self._beat, name=f"twinspark {pipeline} heartbeat", daemon=True)
        if store:
            self._thread.start()

    def update(self, position: Position) -> None:
        position = replace(position, problems=[_shortened(each) for each in position.problems[:_PROBLEMS]])
        if position != self.position and not self._has_ended:
            self.position = position
            self._woken.set()

    def end(self, failure: BaseException | None) -> None:
        if not self._has_ended:
            self.position, self._has_ended = replace(self.position, failure=_shortened(str(failure or ""))), True
            self._woken.set()
        if self._thread.is_alive():
            self._thread.join()

    def _beat(self) -> None:
        assert self._store
        while True:
            self._woken.clear()
            is_last = self._has_ended
            said_at = 0 if is_last else micros(datetime.now(UTC))
            with suppress(TwinsparkError):  # a stream needs no right to a consumer group
                self._store.announce(replace(self.position, said_at=said_at))
            if is_last:
                return
            self._woken.wait(HEARTBEAT_SECONDS)
