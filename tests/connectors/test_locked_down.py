"""A user with a client certificate, OAuth, and only the ACLs that docs/how-to/connect.md lists."""

import base64
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from support.commands import ROOT
from support.payments import PAYMENT, pay, payment, totals
from support.servers import eventually
from twinspark import Pipeline, Settings, Topic, audit, run_batch, run_stream, steps
from twinspark.config.logs import log_file
from twinspark.errors import NotFoundError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]


@pytest.fixture
def settings(guarded, tmp_path):
    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            token = f"s3cret-{uuid.uuid4()}"
            if self.headers["Authorization"] == "Basic " + base64.b64encode(b"etl:cl1ent-s3cret").decode():
                guarded.front.issued[f"Bearer {token}"] = 1  # so the JVM must renew it for its second schema
            body = json.dumps({"access_token": token, "token_type": "bearer", "expires_in": 3600}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        oauth = {
            "credentials.source": "OAUTHBEARER",
            "client.id": "etl",
            "client.secret": "cl1ent-s3cret",
            "scope": "read",
        }
        oauth |= {"issuer.endpoint.url": f"http://127.0.0.1:{issuer.server_port}/token", "identity.pool.id": "pool"}
        tls = [f'ca_file = "{guarded.folder / "ca.pem"}"', *guarded.client_certificate]
        lines = ["[kafka]", f'address = "127.0.0.1:{guarded.kafka.ports[3]}"', *tls]
        lines += ["[registry]", f'address = "{guarded.front.url}"', *tls]
        lines += [f'properties."bearer.auth.{name}" = "{value}"' for name, value in oauth.items()]
        (tmp_path / "twinspark.toml").write_text("\n".join(lines))
        yield Settings(config=tmp_path / "twinspark.toml")
        issuer.shutdown()


def grant(guarded, topics, column):
    """The operations in a column of the manual's table, for each of its rows that `topics` has."""
    rows = re.findall(
        r"^\| (.+?) \| ([\w, ]*) \| ([\w, ]*) \|", (ROOT / "docs/how-to/connect.md").read_text(), re.MULTILINE
    )
    acls = [
        AclBinding(
            ResourceType.TOPIC,
            topics[row[0]],
            ResourcePatternType.LITERAL,
            "User:CN=localhost",
            "*",
            AclOperation[operation.replace("DescribeConfigs", "Describe_Configs").upper()],
            AclPermissionType.ALLOW,
        )
        for row in rows
        for operation in (re.findall(r"\w+", row[column]) if row[0] in topics else [])
    ]
    for request in guarded.servers.admin.create_acls(acls).values():
        request.result()


def test_batch_stream_rejects_and_audit_with_the_least_acls(guarded, settings, name, tmp_path, caplog):
    servers, sink = guarded.servers, f"{name}_out"
    pay(servers, name, ("EUR", "1"), partition=0)
    servers.produce(name, PAYMENT | {"doc": "a second version"}, [payment("EUR", "2")], partition=0)
    total = steps.aggregate(by="currency", sum="amount")
    pipeline = Pipeline(name, live=Topic(name), steps=[total], sinks=[Topic(sink)], max_rejects=1)
    with pytest.raises(NotFoundError, match="may not describe"):
        run_batch(pipeline, settings=settings)
    topics = {"A source": name, "A sink": sink, "`<name>.baseline`": f"{name}.baseline"}
    grant(guarded, topics, 1)

    run_batch(pipeline, settings=settings)
    assert "the first rejected record will fail the run" in caplog.text
    grant(guarded, {"`<name>.rejects`": f"{name}.rejects"}, 1)
    servers.produce_bytes(name, [b"garbage"])
    pay(servers, name, ("EUR", "4"))
    run_stream(pipeline, once=True, settings=settings, checkpoint=str(tmp_path / "checkpoint"))
    run_batch(pipeline, settings=settings)

    assert totals(servers.latest_by_key(sink).values()) == {"EUR": 7}
    assert servers.messages(f"{name}.rejects") and "cannot" not in caplog.text
    grant(guarded, topics, 2)
    assert eventually(lambda: audit(pipeline, settings=settings).agrees)
    assert not re.search("s3cret|PRIVATE KEY", log_file().read_text())
