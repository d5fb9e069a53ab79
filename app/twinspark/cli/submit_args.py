"""twinspark submit-args"""

import ast
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from twinspark.cli import options

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@click.command("submit-args")
@click.argument("job", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path), metavar="[JOB.py]")
@click.option("--packages", is_flag=True, help="Let Spark fetch the connectors, instead of sending their jars.")
@options.engine
def command(job: Path | None, packages: bool, settings: "Settings") -> None:
    """Print the arguments that spark-submit needs: settings, jars, and the Python files that JOB.py imports.

    \b
    Example:
      spark-submit --master spark://host:7077 $(twinspark submit-args jobs/payments.py) jobs/payments.py stream
    """
    from twinspark.spark.artifacts import CONNECTORS
    from twinspark.spark.launch import DEFAULTS, jars

    arguments = ["--properties-file", str(DEFAULTS), "--jars", ",".join(map(str, jars(settings, not packages)))]
    if packages:
        arguments += ["--packages", ",".join(CONNECTORS.coordinates)]
    if job and (modules := _modules_beside(job.resolve(), set())):
        arguments += ["--py-files", ",".join(sorted(map(str, modules)))]
    click.echo(shlex.join(arguments))


def _modules_beside(file: Path, found: set[Path]) -> set[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else names:
            module = file.parent / f"{name}.py"
            if module.is_file() and module not in found:
                found.add(module)
                _modules_beside(module, found)
    return found
