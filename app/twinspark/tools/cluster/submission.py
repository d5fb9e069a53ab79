"""The call to spark-submit. Whatever may be a secret is in a private file, and never among its arguments."""

import os
import shutil
import sys
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinspark.config.home import write_private
from twinspark.config.settings import Settings
from twinspark.errors import UsageError
from twinspark.spark.jars import JAR, jars
from twinspark.spark.launch import choose_java, is_local_master, local_defaults, own_settings, tuned_defaults
from twinspark.spark.versions.installed import spark_home
from twinspark.tools.cluster.bundle import JobBundle
from twinspark.tools.cluster.job_imports import JobImports
from twinspark.tools.cluster.kubernetes import check_pod_has_connections
from twinspark.tools.cluster.settings_file import write_settings

_PACKAGES = "twinspark_python"  # the folder into which each container unpacks them
_ENTRY = "twinspark_entry.py"
# It loads the job as the command line does, so the job needs no `if __name__ == "__main__"`.
_ENTRY_SOURCE = "from twinspark.cli import main\n\nmain(prog_name='twinspark')\n"


@dataclass(frozen=True)
class Submission:
    command: list[str]
    environment: dict[str, str]


def prepare(
    job: Path, mode: str, arguments: Sequence[str], settings: Settings, bundle: JobBundle | None, scratch: Path
) -> Submission:
    """`scratch` is a private folder that outlasts spark-submit."""
    own = own_settings(settings)
    master, is_remote_driver = own.get("spark.master", "local"), own.get("spark.submit.deployMode") == "cluster"
    _check(master, is_remote_driver, mode, arguments)
    if is_in_pod := is_remote_driver and master.startswith("k8s:"):
        check_pod_has_connections(settings, own)
    choose_java()
    if is_remote_driver and bundle is None:
        bundle = JobBundle.gather(job, scratch / "bundle", settings)

    conf = tuned_defaults() | (local_defaults() if is_local_master(master) else {})
    conf |= {"spark.app.name": f"twinspark {mode} {job.name}", "spark.pyspark.driver.python": sys.executable}
    # YARN starts a stream again where its driver died. A batch that has failed is for a person to look at.
    is_lasting = mode == "stream" and "--once" not in arguments
    conf |= (
        {"spark.yarn.am.attemptFailuresValidityInterval": "1h"} if is_lasting else {"spark.yarn.maxAppAttempts": "1"}
    )
    if is_remote_driver:
        del conf["spark.pyspark.driver.python"]
        conf["spark.yarn.appMasterEnv.TWINSPARK_HOME"] = "twinspark_home"
    else:
        conf["spark.log.level"] = "WARN"  # or the job's own messages are lost among Spark's
    conf |= {"spark.pyspark.python": f"python{bundle.target.python}"} if bundle and not is_local_master(master) else {}
    conf |= _encryption(master, own) | own

    def add(name: str, values: Sequence[object], separator: str = ",") -> None:
        if joined := separator.join(filter(None, [conf.get(name), *map(str, values)])):
            conf[name] = joined

    files = [] if is_in_pod else write_settings(settings, scratch, is_remote_driver)
    environment = os.environ | {"SPARK_HOME": str(spark_home())}
    environment |= {"TWINSPARK_CONFIG": str(files[0])} if files else {}
    needed = bundle.jars if bundle else jars(settings, own)
    # Our jar must be of the driver's release, and only a driver on the cluster runs the bundle's Python.
    add("spark.jars", [JAR if each.name == JAR.name and not is_remote_driver else each for each in needed])
    add("spark.submit.pyFiles", [_importable(each, scratch) for each in sorted(JobImports.of(job).beside)])
    if is_remote_driver:
        add("spark.files", [*files, job.resolve()])
    if bundle:
        conf.pop("spark.jars.packages", None)  # it has them
    if bundle and not is_local_master(master):
        with tarfile.open(archive := scratch / f"{_PACKAGES}.tar", "w") as packed:
            for each in bundle.python.iterdir():  # Hadoop refuses an entry for the folder itself
                packed.add(each, each.name)
        add("spark.archives", [f"{archive}#{_PACKAGES}"])
        for side in ("executorEnv", "yarn.appMasterEnv", "kubernetes.driverEnv"):
            add(f"spark.{side}.PYTHONPATH", [_PACKAGES], os.pathsep)
    if is_local_master(master):
        environment.setdefault("SPARK_LOCAL_IP", conf["spark.driver.host"])

    properties = "".join(f"{_escaped(name)}={_escaped(value)}\n" for name, value in conf.items())
    write_private(scratch / "spark.properties", properties)
    (scratch / _ENTRY).write_text(_ENTRY_SOURCE, encoding="utf-8")
    command = [spark_home() / "bin" / "spark-submit", "--properties-file", scratch / "spark.properties"]
    command += [scratch / _ENTRY]
    return Submission([*map(str, command), mode, job.name if is_remote_driver else str(job), *arguments], environment)


def _check(master: str, is_remote_driver: bool, mode: str, arguments: Sequence[str]) -> None:
    if is_remote_driver and not master.startswith(("yarn", "k8s:")):
        raise UsageError("only YARN and Kubernetes run a Python driver in cluster mode.\nLeave --deploy-mode out.")
    has_checkpoint = any(each.partition("=")[0] == "--checkpoint" for each in arguments)
    if mode in ("stream", "verify") and not (is_local_master(master) or has_checkpoint or "--dry-run" in arguments):
        raise UsageError(
            f"on a cluster, {mode} needs a checkpoint that every machine can reach.\n"
            "Give one, such as: --checkpoint hdfs:///checkpoints/NAME"
        )


def _encryption(master: str, own: Mapping[str, str]) -> dict[str, str]:
    """The driver sends the executors passwords. Only on these clusters does Spark make a key for that by itself."""
    is_chosen = any(name.startswith(("spark.authenticate", "spark.network.crypto.", "spark.ssl.")) for name in own)
    # The nodes' shuffle service would have to be set up for it too.
    has_shuffle_service = own.get("spark.shuffle.service.enabled", "").lower() == "true"
    if is_chosen or has_shuffle_service or not master.startswith(("yarn", "k8s:")):
        return {}
    return {"spark.authenticate": "true", "spark.network.crypto.enabled": "true"}


def _importable(own: Path, scratch: Path) -> Path:
    return Path(shutil.make_archive(str(scratch / own.name), "zip", own.parent, own.name)) if own.is_dir() else own


def _escaped(text: str) -> str:
    """For a Java properties file."""
    return "".join(f"\\u{ord(each):04x}" if each in "\\=:#! \t\r\n\f" else each for each in text)
