"""Builds what the wheel carries besides Python: the jar, the tuned defaults and the main job.

`python scripts/hatch_build.py` does the same for a checkout.
"""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "app" / "twinspark" / "_built"
JAVA_PROJECTS = [ROOT / "codec", ROOT / "dialects"]
COPIED = [ROOT / "spark-defaults.conf", ROOT / "jobs" / "payments.py"]


def jdk_tool(name: str) -> str:
    java_home = os.environ.get("JAVA_HOME")
    tool = shutil.which(name, path=str(Path(java_home, "bin")) if java_home else None)
    if tool is None:
        raise SystemExit(
            f"Error: building twinspark needs JDK 17, and {name} was not found.\n"
            "Install it (apt install openjdk-17-jdk-headless, or brew install openjdk@17), or set JAVA_HOME to it."
        )
    return tool


def build_jar(target: Path, is_strict: bool) -> None:
    pyspark = importlib.util.find_spec("pyspark")
    assert pyspark and pyspark.origin, "pyspark is a build requirement"
    spark_jars = Path(pyspark.origin).parent / "jars" / "*"
    sources = [str(path) for project in JAVA_PROJECTS for path in sorted(project.glob("src/**/*.java"))]
    # -path and -classfile only report on the manifests and annotations of Spark's own jars.
    warnings = ["-Xlint:all,-path,-classfile", "-Werror"] if is_strict else ["-nowarn"]
    options = ["--release", "17", "-proc:none", "-encoding", "UTF-8", *warnings]
    options += ["-sourcepath", str(ROOT / "dialects" / "stubs"), "-implicit:none"]
    with tempfile.TemporaryDirectory() as classes:
        subprocess.run([jdk_tool("javac"), *options, "-cp", str(spark_jars), "-d", classes, *sources], check=True)
        for resources in (project / "resources" for project in JAVA_PROJECTS):
            if resources.is_dir():
                shutil.copytree(resources, classes, dirs_exist_ok=True)
        # A running JVM may have the old jar open, so it is replaced and never rewritten.
        partial = target.with_suffix(f".{os.getpid()}")
        subprocess.run([jdk_tool("jar"), "--create", "--file", str(partial), "-C", classes, "."], check=True)
        partial.replace(target)


def build(is_strict: bool) -> None:
    """Another JDK or Spark than the checkout's has other warnings, which must not fail a user's install."""
    BUILT.mkdir(exist_ok=True)
    build_jar(BUILT / "twinspark.jar", is_strict)
    for path in COPIED:
        shutil.copy(path, BUILT)


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build(is_strict=False)


if __name__ == "__main__":
    build(is_strict=True)
