"""What users have stored depends on these values. A change here needs a new format version and a migration."""

import functools
import hashlib
import runpy
from dataclasses import replace

import pytest

from support.payments import utc
from twinspark import steps
from twinspark.run.checkpoint import Manifest
from twinspark.run.fingerprint import fingerprint
from twinspark.sinks.rank import Tier, batch_rank

pytestmark = pytest.mark.quick


def fingerprint_of(folder, source):
    path = folder / f"job{len(list(folder.iterdir()))}.py"
    path.write_text(source)
    return fingerprint([runpy.run_path(str(path))["step"]])


def test_ranks():
    ranks = [batch_rank(utc("2026-01-01"), tier) for tier in (Tier.FINAL, Tier.GROWING, Tier.PARTIAL)]

    assert ranks == [1_767_225_600_000_761, 1_136_505_600_000_761, 505_785_600_000_761]


def test_a_steps_fingerprint():
    described = b"[['aggregate', [['by', 'currency'], ['sum', 'amount']]]]"

    assert fingerprint([steps.aggregate(sum="amount", by="currency")]) == hashlib.sha256(described).hexdigest()


def test_a_functions_fingerprint_follows_its_logic_and_not_its_wording(tmp_path):
    of = functools.partial(fingerprint_of, tmp_path)
    source = (
        "RATE = 10\ndef scaled(x):\n    return x * RATE\ndef step(frame):\n    return frame.select(scaled(frame.a))\n"
    )

    assert of(source) == of("\n\n" + source.replace("(frame):", '(frame):  # why\n    """Says what."""'))
    assert of(source) != of(source.replace("10", "100")) != of(source.replace("x * RATE", "x + RATE")) != of(source)


@pytest.mark.parametrize(
    "holder",
    [
        "class RATES:\n    eur = 10",
        "class R:\n    pass\nRATES = R()\nRATES.eur = 10",
        "class R:\n    eur = 10\nclass RATES(R):\n    pass",
        "class R:\n    __slots__ = ['eur']\nRATES = R()\nRATES.eur = 10",
        "class R:\n    usd = 10\n    @property\n    def eur(self):\n        return self.usd\nRATES = R()",
        "import functools\n@functools.cache\ndef RATES():\n    return 10",
        "from pyspark.sql.types import DecimalType\nRATES = DecimalType(10, 2)",
        "import re\nRATES = re.compile('10')",
        "import datetime\nRATES = datetime.time(microsecond=10)",
    ],
)
def test_a_fingerprint_follows_the_attributes_that_a_function_uses(tmp_path, holder):
    source = f"{holder}\ndef step(frame):\n    return frame.select(frame.a * RATES.eur)\n"

    of = functools.partial(fingerprint_of, tmp_path)

    assert of(source) == of(source) != of(source.replace("10", "100"))


def test_a_spark_upgrade_is_no_change_but_another_cluster_is():
    stored = Manifest({"steps": "worded by 4.3", "Kafka cluster": "a"}, "same", "4.3.0", {}, {})
    reworded = replace(stored, identity=stored.identity | {"steps": "worded by 4.4"})

    assert stored.differences(replace(reworded, spark_version="4.4.0")) == []
    assert stored.differences(reworded) == ["steps"]
    assert stored.differences(replace(stored, identity=stored.identity | {"Kafka cluster": "b"})) == ["Kafka cluster"]
