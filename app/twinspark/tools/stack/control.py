"""Starts, finds and stops the local servers."""

import logging
import signal
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
from filelock import FileLock

from twinspark.config.home import ServerRecord, home, running_address
from twinspark.config.ports import ports_for
from twinspark.errors import SetupError
from twinspark.retrying import retry
from twinspark.tools.stack.cassandra import Cassandra
from twinspark.tools.stack.kafka import Kafka
from twinspark.tools.stack.postgres import Postgres
from twinspark.tools.stack.registry import Registry
from twinspark.tools.stack.service import Service

log = logging.getLogger(__name__)

SERVICES: dict[str, type[Service]] = {kind.name: kind for kind in (Kafka, Registry, Cassandra, Postgres)}
_START_SECONDS = 240
_STOP_SECONDS = 60
_SECONDS_BETWEEN_WORDS = 2


def up(names: Iterable[str] = ()) -> None:
    """Starts the named services, or all, side by side. One that runs already is left alone."""
    with _lock():
        taken: set[int] = set()
        kinds = [SERVICES[name] for name in dict.fromkeys(names) or SERVICES]
        services = [kind(ports_for(kind.name, kind.port_count, taken)) for kind in kinds]
        with ThreadPoolExecutor(len(services)) as pool:
            starts = {pool.submit(start, service): service.name for service in services}
            while waiting := wait(starts, _SECONDS_BETWEEN_WORDS).not_done:
                log.info(
                    "Waiting for %s", ", ".join(sorted(starts[each] for each in waiting)), extra={"is_progress": True}
                )
        if failures := [error for started in starts if (error := started.exception())]:
            raise SetupError("\n".join(dict.fromkeys(map(str, failures)))) from failures[0]


def down(names: Iterable[str] = ()) -> None:
    """Stops the named services, or all. Their data stays."""
    with _lock(), ThreadPoolExecutor() as pool:
        list(pool.map(stop, list(names) or SERVICES))


def status() -> dict[str, str]:
    """For each service that is up, what its connection option takes."""
    flags = {name: kind.flag for name, kind in SERVICES.items()} | {"sql": "sql"}
    return {flag: address for name, flag in flags.items() if (address := running_address(name))}


def start(service: Service) -> None:
    record = ServerRecord.read(service.name)
    if record is None or record.process() is None:
        service.folder.mkdir(parents=True, exist_ok=True)
        if service.log.exists():
            service.log.replace(service.log.with_suffix(".previous.log"))
        record = ServerRecord.save(service.name, service.start().pid, service.ports, service.address)
    if not retry(lambda: record.process() is None or service.is_ready(), seconds=_START_SECONDS):
        stop(service.name)
        raise service.failure(f"was not ready after {_START_SECONDS} s")
    if record.process() is None:
        raise service.failure("stopped while starting")
    log.info("%s is up at %s", service.name, service.address)


def stop(name: str) -> None:
    record = ServerRecord.read(name)
    if record is None or (process := record.process()) is None:
        return
    with suppress(psutil.NoSuchProcess):
        # On SIGTERM, PostgreSQL would wait for its clients to leave.
        process.send_signal(signal.SIGINT if name == Postgres.name else signal.SIGTERM)
        if not retry(lambda: record.process() is None, seconds=_STOP_SECONDS):
            process.kill()
    log.info("%s is down", name)


def _lock() -> FileLock:
    folder = home() / "stack"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return FileLock(folder / "lock")
