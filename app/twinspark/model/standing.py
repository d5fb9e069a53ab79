"""A row's standing: whether a run has seen all the records that the row depends on."""

import enum


class Standing(enum.IntEnum):
    """From the strongest claim on a row to the weakest."""

    FINAL = 0  # a batch's cleansed row or closed window
    OPEN = 1  # what a stream writes, and any result that later records can change
    PARTIAL = 2  # a window of which the run has seen less than another run may have
