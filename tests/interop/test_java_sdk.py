"""polaris-java 2.1.1.0, unchanged, on the embedded registry."""

import pytest

from tests.harness import Agent, JavaSdk, until
from tests.interop.sdk_contract import FILE, ORDERS, SdkContract


@pytest.fixture
def sdk(start, agent):
    return start(JavaSdk(agent.registry))


class TestJavaSdk(SdkContract):
    pass


def test_with_auth_a_token_registers_and_reads(start):
    seed = {
        "config_files": [
            {"namespace": "shop", "group": "orders", "name": "app.yaml", "content": "pool: 4\n"}
        ]
    }
    agent = start(Agent(seed=seed, settings="registry.auth = true"))
    token = (agent.data_dir / "admin.token").read_text().strip()
    sdk = start(JavaSdk(agent.registry, token=token))

    sdk.register(ORDERS, 9000, ttl=5)
    until(lambda: sdk.ports(ORDERS) == [9000])
    assert sdk.config(FILE)["content"] == "pool: 4\n"
