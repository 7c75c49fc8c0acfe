"""polaris-go v1.5.9, unchanged, on the embedded registry."""

import pytest

from tests.harness import Agent, GoSdk, until
from tests.interop.sdk_contract import ORDERS, SdkContract


@pytest.fixture
def sdk(start, agent):
    return start(GoSdk(agent.registry))


class TestGoSdk(SdkContract):
    pass


@pytest.mark.parametrize("balancer", ["ringHash", "maglev", "l5cst"])
def test_a_key_reaches_the_same_instance_through_both(agent, sdk, balancer):
    for n in range(5):
        agent.register(ORDERS, 9000 + n, weight=100 + 50 * n)
    until(lambda: len(sdk.ports(ORDERS)) == 5)
    queries = [f"lb={balancer}&key=user-{n}" for n in range(50)]
    ours = [agent.pick(ORDERS, query)["port"] for query in queries]
    assert [sdk.pick(ORDERS, query)["port"] for query in queries] == ours
    assert len(set(ours)) > 1


def test_a_listener_hears_of_a_new_instance(agent, sdk):
    agent.register(ORDERS, 9000)
    until(lambda: sdk.ports(ORDERS))
    with sdk.events(f"/watch?service={ORDERS}") as events:
        agent.register(ORDERS, 9001)
        assert any(len(event.data["instances"]) == 2 for event in events)


def test_with_auth_only_a_token_registers(start):
    """This version sends a token only with registrations, so with auth on it cannot look up."""
    agent = start(Agent(settings="registry.auth = true"))
    token = (agent.data_dir / "admin.token").read_text().strip()
    sdk = start(GoSdk(agent.registry))

    for wrong in ("", "not-a-token"):
        refusal = sdk.call("POST", f"/register?service={ORDERS}", {"port": 9001, "token": wrong})
        assert "401001" in refusal.text

    sdk.register(ORDERS, 9000, token=token)
    until(lambda: agent.ports(ORDERS) == [9000])
    assert sdk.call("GET", f"/pick?service={ORDERS}").status == 502

    sdk.deregister(ORDERS, 9000, token=token)
    until(lambda: agent.ports(ORDERS) == [])
