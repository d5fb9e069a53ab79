"""twinspark init"""

import shlex
import shutil
from pathlib import Path

import click

from twinspark.cli.reporting import say
from twinspark.errors import SetupError

_STARTER = Path(__file__).parent.parent / "tools" / "starter"


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
def command(folder: Path) -> None:
    """Write a starter job, and a test of its steps that needs no server.

    \b
    Example:
      twinspark init my_job
    """
    files = sorted(_STARTER.glob("*.py"))
    for file in files:
        if (folder / file.name).exists():
            raise SetupError(f"{folder / file.name} exists already, and nothing was written.\nName another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
    job = shlex.quote(str(folder / "job.py"))
    say(f"Wrote {job} and its test. Try next:\n  pytest {shlex.quote(str(folder))}\n  twinspark batch {job}")
