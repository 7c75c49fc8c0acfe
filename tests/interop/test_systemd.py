"""The units, and the agent's side of systemd's protocols. The test plays the service manager."""

import collections
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import Start
from tests.harness import ROOT, Agent, Client, Process, agent_binary, free_address, until

UNITS = ROOT / "systemd"


def test_the_units_verify(tmp_path: Path) -> None:
    service = (UNITS / "polaris-agent.service").read_text()
    service = service.replace("/usr/bin/polaris-agent", str(agent_binary()))
    (tmp_path / "polaris-agent.service").write_text(service)
    shutil.copy(UNITS / "polaris-agent.socket", tmp_path)
    command = ["systemd-analyze", "verify", "--man=no", *tmp_path.iterdir()]
    verified = subprocess.run(command, capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")


def test_the_service_is_hardened() -> None:
    # The threshold is in tenths: an exposure of 1.5, on a scale to 10.
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=15"]
    subprocess.run([*command, UNITS / "polaris-agent.service"], check=True)


@pytest.fixture
def notices(tmp_path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(60)
        yield manager


def test_it_is_ready_and_feeds_the_watchdog_with_the_registry_down(
    start: Start, notices: socket.socket
) -> None:
    env = {"NOTIFY_SOCKET": notices.getsockname(), "WATCHDOG_USEC": "300000"}
    agent = Agent("--preload", "shop/orders", upstream=free_address(), env=env)
    agent.command[:0] = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"]
    start(agent)
    heard = iter(lambda: notices.recv(4096).decode().strip(), None)
    assert [next(heard) for _ in range(3)] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
    assert agent.call("GET", "/readyz").status == 503
    assert agent.stop() == 0
    assert "STOPPING=1" in heard


def test_it_serves_on_both_sockets_that_systemd_passes(start: Start, tmp_path: Path) -> None:
    address, path = free_address(), tmp_path / "agent.sock"
    activate = ["systemd-socket-activate", "--listen", address, "--listen", path]
    start(Process([*activate, agent_binary(), "--data-dir", "data"], address=address))
    for url in (f"http://{address}", f"unix:{path}"):
        subprocess.run([agent_binary(), "wait", "--agent", url], check=True)


def test_restarts_under_load_lose_no_call(tmp_path: Path) -> None:
    client, done = Client(free_address()), threading.Event()
    outcomes: list[object] = []

    def load() -> None:
        while not done.is_set():
            try:
                outcomes.append(client.call("GET", "/v1/services/shop/orders/pick").status)
            except OSError as error:
                outcomes.append(repr(error))

    def serve_a_while(listener: socket.socket) -> None:
        # The socket comes as standard input, and goes on as the first passed descriptor.
        pass_on = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]
        flags = ["--data-dir", str(tmp_path), "--seed", str(ROOT / "config/demo.yaml")]
        enough = len(outcomes) + 300
        with subprocess.Popen([*pass_on, agent_binary(), *flags], stdin=listener) as agent:
            try:
                until(lambda: len(outcomes) > enough)
            finally:
                agent.terminate()
        assert agent.returncode == 0

    host, port = client.address.split(":")
    with ThreadPoolExecutor() as pool, socket.create_server((host, int(port))) as listener:
        for _ in range(8):
            pool.submit(load)
        try:
            for _ in range(6):
                serve_a_while(listener)
            # Calls that now wait for a seventh start are cut off by this test.
            counted = collections.Counter(outcomes)
        finally:
            done.set()
    assert counted.keys() == {200}, counted
