"""The app of the fault run: `python3 -m benches.app AGENT SERVICE PORT`.

It lives by a held connection, and on SIGTERM drains before it exits.
"""

import contextlib
import http.client
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import Client


class Hello(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def hold(agent: Client, registration: str) -> None:
    """Holds the connection for good, coming back when the agent does."""
    while True:
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            agent.events(f"{registration}/hold") as events,
        ):
            for _ in events:
                pass
        time.sleep(0.1)


def main(agent: Client, service: str, port: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    server = ThreadingHTTPServer(("127.0.0.1", port), Hello)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    namespace, name = service.split("/")
    body = {"namespace": namespace, "service": name, "port": port}
    reply = agent.post("/v1/registrations", body | {"liveness": {"type": "connection"}})
    registration = f"/v1/registrations/{reply['id']}"
    threading.Thread(target=hold, args=(agent, registration), daemon=True).start()

    signal.sigwait([signal.SIGTERM])
    drained = agent.post(f"{registration}/drain")
    agent.delete(registration)
    sys.exit(0 if drained["confirmed"] else "the drain was not confirmed")


if __name__ == "__main__":
    main(Client(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
