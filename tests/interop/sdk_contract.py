"""What every unchanged Polaris SDK must be able to do with the embedded registry."""

import pytest

from tests.harness import Agent, console_body, until

ORDERS = "shop/orders"
FILE = "shop/orders/app.yaml"
SHARED_LIMIT = 200


def limit(kind, amount, **fields):
    """A manifest with a limit whose window is so long that a test stays inside it."""
    amounts = [{"maxAmount": amount, "validDuration": "86400s"}]
    rule = {"name": "daily", "namespace": "shop", "service": "orders", "type": kind}
    return {
        "services": [{"namespace": "shop", "name": "orders"}],
        "rate_limits": [rule | {"amounts": amounts} | fields],
    }


class SdkContract:
    """A subclass gives the fixture `sdk`, connected to the registry of the fixture `agent`."""

    def test_the_agent_follows_what_the_sdk_registers(self, agent, sdk):
        sdk.register(ORDERS, 9000, ttl=5, metadata={"env": "prod"})
        instance = until(lambda: agent.pick(ORDERS))
        assert (instance["address"], instance["metadata"]["env"]) == ("127.0.0.1:9000", "prod")

        sdk.deregister(ORDERS, 9000)
        until(lambda: agent.ports(ORDERS) == [])

    def test_the_sdk_follows_what_the_agent_registers(self, agent, sdk):
        first = agent.register(ORDERS, 9000, metadata={"env": "prod"})
        instance = until(lambda: sdk.pick(ORDERS))
        assert (instance["id"], instance["metadata"]["env"]) == (first, "prod")

        agent.register(ORDERS, 9001)
        agent.delete(f"/v1/registrations/{first}")
        until(lambda: sdk.ports(ORDERS) == [9001])

    def test_heartbeats_keep_an_instance_healthy_until_the_sdk_dies(self, agent, sdk):
        def healthy():
            listed = agent.get(f"/v1/services/{ORDERS}/instances?all=true")["instances"]
            return {instance["port"]: instance["healthy"] for instance in listed}

        sdk.register(ORDERS, 9000, ttl=1)
        sdk.pause()
        until(lambda: healthy() == {9000: False})
        sdk.resume()
        until(lambda: healthy() == {9000: True})

    def test_the_sdk_and_the_agent_route_alike(self, agent, sdk):
        agent.register(ORDERS, 9001, version="v1")
        agent.register(ORDERS, 9002, version="v2")
        agent.apply({"routing": console_body("routing")})
        for client in (agent, sdk):
            until(lambda c=client: c.ports(ORDERS, "header.tier=beta&label.env=prod") == [9002])
            assert client.pick(ORDERS, "header.tier=beta&label.env=prod")["port"] == 9002
            assert client.ports(ORDERS, "header.tier=free&label.env=prod") == [9001, 9002]

    def test_the_sdk_keeps_a_local_limit(self, agent, sdk):
        free = {"type": "HEADER", "key": "tier", "value": {"value": "free"}}
        agent.apply(limit("LOCAL", 3, arguments=[free]))
        until(lambda: sdk.quota(ORDERS, "header.tier=paid"))
        assert [sdk.quota(ORDERS, "header.tier=free") for _ in range(4)] == [True] * 3 + [False]
        assert sdk.quota(ORDERS, "header.tier=paid")

    @pytest.mark.parametrize("spender", ["sdk", "agent"])
    def test_the_sdk_and_an_agent_share_a_global_limit(self, start, agent, sdk, spender):
        agent.apply(limit("GLOBAL", SHARED_LIMIT))
        sidecar = start(Agent(upstream=agent.registry))
        ask = {
            "sdk": lambda: sdk.quota(ORDERS),
            "agent": lambda: sidecar.call("POST", f"/v1/services/{ORDERS}/quota").json["allowed"],
        }
        spend = ask.pop(spender)
        (other,) = ask.values()

        def both_are_refused():
            return any(not spend() for _ in range(2 * SHARED_LIMIT)) and not other()

        # The other asks too seldom to use up even half the limit by itself.
        until(both_are_refused, timeout=30, every=0.5)

    def test_the_sdk_reads_and_watches_a_config_file(self, agent, sdk):
        first, second = "pool: 4\r\nname: 订单\n", "pool: 8\n"
        agent.put(f"/v1/config/{FILE}", first)
        assert until(lambda: sdk.config(FILE))["content"] == first

        agent.put(f"/v1/config/{FILE}", second)
        until(lambda: sdk.config(FILE) == {"content": second, "changes": [second]})
