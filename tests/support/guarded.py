"""A second Kafka and Cassandra, and a front for the registry, that want TLS, certificates and passwords.

Tests may stop them.
"""

import base64
import datetime
import http.client
import ipaddress
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from support.servers import Servers, eventually
from twinspark.config.ports import ports_for
from twinspark.tools.stack import control
from twinspark.tools.stack.cassandra import Cassandra
from twinspark.tools.stack.kafka import Kafka

PASSWORD = 'qu0te"and\\slash-s3cret'
TOKEN = "t0ken-s3cret"


def make_certificate(folder, names=("localhost", "127.0.0.1")):
    """Self-signed, so it is its own private CA."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, names[0])])
    hosts = [x509.IPAddress(ipaddress.ip_address(each)) if each[0].isdigit() else x509.DNSName(each) for each in names]
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), False)
    certificate = builder.add_extension(x509.BasicConstraints(True, None), True).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    locked = serialization.BestAvailableEncryption(b"keystore")
    (folder / "keystore.p12").write_bytes(
        pkcs12.serialize_key_and_certificates(b"server", key, certificate, None, locked)
    )
    trusted = [pkcs12.PKCS12Certificate(certificate, b"ca")]
    (folder / "trusted.p12").write_bytes(pkcs12.serialize_java_truststore(trusted, locked))
    (folder / "locked.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, locked))


class GuardedKafka(Kafka):
    name = "guarded-kafka"
    keystore = trusted = None

    def properties(self):
        usual, login = super().properties(), "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        return usual | {
            "listeners": f"{usual['listeners']},SASL_SSL://127.0.0.1:{self.ports[2]},SSL://127.0.0.1:{self.ports[3]}",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:ada",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.truststore.location": self.trusted,
            "ssl.truststore.password": "keystore",
            "ssl.truststore.type": "PKCS12",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login,
            "ssl.keystore.location": self.keystore,
            "ssl.keystore.password": "keystore",
            "ssl.keystore.type": "PKCS12",
        }


class GuardedCassandra(Cassandra):
    name = "guarded-cassandra"
    keystore = trusted = None

    def configuration(self):
        tls = {"enabled": True, "optional": False, "store_type": "PKCS12"}
        tls |= {"keystore": self.keystore, "keystore_password": "keystore"}
        tls |= {"require_client_auth": True, "truststore": self.trusted, "truststore_password": "keystore"}
        return super().configuration() | {"authenticator": "PasswordAuthenticator", "client_encryption_options": tls}


class RegistryFront(ThreadingHTTPServer):
    """Adds TLS, basic or bearer authentication, GUIDs and outages to the real registry."""

    def __init__(self, registry, folder):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
        context.load_verify_locations(folder / "ca.pem")
        context.verify_mode = ssl.CERT_OPTIONAL
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.registry, self.url = urlsplit(registry), f"https://127.0.0.1:{self.server_port}"
        self.guids = {}
        self.issued = {}  # how many more requests each OAuth token is good for. Those need a client certificate too
        self.outage = None  # the status with which look-ups by id fail


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        front, path = self.server, self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        basic = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
        if (guid := path.removeprefix("/schemas/guids/")) in front.guids:
            path = f"/schemas/ids/{front.guids[guid]}"
        login = self.headers.get("Authorization")
        is_issued = front.issued.get(login, 0) > 0 and self.connection.getpeercert()
        if is_issued and "Java" in self.headers["User-Agent"]:
            front.issued[login] -= 1
        if login not in (basic, f"Bearer {TOKEN}") and not is_issued:
            status, answer = 401, b'{"error_code": 401, "message": "Unauthorized"}'
        elif front.outage and path.startswith("/schemas/"):
            status, answer = front.outage, b"<html>no backend</html>"
        else:
            connection = http.client.HTTPConnection(front.registry.netloc)
            connection.request(self.command, front.registry.path + path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            status, answer = response.status, response.read()
            connection.close()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


@dataclass
class Guarded:
    folder: Path
    kafka: GuardedKafka
    cassandra: GuardedCassandra
    front: RegistryFront
    servers: Servers = None  # Kafka's open listener, and the registry behind the front

    def config(self, wrong=None, token=False):
        """A twinspark.toml, in which the password of the connection `wrong` is."""
        (self.folder / "right").write_text(PASSWORD + "\n")
        (self.folder / "wrong").write_text("wr0ng-s3cret")
        addresses = {
            "kafka": f"127.0.0.1:{self.kafka.ports[2]}",
            "registry": self.front.url,
            "cassandra": f"localhost:{self.cassandra.ports[0]}",
        }
        lines = []
        for kind, address in addresses.items():
            login = f'user = "ada"\npassword_file = "{self.folder / ("wrong" if kind == wrong else "right")}"'
            login = f'token = "{TOKEN}"' if token and kind == "registry" else login
            authority = self.folder / "by-name" if kind == "cassandra" else self.folder
            lines += [f"[{kind}]", f'address = "{address}"', f'ca_file = "{authority / "ca.pem"}"', login]
        lines += self.client_certificate
        path = self.folder / f"{wrong}-{token}.toml"
        path.write_text("\n".join(lines))
        return path

    @property
    def client_certificate(self):
        files = {
            "cert_file": self.folder / "ca.pem",
            "key_file": self.folder / "locked.pem",
            "key_password": "keystore",
        }
        return [f'{setting} = "{value}"' for setting, value in files.items()]

    def cql(self, statement, *parameters):
        login = PlainTextAuthProvider("cassandra", "cassandra")
        tls = ssl.create_default_context(cafile=self.folder / "by-name" / "ca.pem")
        tls.check_hostname = False
        tls.load_cert_chain(self.folder / "ca.pem", self.folder / "key.pem")
        with Cluster(
            ["127.0.0.1"], self.cassandra.ports[0], auth_provider=login, ssl_context=tls, protocol_version=4
        ) as cluster:
            return [row._asdict() for row in cluster.connect().execute(statement, parameters or None)]


@pytest.fixture(scope="session")
def guarded(servers, tmp_path_factory):
    folder, taken = tmp_path_factory.mktemp("guarded"), set()
    make_certificate(folder)
    kafka = GuardedKafka(ports_for(GuardedKafka.name, 4, taken))
    cassandra = GuardedCassandra(ports_for(GuardedCassandra.name, 2, taken))
    (folder / "by-name").mkdir()
    make_certificate(folder / "by-name", ["localhost"])
    kafka.keystore, cassandra.keystore = (str(each / "keystore.p12") for each in (folder, folder / "by-name"))
    kafka.trusted = cassandra.trusted = str(folder / "trusted.p12")
    front = RegistryFront(servers.addresses["registry"], folder)
    threading.Thread(target=front.serve_forever, daemon=True).start()
    stack = Guarded(folder, kafka, cassandra, front)

    def create_role():
        try:
            return stack.cql("CREATE ROLE IF NOT EXISTS ada WITH LOGIN = true AND PASSWORD = %s", PASSWORD) == []
        except NoHostAvailable:  # the first role is made a moment after the port opens
            return False

    with ThreadPoolExecutor() as pool:
        try:
            list(pool.map(control.start, [kafka, cassandra]))
            stack.servers = Servers(servers.addresses | {"kafka": kafka.address})
            user = UserScramCredentialUpsertion(
                "ada", ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), PASSWORD.encode()
            )
            stack.servers.admin.alter_user_scram_credentials([user])["ada"].result()
            eventually(create_role)
            yield stack
        finally:
            front.shutdown()
            list(pool.map(control.stop, [kafka.name, cassandra.name]))
