"""Fixtures shared by the interop and real-server suites."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import Protocol, TypeVar

import pytest

from tests.harness import Agent, Console, Polaris, Process

pytest.register_assert_rewrite("tests.interop.sdk_contract")

P = TypeVar("P", bound=Process)


class Start(Protocol):
    def __call__(self, process: P) -> P: ...


def _named(variable: str, what: str) -> str:
    return os.environ.get(variable) or pytest.skip(f"{variable} does not name {what}")


@pytest.fixture
def start() -> Iterator[Start]:
    """Starts a process for the length of the test. A failed test shows its output."""
    with contextlib.ExitStack() as stack:

        def start_process(process: P) -> P:
            stack.enter_context(process)
            stack.callback(lambda: print(f"--- {process.command}\n{process.log()[-8000:]}"))
            return process

        yield start_process


@pytest.fixture
def agent(start: Start) -> Agent:
    """A standalone agent."""
    return start(Agent())


@pytest.fixture
def namespace() -> str:
    """A namespace that no earlier run has used, since a real server keeps its data."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def polaris() -> Polaris:
    return Polaris.from_environment() or pytest.skip("POLARIS_TEST_SERVER does not name a server")


@pytest.fixture(scope="session")
def config_server() -> str:
    return _named("POLARIS_TEST_CONFIG_SERVER", "a config server")


@pytest.fixture(scope="session")
def console() -> Console:
    return Console(_named("POLARIS_TEST_CONSOLE", "a server's HTTP API"))


@pytest.fixture(scope="session")
def limiter() -> str:
    return _named("POLARIS_TEST_LIMITER", "a limiter that is registered with the server")
