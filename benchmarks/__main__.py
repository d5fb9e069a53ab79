"""python -m benchmarks [--rounds N] [MEASURE...]"""

import logging
import os

import click

from benchmarks import batches, jobs, lookups, nightly, profiles, report, streams
from twinspark import stack
from twinspark.config.home import cache

MEASURES = [
    batches.warm,
    jobs.jobs,
    batches.process,
    streams.catch_up,
    streams.delay,
    batches.volume,
    batches.cluster,
    batches.shapes,
    jobs.baseline,
    lookups.lookup,
    nightly.nightly,
    batches.load,
    streams.air_quality,
    profiles.profile,
]
BY_NAME = {measure.__name__: measure for measure in MEASURES}


@click.command()
@click.argument("measures", nargs=-1, type=click.Choice(list(BY_NAME)))
@click.option("--rounds", default=3, show_default=True)
def main(measures, rounds):
    """Runs the named measures, or all, on a stack of their own. Fails if any contender's totals are wrong."""
    for variable in [name for name in os.environ if name.startswith("TWINSPARK_") and name != "TWINSPARK_MAVEN_MIRROR"]:
        del os.environ[variable]
    os.environ |= {
        "TWINSPARK_HOME": str(cache() / "benchmark"),
        "TWINSPARK_CONFIG": os.devnull,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    logging.basicConfig(format="%(message)s")
    logging.getLogger("twinspark.spark.artifacts").setLevel(logging.INFO)
    stack.up()
    try:
        print(report.HEADER)
        for name in measures or BY_NAME:
            BY_NAME[name](rounds)
    finally:
        stack.down()


main()
