"""The batch measures."""

import functools
import json
import sys
import uuid
from contextlib import ExitStack

from benchmarks import data, report
from benchmarks.contenders import HERE, TWINSPARK, ask, check, fetch_peer, flink_peer, spark_peer, started, timed
from twinspark import stack

COUNT = 2_500_000
_WARM = [sys.executable, str(HERE / "warm_twinspark.py")]


def _run(name, worker, topic, expected):
    answer = ask(worker, topic)
    if "totals" in answer:
        check(name, answer["totals"], expected)
    elif answer["records"] != sum(data.kafka().offsets(topic).end.values()):
        raise SystemExit(f"{name} fetched {answer['records']} records")
    return answer["seconds"]


def warm(rounds):
    topic, expected = data.payments(COUNT)
    commands = {
        "ours": _WARM,
        "spark": spark_peer("warm", topic),
        "flink": flink_peer(topic),
        "fetch": fetch_peer(),
    }
    with ExitStack() as running:
        workers = {name: running.enter_context(started(command)) for name, command in commands.items()}
        runs = {name: functools.partial(_run, name, worker, topic, expected) for name, worker in workers.items()}
        times = report.interleaved(rounds + 2, warm_ups=10, **runs)
    report.faster("Warm query", times["ours"], "PySpark", times["spark"], 2)
    report.faster("Warm query", times["ours"], "Flink SQL", times["flink"], 3)
    report.at_most("Warm query", times["ours"], "fetching only", times["fetch"], 1.8)


def volume(rounds):
    """Ten times the data in 1 GiB, and from the difference, what more records cost."""
    topics = {"few": data.payments(COUNT), "many": data.payments(10 * COUNT)}
    with started([*_WARM, "spark.driver.memory=1g"]) as ours, started(fetch_peer()) as fetch:
        runs = {
            f"{name} {size}": functools.partial(_run, name, worker, *topic)
            for name, worker in (("ours", ours), ("fetch", fetch))
            for size, topic in topics.items()
        }
        times = report.interleaved(rounds, warm_ups=1, **runs)
    report.at_most("25M payments, warm, 1 GiB heap", times["ours many"], "the usual 2.5M", times["ours few"], 11)
    further = {
        name: [
            (many - few) / (9 * COUNT) * 1e7
            for many, few in zip(times[f"{name} many"], times[f"{name} few"], strict=True)
        ]
        for name in ("ours", "fetch")
    }
    report.at_most("Each further 10M payments", further["ours"], "fetching only", further["fetch"], 2)


def cluster(rounds):
    """Executors in processes of their own, so that all which the fast path needs must travel to them."""
    topic, expected = data.payments(COUNT)
    with started([*_WARM, "spark.master=local-cluster[2,1,1024]"]) as apart, started(_WARM) as together:
        runs = {
            name: functools.partial(_run, name, worker, topic, expected)
            for name, worker in (("apart", apart), ("together", together))
        }
        times = report.interleaved(rounds, warm_ups=3, **runs)
    report.at_most("Warm query on `local-cluster`", times["apart"], "in one process", times["together"])


def process(rounds):
    topic, expected = data.payments(COUNT)
    # Any other Spark setting than the server's keeps a command from using it.
    cold = ["--conf", "spark.app.name=cold"]

    def ours(*options):
        seconds, printed = timed(
            [*TWINSPARK, "aggregate", topic, "--by", "currency", "--sum", "amount", "--format", "json", *options]
        )
        check("twinspark", {row["currency"]: row["sum_amount"] for row in json.loads(printed)["rows"]}, expected)
        return seconds

    def script():
        seconds, printed = timed(spark_peer("batch", topic))
        check("PySpark", json.loads(printed)["totals"], expected)
        return seconds

    with started([*TWINSPARK, "serve"]) as server:
        server.stdout.readline()
        for _ in range(3):
            ours()
        # The warm-up round makes the class archive.
        times = report.interleaved(rounds, warm_ups=1, cold=lambda: ours(*cold), served=ours, script=script)
    report.faster("`aggregate`, whole process, cold", times["cold"], "PySpark", times["script"], 2.5)
    report.faster("`aggregate`, with `serve` running", times["served"], "PySpark", times["script"], 18)


def shapes(rounds):
    topics = {
        "usual": data.payments(COUNT),
        "One partition": data.payments(COUNT, partitions=1),
        "1% bad records": data.payments(COUNT, bad_every=100),
        "100 fields, 2 used": data.payments(COUNT, wide=True),
    }
    with started([*_WARM, "spark.driver.memory=1g"]) as worker:
        runs = {name: functools.partial(_run, name, worker, *topic) for name, topic in topics.items()}
        times = report.interleaved(rounds, warm_ups=1, **runs)
    usual = times.pop("usual")
    for name, ours in times.items():
        report.at_most(f"{name}, warm, 1 GiB heap", ours, "the usual 2.5M", usual)


def load(rounds):
    file, expected = data.payments_file(1_000_000)
    servers, topics = stack.status(), []

    def run(command):
        topics.append(f"loaded_{uuid.uuid4().hex}")
        data.kafka().create_topic(topics[-1])
        return timed(command(topics[-1]))[0]

    peer = [sys.executable, str(HERE / "peers" / "load_loop.py"), str(file)]
    times = report.interleaved(
        rounds,
        ours=lambda: run(lambda topic: [*TWINSPARK, "load", str(file), "--to", topic]),
        loop=lambda: run(lambda topic: [*peer, topic, servers["kafka"], servers["registry"]]),
    )
    with started(_WARM) as worker:
        for topic in topics:
            _run(topic, worker, topic, expected)
    report.faster("`load` of 1M CSV rows", times["ours"], "AvroSerializer loop", times["loop"], 3)
