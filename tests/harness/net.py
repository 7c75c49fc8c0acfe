"""Loopback ports."""

import random
import socket

HOST = "127.0.0.1"

# Below the kernel's range for outgoing connections, so that none takes a port between its
# choice and its use, or while its server restarts.
_PORTS = range(22000, 32000)
_handed_out: set[int] = set()


def free_port(count: int = 1) -> int:
    """The first of `count` consecutive ports that are free for both TCP and UDP."""
    while True:
        first = random.SystemRandom().choice(_PORTS)
        ports = range(first, first + count)
        if _handed_out.isdisjoint(ports) and all(map(_is_free, ports)):
            _handed_out.update(ports)
            return first


def free_address() -> str:
    return f"{HOST}:{free_port()}"


def is_listening(address: str) -> bool:
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, int(port))) == 0


def _is_free(port: int) -> bool:
    with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        try:
            tcp.bind((HOST, port))
            udp.bind((HOST, port))
        except OSError:
            return False
    return True
