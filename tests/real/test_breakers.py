"""A circuit breaker from the console of a real server."""

from tests.harness import Agent, console_body, until

RULES = "/naming/v1/circuitbreaker/rules"


def test_the_agent_follows_a_console_breaker(start, polaris, console, namespace):
    agent, service = start(Agent(upstream=polaris.naming)), f"{namespace}/orders"
    route = f"/v1/services/{service}"
    for port in (9000, 9001):
        agent.register(service, port)
    until(lambda: agent.ports(service) == [9000, 9001])

    def report(code, times):
        agent.post(f"{route}/results", [{"address": "127.0.0.1:9000", "code": code}] * times)

    [rule] = console_body("circuit-breaker", namespace)
    rule["recoverCondition"]["sleep_window"] = 3
    [created] = console.post(RULES, [rule])["responses"]
    until(lambda: agent.get(f"{route}/rules")["circuit_breaker"])
    assert agent.get(f"{route}/rules")["skipped"] == []

    report(500, 4)
    report(200, 1)
    report(500, 4)
    assert agent.ports(service) == [9000, 9001]
    report(500, 1)
    assert agent.ports(service) == [9001]

    until(lambda: agent.ports(service) == [9000, 9001], "the sleep window to end")
    report(200, 3)
    report(500, 1)
    assert agent.ports(service) == [9000, 9001]

    console.post(f"{RULES}/delete", [{"id": created["data"]["id"]}])
    until(lambda: not agent.get(f"{route}/rules")["circuit_breaker"])
