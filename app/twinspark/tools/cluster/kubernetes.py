"""A driver on Kubernetes takes its connections from its pod, and none from the machine that submits it.

Spark copies each file that it is given to `spark.kubernetes.file.upload.path`, and leaves it there. It puts its own
settings into a ConfigMap, which is no place for a secret either.
"""

import re
from collections.abc import Mapping

from twinspark.config.masking import SECRET_NAME
from twinspark.config.settings import Settings
from twinspark.errors import UsageError

_IN_POD = re.compile(r"spark\.kubernetes\.(driverEnv|driver\.secretKeyRef)\.TWINSPARK_")
_FROM_A_SECRET = (
    "Put the driver's twinspark.toml and its key files into a Secret:\n"
    "  kubectl create secret generic twinspark --from-file=twinspark.toml\n"
    "Then submit with:\n"
    "  --conf spark.kubernetes.driver.secrets.twinspark=/etc/twinspark"
    " --conf spark.kubernetes.driverEnv.TWINSPARK_CONFIG=/etc/twinspark/twinspark.toml"
)


def check_pod_has_connections(settings: Settings, conf: Mapping[str, str]) -> None:
    given = [f"--{name}" for name in ("kafka", "registry", "cassandra", "jdbc") if getattr(settings, name)]
    # Those of Kubernetes itself name a Secret, or Spark makes one of them.
    given += [name for name in conf if SECRET_NAME.search(name) and not name.startswith("spark.kubernetes.")]
    if given:
        raise UsageError(
            f"a driver on Kubernetes cannot be sent {', '.join(given)} in private. That belongs in its own settings.\n"
            f"{_FROM_A_SECRET}"
        )
    if not any(map(_IN_POD.match, conf)):
        raise UsageError(
            "a driver on Kubernetes is sent no connections, as their passwords would stay in the upload path.\n"
            f"{_FROM_A_SECRET}"
        )
