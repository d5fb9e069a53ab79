"""Finds the Java that Spark and the local servers run on."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from twinspark.errors import SetupError

SPARK_JAVA_VERSIONS = (17, 21, 25)
_INSTALL = "Install JDK 17 (apt install openjdk-17-jdk-headless, or brew install openjdk@17), or set JAVA_HOME to it."


def find_java(needed_by: str, versions: tuple[int, ...] = SPARK_JAVA_VERSIONS) -> str:
    """The `java` of JAVA_HOME, or else of the PATH, as Spark chooses it."""
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(java_home, "bin")) if java_home else None)
    if java is None:
        where = f"in JAVA_HOME ({java_home})" if java_home else "on the PATH"
        raise SetupError(f"{needed_by} needs Java, and there is none {where}.\n{_INSTALL}")
    version = _major_version(java)
    if version not in versions:
        wanted = " or ".join(map(str, versions))
        found = f"is Java {version}" if version else "does not run"
        raise SetupError(f"{needed_by} needs Java {wanted}, but {java} {found}.\n{_INSTALL}")
    return java


@functools.cache
def banner(java: str) -> str:
    return subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr


def _major_version(java: str) -> int | None:
    version = re.search(r'version "(?:1\.)?(\d+)', banner(java))
    return int(version[1]) if version else None


def spark_home() -> Path:
    """The installed pyspark's folder, found without the cost of importing it."""
    spec = importlib.util.find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise SetupError("pyspark is not installed. Install twinspark with its dependencies.")
    return Path(spec.origin).parent
