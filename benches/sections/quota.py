"""How closely three clients keep one global limit, through the embedded limiter."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import partial

from tests.harness import Agent, GoSdk

from ..figures import Figure
from ..load import repeating
from ..options import Options
from ..workload import NAMESPACE, key, path, rate_limit

LIMIT, CLIENTS, CALLS_PER_SECOND = 100, 3, 200


def measure(options: Options) -> Iterator[Figure]:
    names, seconds = ("agents", "sdks"), options.span(10)
    seed = {
        "services": [{"namespace": NAMESPACE, "name": name} for name in names],
        "rate_limits": [rate_limit(name, "GLOBAL", LIMIT) for name in names],
    }
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(Agent(seed=seed)).registry
        agents = [stack.enter_context(Agent(upstream=upstream)) for _ in range(CLIENTS)]
        ours = _grants([partial(_ask, agent) for agent in agents], seconds)
        sdks = [stack.enter_context(GoSdk(upstream)) for _ in range(CLIENTS)]
        theirs = _grants([partial(sdk.quota, key("sdks")) for sdk in sdks], seconds)
    exact = LIMIT * seconds
    yield Figure(f"Grants of three agents in {seconds} s", ours, "", "exact", exact)
    yield Figure("Error of three agents", abs(ours / exact - 1) * 100, "%", at_most=3)
    yield Figure("Error of three polaris-go processes", abs(theirs / exact - 1) * 100, "%")


def _ask(agent: Agent) -> bool:
    return bool(agent.call("POST", path("agents", "quota")).json["allowed"])


def _grants(clients: list[Callable[[], bool]], seconds: int) -> int:
    """Grants in whole windows, which begin on the epoch's seconds, after one to settle in."""
    granted: list[float] = []

    def ask(client: Callable[[], bool]) -> None:
        if client():
            granted.append(time.time())

    with contextlib.ExitStack() as stack:
        for client in clients:
            stack.enter_context(repeating(partial(ask, client), every=1 / CALLS_PER_SECOND))
        start = math.ceil(time.time()) + 1
        time.sleep(start + seconds - time.time())
    return sum(start <= moment < start + seconds for moment in granted)
