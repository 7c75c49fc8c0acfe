"""Schemathesis generates calls from /openapi.json, right and wrong, and holds the answers to it."""

import os
import re
import subprocess

from tests.harness import ROOT, Agent, Nginx

CHECKS = [
    "no_failure_of_the_agent",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def test_no_call_gets_a_failure_or_an_answer_outside_the_schema(start):
    agent = start(Agent("--seed", ROOT / "config/demo.yaml", settings="cache.timeout = '30s'"))
    port = int(start(Nginx("return 200;")).address.split(":")[1])
    gray = {"content": "a", "gray": {"match": {"env": "beta"}, "content": "b"}}
    agent.apply(
        {"config_files": [{"namespace": "shop", "group": "orders", "name": "gray.yaml"} | gray]}
    )
    env = {
        "SCHEMATHESIS_HOOKS": str(ROOT / "tests/interop/openapi_hooks.py"),
        "APP_PORT": str(port),
        "REGISTRATION": agent.register("shop/web", port, liveness={"type": "tcp"}),
        "INSTANCE": agent.pick("shop/orders", "header.x-beta=1")["id"],
    }
    command = ["schemathesis", "run", f"{agent.url}/openapi.json", "--checks", ",".join(CHECKS)]
    command += ["--phases", "examples,coverage,fuzzing", "--seed", "1", "--max-examples", "30"]
    command += ["--no-shrink", "--generation-database", "none", "--suppress-health-check", "all"]
    command += ["--max-redirects", "0", "--request-timeout", "90", "--continue-on-failure"]
    subprocess.run(command, cwd=agent.folder, env=os.environ | env, check=True, timeout=1200)

    # Refusals alone would show little about the schema.
    metrics = agent.call("GET", "/metrics").text
    successes = dict(re.findall(r'\{(method=.*),status="2xx"\} (\S+)', metrics))
    refused = [route for route, count in successes.items() if float(count) == 0]
    print("never succeeded:", *refused, sep="\n")
    assert len(refused) < len(successes) / 4
    assert "panicked" not in agent.log()
