"""Consul agents on loopback."""

import json
import shutil
from typing import Self

from tests.harness import Client, Process, free_port


def has_consul() -> bool:
    if not shutil.which("consul"):
        print("  skipped: the comparison with Consul, which is not on PATH")
    return bool(shutil.which("consul"))


class Consul(Process, Client):
    """A server with its store on disk or, given a `server`, a client agent that joins it."""

    def __init__(self, server: Self | None = None) -> None:
        http, self.gossip, rpc = free_port(), free_port(), free_port()
        super().__init__(address=f"127.0.0.1:{http}")
        settings = {
            "node_name": f"node-{http}",
            "data_dir": "data",
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "ports": {"http": http, "serf_lan": self.gossip, "server": rpc}
            | dict.fromkeys(("dns", "grpc", "serf_wan"), -1),
            "disable_update_check": True,
            "disable_host_node_id": True,
            "performance": {"raft_multiplier": 1},
            "server": server is None,
            "bootstrap": server is None,
            "retry_join": [f"127.0.0.1:{server.gossip}"] if server else [],
        }
        file = self.write("consul.json", json.dumps(settings))
        self.command = ["consul", "agent", "-config-file", file]

    def is_up(self) -> bool:
        return bool(self.get("/v1/status/leader"))
