"""One Kafka node, as broker and controller."""

import base64
import uuid
from subprocess import Popen

from twinspark.config.ports import LOOPBACK
from twinspark.spark.artifacts import Bundle
from twinspark.spark.java import find_java
from twinspark.tools.stack.service import SMALL_JVM, Service

JARS = Bundle("kafka", ("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"))


class Kafka(Service):
    name = "kafka"
    flag = "kafka"
    port_count = 2

    def properties(self) -> dict[str, object]:
        broker, controller = (f"{LOOPBACK}:{port}" for port in self.ports[:2])
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": "data",
            "log.retention.ms": -1,  # the default would delete what a user loaded after 7 days
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 1000,
        }

    def start(self) -> "Popen[bytes]":
        java = [find_java("Kafka"), *SMALL_JVM, "-Xmx768m", "-cp", f"{JARS.folder}/*"]
        JARS.fetch()
        config = self.write("server.properties", "".join(f"{k}={v}\n" for k, v in self.properties().items()))
        if not (self.folder / "data" / "meta.properties").exists():
            cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            storage_tool = ["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool"]
            self.prepare_with([*java, *storage_tool, "format", f"--cluster-id={cluster_id}", "-c", str(config)])
        return self.spawn([*java, "kafka.Kafka", str(config)])

    def is_ready(self) -> bool:
        # The port opens before the broker has loaded its logs.
        return "Kafka Server started" in self.log.read_text(errors="replace") and super().is_ready()
