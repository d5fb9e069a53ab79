"""`twinspark serve`, in a process of its own."""

import pytest

from support.commands import QUICK_CONF, running, twinspark_json
from support.servers import eventually


@pytest.fixture(scope="module")
def served(servers, tmp_path_factory):
    """The JDBC URL. Commands use its engine if they are given the same --conf."""
    log = tmp_path_factory.mktemp("serve") / "log"
    with running("serve", *QUICK_CONF, log=log) as server:
        eventually(lambda: server.poll() is not None or "sql" in twinspark_json("stack", "status"), seconds=300)
        assert server.poll() is None, log.read_text()
        yield twinspark_json("stack", "status")["sql"]
        server.terminate()
        assert server.wait(60) == 0
    assert "sql" not in twinspark_json("stack", "status")
