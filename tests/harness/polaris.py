"""A real Polaris server that someone else runs."""

import json
import os
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlencode

from .process import ROOT
from .web import Client, Json


def console_body(name: str, namespace: str = "shop") -> Json:
    """A recorded console request, moved from the namespace `shop` to `namespace`."""
    text = (ROOT / "tests/fixtures/console" / f"{name}.json").read_text()
    return json.loads(text.replace('"shop"', json.dumps(namespace)))


class Console(Client):
    """The server's HTTP API, logged in to its default account."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        login = self.post("/core/v1/user/login", console_body("login"))
        self.token: str = login["loginResponse"]["token"]
        self.headers = {"X-Polaris-Token": self.token}

    def instances(self, service: str) -> list[Json]:
        """What the server holds for `namespace/name`."""
        namespace, name = service.split("/", 1)
        query = urlencode({"namespace": namespace, "service": name, "limit": 100})
        return list(self.get(f"/naming/v1/instances?{query}").get("instances") or [])


@dataclass(frozen=True)
class Polaris:
    """The server's addresses; `config` and `console` may be empty."""

    naming: str
    config: str
    console: str

    @classmethod
    def from_environment(cls) -> Self | None:
        naming = os.environ.get("POLARIS_TEST_SERVER")
        config = os.environ.get("POLARIS_TEST_CONFIG_SERVER", "")
        return cls(naming, config, os.environ.get("POLARIS_TEST_CONSOLE", "")) if naming else None
