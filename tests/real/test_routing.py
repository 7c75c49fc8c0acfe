"""Routing rules and hashing, on a real server and beside polaris-go."""

import contextlib
from collections.abc import Iterator

import pytest

from tests.harness import Agent, Console, GoSdk, Json, console_body, until

BETA = "header.tier=beta&label.env=prod"
PORTS = list(range(9001, 9008))


@pytest.fixture
def orders(console, namespace):
    """A service of unequal weights, whose instance 9002 alone is of version v2."""
    common = {"namespace": namespace, "service": "orders", "host": "127.0.0.1", "healthy": True}
    own = [
        {"port": port, "weight": 40 + 30 * (port % 4), "version": "v2" if port == 9002 else "v1"}
        for port in PORTS
    ]
    console.post("/naming/v1/instances", [common | fields for fields in own])
    return f"{namespace}/orders"


@pytest.fixture
def connected(start, polaris, orders):
    agent = start(Agent(upstream=polaris.naming))
    until(lambda: agent.ports(orders) == PORTS)
    return agent


@contextlib.contextmanager
def routing_rule(console: Console, rule: Json) -> Iterator[None]:
    created = console.post("/naming/v2/routings", [rule])["responses"][0]["data"]
    try:
        yield
    finally:
        console.post("/naming/v2/routings/delete", [{"id": created["id"]}])


def test_the_agent_follows_a_console_rule(connected, console, namespace, orders):
    [rule] = console_body("routing", namespace)
    with routing_rule(console, rule | {"name": namespace}):
        until(lambda: connected.ports(orders, BETA) == [9002])
        assert connected.pick(orders, BETA)["port"] == 9002
        assert connected.ports(orders, "header.tier=beta") == PORTS

        rules = connected.get(f"/v1/services/{orders}/rules")
        assert (len(rules["routing"]["inbounds"]), rules["skipped"]) == (1, [])
        for query, name, words in [
            (BETA, f"{namespace}.beta.v2", "holds 1 of 7"),
            ("header.tier=beta", None, 'label.env is missing and must equal "prod"'),
        ]:
            steps = connected.get(f"/v1/services/{orders}/pick?explain=true&{query}")["explain"]
            [step] = [step for step in steps if step["stage"] == "rule"]
            assert step["rule"] == name
            assert words in step["reason"]
    until(lambda: connected.ports(orders, BETA) == PORTS)


def test_a_path_rule_matches(connected, console, namespace, orders):
    [rule] = console_body("routing", namespace)
    [source] = rule["routing_config"]["rules"][0]["sources"]
    source["arguments"] = [{"type": "PATH", "value": {"type": "REGEX", "value": "^/pay"}}]
    with routing_rule(console, rule | {"name": namespace}):
        until(lambda: connected.ports(orders, "path=/pay/7") == [9002])
        assert connected.ports(orders, "path=/list") == PORTS


def test_keys_go_where_polaris_go_sends_them(start, polaris, connected, orders):
    sdk = start(GoSdk(polaris.naming))
    until(lambda: sdk.ports(orders) == PORTS)
    for balancer in ["ringHash", "maglev", "hash", "l5cst"]:
        queries = [f"lb={balancer}&key=user-{number}" for number in range(100)]
        ours = [connected.pick(orders, query)["port"] for query in queries]
        assert ours == [sdk.pick(orders, query)["port"] for query in queries], balancer
