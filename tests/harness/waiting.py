"""Waiting for an outcome rather than for a fixed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def until(
    check: Callable[[], T | None], what: str = "", *, timeout: float = 30, every: float = 0.05
) -> T:
    """Returns the first true value of `check`. A failed assertion or connection means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        last: object
        try:
            if value := check():
                return value
            last = value
        except (AssertionError, ConnectionError) as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or check}; last saw {last!r}")
        time.sleep(every)
