"""Global limits through a real polaris-limiter, shared with polaris-go."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import Start
from tests.harness import Agent, Console, GoSdk, Json, Polaris, until

pytestmark = pytest.mark.usefixtures("limiter")

Ask = Callable[[], bool]


def add_rule(console: Console, namespace: str, amount: int, duration: str, **more: Json) -> str:
    """Limits a new service, and returns it as `namespace/name`."""
    console.post("/naming/v1/namespaces", [{"name": namespace}])
    console.post("/naming/v1/services", [{"namespace": namespace, "name": "orders"}])
    amounts = [{"maxAmount": amount, "validDuration": duration}]
    rule = {"name": "qps", "namespace": namespace, "service": "orders", "type": "GLOBAL"}
    console.post("/naming/v1/ratelimits", [rule | {"amounts": amounts} | more])
    return f"{namespace}/orders"


def quota(agent: Agent, service: str, query: str = "") -> Json:
    return agent.call("POST", f"/v1/services/{service}/quota?{query}").json


def wait_for_rule(agent: Agent, service: str, query: str = "") -> None:
    """Asks for more than there is, which takes nothing, until the limiter is behind the answer."""

    def is_shared() -> bool:
        answer = quota(agent, service, f"tokens=1000000&{query}")
        return not answer["allowed"] and "degraded" not in answer

    until(is_shared, "the rule and the limiter")


def paced(asks: Sequence[Ask], rate: int, seconds: int) -> list[list[int]]:
    """Calls each at `rate` a second, and returns each one's grants in each whole second."""
    begin = int(time.time()) + 1

    def run(ask: Ask) -> list[int]:
        grants = [0] * seconds
        for call in range(rate * seconds):
            time.sleep(max(0, begin + call / rate - time.time()))
            if ask() and (second := int(time.time()) - begin) < seconds:
                grants[second] += 1
        return grants

    with ThreadPoolExecutor(len(asks)) as pool:
        return list(pool.map(run, asks))


def test_an_agent_and_polaris_go_name_a_counter_alike(
    start: Start, polaris: Polaris, console: Console, namespace: str
) -> None:
    any_value = {"type": "REGEX", "value": ".+"}
    arguments = [
        {"type": "HEADER", "key": "x-user", "value": any_value},
        {"type": "CUSTOM", "key": "plan", "value": {"value": "free"}},
    ]
    service = add_rule(console, namespace, 20, "86400s", method=any_value, arguments=arguments)
    agent, ada, bob = start(Agent(upstream=polaris.naming)), "ada", "bob"

    def query(user: str) -> str:
        return f"method=Pay&label.plan=free&header.x-user={user}"

    wait_for_rule(agent, service, query(ada))
    sdk = start(GoSdk(polaris.naming))
    assert quota(agent, service, f"tokens=20&{query(ada)}")["allowed"]
    # Alone, the SDK would grant 20. It grants a few before the limiter's first answer.
    assert sum(paced([lambda: sdk.quota(service, query(ada))], 4, 4)[0]) < 10

    assert sum(paced([lambda: sdk.quota(service, query(bob))], 10, 3)[0]) >= 20
    wait_for_rule(agent, service, query(bob))
    assert not quota(agent, service, query(bob))["allowed"]


def test_an_agent_and_polaris_go_share_a_rate(
    start: Start, polaris: Polaris, console: Console, namespace: str
) -> None:
    service = add_rule(console, namespace, 100, "1s")
    agent = start(Agent(upstream=polaris.naming))
    wait_for_rule(agent, service)
    sdk = start(GoSdk(polaris.naming))
    asks: list[Ask] = [lambda: quota(agent, service)["allowed"], lambda: sdk.quota(service)]
    ours, theirs = (sum(grants[2:]) for grants in paced(asks, 200, 12))
    print(f"in ten seconds the agent granted {ours} and polaris-go {theirs}")
    assert 900 <= ours + theirs <= 1150
    assert min(ours, theirs) > 250


def test_three_agents_share_a_rate(
    start: Start, polaris: Polaris, console: Console, namespace: str
) -> None:
    service = add_rule(console, namespace, 100, "1s")

    def joined() -> Ask:
        agent = start(Agent(upstream=polaris.naming))
        wait_for_rule(agent, service)
        return lambda: quota(agent, service)["allowed"]

    grants = paced([joined() for _ in range(3)], 200, 12)
    seconds = [sum(second) for second in zip(*grants, strict=True)]
    print(f"three agents granted {sum(seconds[2:])} in ten seconds; by second, {seconds}")
    assert 950 <= sum(seconds[2:]) <= 1050
