import pytest

from twinspark.retrying import retry

pytestmark = pytest.mark.quick


def giving(*outcomes):
    left = iter(outcomes)

    def attempt():
        if isinstance(outcome := next(left), Exception):
            raise outcome
        return outcome

    return attempt


def test_the_first_accepted_result_is_returned_or_else_the_last():
    assert retry(giving(None, None, "found"), pause=0) == "found"
    assert retry(giving(None, None, "found"), attempts=2, pause=0) is None
    assert retry(giving(1, 2, 3), until=lambda number: number > 1, pause=0) == 2
    assert retry(giving(False, True), seconds=0) is False


def test_only_a_tolerated_error_is_tried_again_and_the_last_is_raised():
    pauses = []
    tolerant = {"despite": lambda error: isinstance(error, OSError), "pause": lambda count: pauses.append(count) or 0}

    with pytest.raises(OSError, match="third"):
        retry(giving(OSError(), OSError(), OSError("third"), "found"), attempts=3, **tolerant)
    with pytest.raises(KeyError):
        retry(giving(KeyError(), "found"), **tolerant)
    assert pauses == [1, 2]
