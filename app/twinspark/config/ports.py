"""Loopback ports for the servers that twinspark starts."""

import random
import socket

from twinspark.config.home import ServerRecord

LOOPBACK = "127.0.0.1"
# Below the range that the kernel gives to outgoing connections, so a port is still free after a restart.
_PORTS = range(15000, 32000)


def ports_for(server: str, count: int, taken: set[int]) -> list[int]:
    """The ports that the server has or last had, or else free ones. They are added to `taken`."""
    record = ServerRecord.read(server)
    is_reusable = record and (record.process() or all(is_free(port) and port not in taken for port in record.ports))
    ports = list(record.ports) if record and is_reusable else []
    while len(ports) < count:
        port = random.SystemRandom().choice(_PORTS)
        if port not in taken and port not in ports and is_free(port):
            ports.append(port)
    taken.update(ports)
    return ports


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
