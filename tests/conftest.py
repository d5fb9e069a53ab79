"""One real stack for the whole run. Each test makes topics and tables of its own, so none has to clean up."""

import gc
import itertools
import os
import shutil
import tempfile
import time
import uuid

import hypothesis
import pytest

from support.commands import QUICK_JVM
from support.platforms import HAS_ICEBERG, iceberg_catalog
from support.servers import Servers
from twinspark import stack

_SPARK_TESTS = itertools.count(1)
pytest_plugins = ["support.mariadb", "support.hive", "support.serving", "support.guarded", "support.mock_registry"]
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=2, help="how often the crash test kills its stream")
    parser.addoption("--sequences", type=int, default=8, help="how many the law is tested with on real servers")
    parser.addoption("--first-sequence", type=int, default=0, help="the seed of the first of them")


def pytest_configure(config):
    for variable in [name for name in os.environ if name.startswith("TWINSPARK_")]:
        if variable not in ("TWINSPARK_MAVEN_MIRROR", "TWINSPARK_TEST_HOME"):
            del os.environ[variable]
    os.environ["TWINSPARK_CONFIG"] = os.devnull
    # No result may depend on the host's zone, so the tests run in one that is far from UTC.
    os.environ["TZ"] = "Asia/Tokyo"
    time.tzset()
    # With TWINSPARK_TEST_HOME, the stack stays up between runs.
    os.environ["TWINSPARK_HOME"] = os.environ.get("TWINSPARK_TEST_HOME") or tempfile.mkdtemp(prefix="twinspark-test-")


def pytest_collection_modifyitems(items):
    # The server makes a view for every topic, so it starts fastest before the other tests have made theirs.
    items.sort(key=lambda item: item.path.name != "test_serve.py")


def pytest_runtest_teardown(item):
    # Py4J's objects refer to themselves, and until they are collected the JVM keeps their plans and broadcasts.
    if "spark" in item.fixturenames and next(_SPARK_TESTS) % 5 == 0:
        gc.collect()


def pytest_unconfigure(config):
    if "TWINSPARK_TEST_HOME" not in os.environ:
        stack.down()
        shutil.rmtree(os.environ["TWINSPARK_HOME"])


@pytest.fixture(scope="session")
def servers():
    stack.up()
    return Servers(stack.status())


@pytest.fixture
def name():
    """A name that no other test uses, fit for a topic, a table or a pipeline."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def spark(pytestconfig, tmp_path_factory):
    from twinspark.spark.session import get_spark

    # As on a cluster, twinspark does not choose the JVM's zone. Only a long run repays the optimising compiler.
    compiler = "" if pytestconfig.getoption("sequences") > 20 else QUICK_JVM
    java_options = f"-Duser.timezone=Asia/Tokyo {compiler}"
    conf = {"spark.driver.memory": "1g", "spark.driver.extraJavaOptions": java_options}
    if HAS_ICEBERG:
        conf |= iceberg_catalog(tmp_path_factory.mktemp("lake"))
    return get_spark(conf=conf)
