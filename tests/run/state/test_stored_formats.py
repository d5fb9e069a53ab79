"""What users have stored depends on these values. A change here needs a new format version and a migration."""

import functools
import hashlib
import linecache
import runpy
import sys
from dataclasses import replace

import pytest

from support.payments import utc
from twinspark import steps
from twinspark.model.baseline import Logic
from twinspark.model.manifest import Manifest
from twinspark.model.rank import batch_rank
from twinspark.model.standing import Standing
from twinspark.run.state.fingerprint import fingerprint, imports_fingerprint

pytestmark = pytest.mark.quick


def fingerprint_of(folder, source):
    path = folder / f"job{len(list(folder.iterdir()))}.py"
    path.write_text(source)
    return fingerprint([runpy.run_path(str(path))["step"]])


def test_ranks():
    ranks = [batch_rank(utc("2026-01-01"), standing) for standing in (Standing.FINAL, Standing.OPEN, Standing.PARTIAL)]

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
    stored = Manifest({"Kafka cluster": "a"}, Logic("worded by 4.3", "same", "", "4.3.0"), {}, {})
    reworded = replace(stored, logic=replace(stored.logic, steps="worded by 4.4"))

    assert stored.differences(replace(reworded, logic=replace(reworded.logic, spark_version="4.4.0"))) == []
    assert stored.differences(reworded) == ["steps"]
    assert stored.differences(replace(stored, identity={"Kafka cluster": "b"})) == ["Kafka cluster"]


@pytest.mark.parametrize(
    "job",
    [
        "from rates import convert as step",
        "import rates\ndef step(frame):\n    return rates.convert(frame)",
        "def step(frame):\n    from rates import convert\n    return convert(frame)",
    ],
)
@pytest.mark.parametrize("is_installed", [False, True])
def test_changed_logic_is_noticed_in_a_helper_module_and_in_a_wheel(tmp_path, monkeypatch, job, is_installed):
    (packages := tmp_path / "packages").mkdir()
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if is_installed:
        monkeypatch.setattr("twinspark.run.state.fingerprint._LIBRARIES", (str(packages),))
    (tmp_path / "job.py").write_text(job)

    def with_helper(source):
        (packages / "rates.py").write_text(source)
        linecache.clearcache()
        try:
            return imports_fingerprint([runpy.run_path(str(tmp_path / "job.py"))["step"]])
        finally:
            sys.modules.pop("rates", None)

    helper = "RATE = 10\ndef convert(frame):\n    return frame.select(frame.a * RATE)\n"

    assert (
        with_helper(helper)
        == with_helper(f"# why\n{helper}def unused(): pass")
        != with_helper(helper.replace("10", "11"))
    )
