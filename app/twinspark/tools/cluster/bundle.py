"""A folder with every jar and Python package that a job needs, for a cluster with no internet.

The format Bundle 1 is `bundle.json`, `jars/`, `python/`, and the script `twinspark`.
"""

import importlib.util
import json
import logging
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.errors import SetupError
from twinspark.spark.jars import jars, named_by_user
from twinspark.spark.launch import own_settings
from twinspark.spark.versions.installed import InstalledSpark
from twinspark.tools.cluster.job_imports import JobImports

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MANIFEST = "bundle.json"
_IN_SPARK = ("pyspark", "py4j")
_LAUNCHER = """#!/bin/sh
# Runs twinspark from this folder, with the Spark of SPARK_HOME or else the installed pyspark.
here=$(cd "$(dirname "$0")" && pwd)
for library in ${{SPARK_HOME:+"$SPARK_HOME"/python/lib/*.zip}}; do
    PYTHONPATH="$library${{PYTHONPATH:+:$PYTHONPATH}}"
done
export PYTHONPATH="$here/python${{PYTHONPATH:+:$PYTHONPATH}}" TWINSPARK_BUNDLE="$here"
exec "${{PYSPARK_DRIVER_PYTHON:-python{python}}}" -m twinspark "$@"
"""


@dataclass(frozen=True)
class Target:
    """What a bundle's jars and compiled packages are made for."""

    spark: str
    scala: str
    python: str
    platform: str

    @classmethod
    def here(cls) -> "Target":
        spark, python = InstalledSpark.find(), sys.version_info
        return cls(spark.minor, spark.scala, f"{python.major}.{python.minor}", sysconfig.get_platform())

    def __str__(self) -> str:
        return f"Spark {self.spark} (Scala {self.scala}) and Python {self.python} on {self.platform}"


@dataclass(frozen=True)
class JobBundle:
    folder: Path
    target: Target

    @property
    def jars(self) -> list[Path]:
        return sorted((self.folder / "jars").iterdir())

    @property
    def python(self) -> Path:
        return self.folder / "python"

    @classmethod
    def open(cls, folder: Path) -> "JobBundle":
        if not (folder / _MANIFEST).is_file():
            raise SetupError(f"{folder} is no bundle, or was left half made.\nMake one with: twinspark bundle")
        fields = json.loads((folder / _MANIFEST).read_text(encoding="utf-8"))
        if fields.pop("version") > FORMAT_VERSION:
            raise SetupError(f"{folder} was made by a newer twinspark. Run the script `twinspark` that is in it.")
        if (target := Target(**fields)) != Target.here():
            raise SetupError(f"{folder} is for {target}, and this is {Target.here()}.\nMake it again with these.")
        return cls(folder.resolve(), target)

    @classmethod
    def gather(cls, job: Path, folder: Path, settings: Settings) -> "JobBundle":
        """Copies the packages that are installed here, so the cluster runs the versions that the job was tried with."""
        if folder.exists() and any(folder.iterdir()) and not (folder / "twinspark").is_file():
            raise SetupError(f"{folder} holds other files.\nName a new folder.")
        bundle, conf = cls(folder.resolve(), Target.here()), own_settings(settings)
        needed_jars = [*jars(settings, conf), *named_by_user(conf)]
        packages = _distributions(JobImports.of(job).installed)

        folder.mkdir(parents=True, exist_ok=True)
        (launcher := folder / "twinspark").write_text(_LAUNCHER.format(python=bundle.target.python), encoding="utf-8")
        launcher.chmod(0o755)
        (folder / _MANIFEST).unlink(missing_ok=True)
        for part in (folder / "jars", bundle.python):
            shutil.rmtree(part, ignore_errors=True)
            part.mkdir()
        log.info("Copying %d jars and %d Python packages", len(needed_jars), len(packages))
        for jar in needed_jars:
            shutil.copyfile(jar, folder / "jars" / jar.name)
        for package in packages:
            _copy(package, bundle.python)
        (folder / _MANIFEST).write_text(json.dumps({"version": FORMAT_VERSION, **asdict(bundle.target)}))
        return bundle


def _distributions(imported: Iterable[str]) -> list[metadata.Distribution]:
    """twinspark, those that the job imports, and all that they require."""
    owners, waiting = metadata.packages_distributions(), [Requirement("twinspark")]
    for module in sorted({*imported} - {*sys.stdlib_module_names, *_IN_SPARK, "twinspark"}):
        waiting += map(Requirement, owners.get(module, []))
        if module not in owners:
            lack = f'the job imports "{module}", which no installed package has, so the bundle lacks it.'
            warn("import-not-bundled", lack)
    found: dict[str, metadata.Distribution] = {}
    seen = set()
    while waiting:
        wanted = waiting.pop()
        name, extras = canonicalize_name(wanted.name), frozenset({"", *wanted.extras})
        if name in _IN_SPARK or (name, extras) in seen:
            continue
        seen.add((name, extras))
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise SetupError(f'the job needs the package "{name}", which is not installed here.') from None
        for each in map(Requirement, found[name].requires or []):
            if each.marker is None or any(each.marker.evaluate({"extra": extra}) for extra in extras):
                waiting.append(each)
    return list(found.values())


def _copy(package: metadata.Distribution, folder: Path) -> None:
    for file in package.files or []:
        if ".." not in file.parts and file.suffix not in (".pyc", ".pth") and Path(str(file.locate())).is_file():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(str(file.locate()), folder / file)
    # An editable install lists only a pointer to its source.
    name = canonicalize_name(package.name).replace("-", "_")
    is_editable = json.loads(package.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable")
    if is_editable and (spec := importlib.util.find_spec(name)) and spec.submodule_search_locations:
        source = spec.submodule_search_locations[0]
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
