"""For a server that has no lock under which a table's list of writers could be changed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def outwaiting_rivals() -> Iterator[None]:
    """Around reading a value and writing it. A run that read it at the same time overwrites this one's change.

    That takes it about as long, so after this wait the loss shows when the value is read back.
    """
    began = time.monotonic()
    yield
    time.sleep(2 * (time.monotonic() - began))
