"""Where twinspark's time goes in each shape of job, from Java Flight Recorder's samples."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil

from benchmarks import jobs, lookups
from benchmarks.contenders import HERE, ask, started
from twinspark.config.home import home
from twinspark.spark.java import find_java

# A sample belongs to the innermost frame that one of these matches.
_PARTS = {
    "Kafka's consumer": r"org\.apache\.kafka\.",
    "Spark's Kafka reader": r"org\.apache\.spark\.sql\.kafka010\.",
    "Decoding": r"twinspark\.codec\.|twinspark\.topic\.(DecodingReader|KafkaRecords)",
    "Adding up in the reader": r"twinspark\.topic\.PresummingReader",
    "Counting": r"\.(AggregatingAccumulator|CollectMetricsExec)",
    "Sorting and shuffling": r"\.unsafe\.sort\.|\.UnsafeExternalRowSorter|\.UnsafeRowSerializer|\.spark\.storage\.Disk",
    "Spark's other operators": r"\.BufferedRowIterator|\.sql\.execution\.window\.",
    "Starting and ending tasks": r"\.Executor\$TaskRunner",
}
_REST = "Planning and scheduling"
_WARM_UPS = 6


def _part(sample):
    found = (part for frame in sample.splitlines() for part, pattern in _PARTS.items() if re.search(pattern, frame))
    return next(found, _REST)


def _java_tool(name, *arguments):
    tool = Path(find_java("The benchmark")).resolve().with_name(name)
    return subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def _shares(worker, request, runs):
    for _ in range(_WARM_UPS):
        ask(worker, request)
    java = next(child.pid for child in psutil.Process(worker.pid).children(recursive=True) if child.name() == "java")
    recording = home() / "profile.jfr"
    _java_tool("jcmd", java, "JFR.configure", "stackdepth=256")
    _java_tool("jcmd", java, "JFR.start", "name=job", "settings=profile")
    for _ in range(runs):
        ask(worker, request)
    _java_tool("jcmd", java, "JFR.stop", "name=job", f"filename={recording}")
    printed = _java_tool("jfr", "print", "--events", "jdk.ExecutionSample", "--stack-depth", 256, recording)
    samples = Counter(map(_part, printed.split("jdk.ExecutionSample")[1:]))
    return [f"{samples[part] / samples.total():.0%}" for part in (*_PARTS, _REST)]


def profile(rounds):
    shapes = [jobs.SHAPES[name] + (name,) for name in ("small", "sum", "filter", "daily", "deduplicate")]
    requests = {
        "warm_jobs.py": {
            title: f"{name} {jobs.made_topic(kind, count)} none" for title, kind, count, _, name in shapes
        },
        "warm_lookup.py": {"The lookup": f"{lookups.make()[0]} rate"},
    }
    print(f"\n| Job | {' | '.join([*_PARTS, _REST])} |\n{'|---' * (len(_PARTS) + 2)}|")
    for script, by_title in requests.items():
        with started([sys.executable, str(HERE / script)]) as worker:
            for title, request in by_title.items():
                print(f"| {title} | {' | '.join(_shares(worker, request, 2 * rounds))} |", flush=True)
