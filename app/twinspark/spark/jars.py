"""The jars that a run needs beside Spark's own."""

from collections.abc import Mapping
from pathlib import Path

from twinspark.config.home import BUILT
from twinspark.config.settings import Settings
from twinspark.spark.artifacts import Bundle
from twinspark.spark.versions.installed import InstalledSpark, shipped_version

JAR = BUILT / "twinspark.jar"
# Spark brings its own copies of these, and a second version would shadow them.
_IN_SPARK = (
    "org.apache.hadoop:*",
    "org.scala-lang:*",
    "org.slf4j:*",
    "org.xerial.snappy:*",
    "com.github.luben:*",
    "com.google.code.findbugs:*",
    "com.thoughtworks.paranamer:*",
    "io.dropwizard.metrics:*",
    "org.apache.commons:commons-lang3",
)


def connectors() -> Bundle:
    spark = InstalledSpark.find()
    drivers = "org.postgresql:postgresql:42.7.15", "org.mariadb.jdbc:mariadb-java-client:3.5.6"
    return Bundle(
        "connectors", (spark.artifact("spark-sql-kafka-0-10"), spark.cassandra_connector, *drivers), _IN_SPARK
    )


def for_storage(conf: Mapping[str, str]) -> list[Bundle]:
    """Those for S3 and Iceberg, if Spark's settings speak of them and neither Spark nor the user has brought them."""
    own = " ".join(value for name, value in conf.items() if name.startswith("spark.jars") or "ClassPath" in name)

    def is_lacking(artifact: str) -> bool:
        return artifact not in own and shipped_version(artifact) is None

    bundles = []
    uses_s3 = any(".fs.s3a." in name or value.startswith("s3a://") for name, value in conf.items())
    if uses_s3 and is_lacking("hadoop-aws") and (hadoop := shipped_version("hadoop-client-api")):
        bundles.append(Bundle("hadoop-aws", (f"org.apache.hadoop:hadoop-aws:{hadoop}",)))
    if any(value.startswith("org.apache.iceberg.") for value in conf.values()) and is_lacking("iceberg"):
        bundles.append(Bundle("iceberg", (InstalledSpark.find().iceberg_runtime,)))
    return bundles


def drivers_for(settings: Settings) -> list[Path]:
    """MySQL's is under the GPL, so only those who connect to MySQL get it."""
    databases = settings.own_databases()
    drivers = [database.jar.resolve() for database in databases if database.jar]
    if any(each.address.startswith("jdbc:mysql:") and not (each.jar or each.driver) for each in databases):
        drivers += Bundle("mysql", ("com.mysql:mysql-connector-j:8.4.0",), ("com.google.protobuf:*",)).fetch()
    return drivers


def jars(settings: Settings, conf: Mapping[str, str], with_connectors: bool = True) -> list[Path]:
    bundles = [connectors(), *for_storage(conf)] if with_connectors else []
    return [JAR, *(jar for bundle in bundles for jar in bundle.fetch()), *drivers_for(settings)]


def named_by_user(conf: Mapping[str, str]) -> list[Path]:
    """Those of spark.jars.packages, which Spark would otherwise fetch as it starts."""
    packages, excluded = (tuple(filter(None, conf.get(f"spark.jars.{name}", "").split(","))) for name in _LISTS)
    return Bundle("packages", packages, ("org.scala-lang:*", *excluded)).fetch() if packages else []


_LISTS = ("packages", "excludes")
