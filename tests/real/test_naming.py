"""Registration and lookup through two agents on a real Polaris server."""

import pytest

from tests.harness import Agent, GoSdk, until


@pytest.fixture
def connected(start, polaris):
    return lambda: start(Agent(upstream=polaris.naming, config_upstream=polaris.config))


def ports(event):
    return sorted(instance["port"] for instance in event.data["instances"])


def test_register_pick_watch_and_deregister(connected, console, namespace):
    provider, consumer, service = connected(), connected(), f"{namespace}/orders"
    first = provider.register(service, 9000, weight=70, version="v1", metadata={"env": "prod"})

    picked = until(lambda: consumer.pick(service))
    assert (picked["id"], picked["address"], picked["weight"]) == (first, "127.0.0.1:9000", 70)
    (listed,) = until(lambda: console.instances(service))
    assert (listed["id"], listed["healthy"], listed["version"]) == (first, True, "v1")
    assert listed["metadata"]["env"] == picked["metadata"]["env"] == "prod"

    with consumer.events(f"/v1/services/{service}/instances") as events:
        assert ports(next(events)) == [9000]
        second = provider.register(service, 9001)
        assert any(ports(event) == [9000, 9001] for event in events)
        provider.delete(f"/v1/registrations/{first}")
        assert any(ports(event) == [9001] for event in events)

    provider.delete(f"/v1/registrations/{second}")
    until(lambda: console.instances(service) == [])
    until(lambda: consumer.ports(service, "all=true") == [])
    assert consumer.call("GET", f"/v1/services/{service}/pick").json["code"] == "no_instance"


def test_a_long_poll_ends_with_the_change(connected, namespace):
    provider, consumer, service = connected(), connected(), f"{namespace}/orders"
    route = f"/v1/services/{service}/instances"
    provider.register(service, 9000)
    until(lambda: consumer.ports(service))
    revision = consumer.get(route)["revision"]

    assert consumer.call("GET", f"{route}?revision={revision}&wait=100ms").status == 304
    provider.register(service, 9001)
    assert len(consumer.get(f"{route}?revision={revision}&wait=30s")["instances"]) == 2


def test_an_unknown_service_is_not_found_until_it_registers(connected, namespace):
    agent, service = connected(), f"{namespace}/orders"
    pick = f"/v1/services/{service}/pick"
    until(lambda: agent.call("GET", pick).json["code"] == "service_not_found")

    connected().register(service, 9000)
    assert until(lambda: agent.pick(service))["port"] == 9000
    listed = f"/v1/services?namespace={namespace}"
    until(lambda: [found["name"] for found in agent.get(listed)["services"]] == ["orders"])


def test_agents_and_sdks_find_each_other(start, connected, polaris, namespace):
    agent, sdk, service = (
        connected(),
        start(GoSdk(polaris.naming, polaris.config)),
        f"{namespace}/orders",
    )
    registration = agent.register(service, 9000)
    sdk.register(service, 9001)
    until(lambda: agent.ports(service) == sdk.ports(service) == [9000, 9001])

    agent.delete(f"/v1/registrations/{registration}")
    until(lambda: sdk.ports(service) == [9001])
