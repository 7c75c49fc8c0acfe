"""Registers a gunicorn server: gunicorn --config hooks.py --bind 127.0.0.1:8000 app:app

The agent probes the port, so no worker has to send heartbeats. During an upgrade by SIGUSR2 two
masters share that port. Each names itself as an `owner`, so the old one's leaving changes nothing.
"""

import json
import os
import urllib.request
from typing import Any

AGENT = os.environ.get("POLARIS_AGENT_URL", "http://127.0.0.1:8095")


def _call(method: str, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(AGENT + path, data, method=method)
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.loads(response.read() or "null")


def when_ready(server: Any) -> None:
    instance = {
        "namespace": "shop",
        "service": "web",
        "port": server.LISTENERS[0].getsockname()[1],
        "liveness": {"type": "tcp"},
        "owner": str(server.pid),
    }
    # Kept on the server, since SIGHUP loads this file anew.
    server.registration = _call("POST", "/v1/registrations", instance)["id"]
    server.log.info("Registered by master %s", server.pid)


def on_exit(server: Any) -> None:
    _call("DELETE", f"/v1/registrations/{server.registration}?owner={server.pid}")
