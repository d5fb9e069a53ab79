"""Tries something again until it works, or until it is time to give up."""

import itertools
import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def retry(
    attempt: Callable[[], _T],
    *,
    attempts: float = math.inf,
    seconds: float = math.inf,
    pause: float | Callable[[int], float] = 0.1,
    until: Callable[[_T], object] = bool,
    despite: Callable[[Exception], bool] = lambda error: False,
) -> _T:
    """Calls `attempt` until it returns something true, or something that `until` accepts. It calls at least once.

    When the attempts or the seconds are used up, the last attempt's result is returned, or its error raised. An error
    that `despite` does not accept is raised at once. `pause` is in seconds, and may depend on the number of failures.
    """
    deadline = time.monotonic() + seconds

    def is_last(number: int) -> bool:
        return number >= attempts or time.monotonic() >= deadline

    for number in itertools.count(1):
        try:
            result = attempt()
        except Exception as error:
            if not despite(error) or is_last(number):
                raise
        else:
            if until(result) or is_last(number):
                break
        time.sleep(pause(number) if callable(pause) else pause)
    return result


def growing_random_pause(failures: int) -> float:
    """Keeps two runs that collided from colliding again."""
    return random.uniform(0, failures)
