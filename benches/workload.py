"""The services that the benchmarks look up."""

from tests.harness import Json

NAMESPACE = "bench"
GROUPS = 10
# Only the last of the ten routes matches this, and it selects a tenth of the instances.
ROUTED = f"header.x-group=g{GROUPS - 1}"


def key(name: str) -> str:
    return f"{NAMESPACE}/{name}"


def path(name: str, route: str) -> str:
    return f"/v1/services/{key(name)}/{route}"


def manifest(sizes: dict[str, int]) -> Json:
    """Services of those sizes, each with ten routes and a rate limit that never refuses."""
    return {
        "services": [
            {"namespace": NAMESPACE, "name": name, "instances": list(map(_instance, range(size)))}
            for name, size in sizes.items()
        ],
        "routing": [_route(name, group) for name in sizes for group in range(GROUPS)],
        "rate_limits": [rate_limit(name, "LOCAL", 1_000_000_000) for name in sizes],
    }


def rate_limit(service: str, kind: str, per_second: int) -> Json:
    return {
        "name": service,
        "namespace": NAMESPACE,
        "service": service,
        "type": kind,
        "amounts": [{"maxAmount": per_second, "validDuration": "1s"}],
    }


def _instance(n: int) -> Json:
    return {
        "host": f"127.0.0.{1 + n % 250}",
        "port": 9000 + n // 250,
        "metadata": {"env": "prod", "group": f"g{n % GROUPS}"},
        "location": {"region": "north", "zone": "north-1", "campus": "north-1a"},
    }


def _route(service: str, group: int) -> Json:
    value = {"value": f"g{group}"}
    argument = {"type": "HEADER", "key": "x-group", "value": value}
    source = {"namespace": "*", "service": "*", "arguments": [argument]}
    callee = {"namespace": NAMESPACE, "service": service, "weight": 100, "labels": {"group": value}}
    return {
        "name": f"{service}-{group}",
        "enable": True,
        "priority": group,
        "routing_config": {
            "@type": "type.googleapis.com/v1.RuleRoutingConfig",
            "rules": [{"sources": [source], "destinations": [callee]}],
        },
    }
