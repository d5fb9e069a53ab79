"""Warnings. Each has a stable name, which docs/reference/warnings.md explains, and a run's result lists its own."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from twinspark.config.masking import mask

_log = logging.getLogger("twinspark")
_P = ParamSpec("_P")
_T = TypeVar("_T")
_MOST_OF_ONE_NAME = 20  # a stream may warn for months


@dataclass(frozen=True)
class Notice:
    name: str
    message: str


_collections: ContextVar[tuple[list[Notice], ...]] = ContextVar("collections", default=())


def warn(name: str, message: str) -> None:
    """Not for a wrong number, lost data or a leak: a run mends those, or fails."""
    notice, collections = Notice(name, mask(message)), _collections.get()
    for collected in collections:
        if notice not in collected and sum(each.name == name for each in collected) < _MOST_OF_ONE_NAME:
            collected.append(notice)
    _log.warning("%s", notice.message, extra={"warning": name})


def warn_once(name: str, message: str) -> None:
    """For what a stream would find in every micro-batch."""
    known = [each for collected in _collections.get()[-1:] for each in collected if each.name == name]
    if Notice(name, mask(message)) not in known and len(known) < _MOST_OF_ONE_NAME:
        warn(name, message)


@contextmanager
def collecting_warnings(into: list[Notice]) -> Iterator[None]:
    """Those of this thread only, since a notebook may run a batch beside a stream."""
    token = _collections.set((*_collections.get(), into))
    try:
        yield
    finally:
        _collections.reset(token)


def for_another_thread(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """The function, with its warnings collected as those of this thread are."""
    context = copy_context()
    return lambda *args, **kwargs: context.copy().run(function, *args, **kwargs)
