"""HTTP calls and event streams."""

import http.client
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

Json = Any
Headers = Mapping[str, str] | None


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Json:
        return json.loads(self.body) if self.body else None

    def ok(self) -> Json:
        """The JSON of a 2xx reply; any other is a failed assertion."""
        assert 200 <= self.status < 300, f"{self.status}: {self.text}"
        return self.json


@dataclass(frozen=True)
class Event:
    name: str
    id: str
    data: Json


class EventStream:
    """Server-sent events. `next` blocks until one comes, at most for the client's timeout."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        assert response.status == 200, f"{response.status}: {response.read()!r}"
        self._response = response

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        fields: dict[str, str] = {}
        for line in self._response:
            if line.strip():
                name, _, value = line.decode().partition(":")
                fields[name] = value.strip()
            elif "data" in fields:
                data = json.loads(fields["data"])
                return Event(fields.get("event", "message"), fields.get("id", ""), data)
        raise StopIteration

    def close(self) -> None:
        self._response.close()


class Client:
    """Calls `address`, on a new connection each time. `headers` go with every call.

    A body of `bytes` or `str` is sent as it is, any other as JSON. `call` returns the whole
    reply; `get`, `post`, `put` and `delete` insist on success and return its JSON.
    """

    address: str
    headers: Mapping[str, str] = {}
    timeout: float = 60

    def __init__(self, address: str, headers: Headers = None) -> None:
        self.address = address
        self.headers = headers or {}

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def call(self, method: str, path: str, body: Json = None, headers: Headers = None) -> Reply:
        with self._send(method, path, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    def get(self, path: str) -> Json:
        return self.call("GET", path).ok()

    def post(self, path: str, body: Json = None) -> Json:
        return self.call("POST", path, body).ok()

    def put(self, path: str, body: Json = None) -> Json:
        return self.call("PUT", path, body).ok()

    def delete(self, path: str) -> Json:
        return self.call("DELETE", path).ok()

    def events(self, path: str) -> EventStream:
        return EventStream(self._send("GET", path, None, {"Accept": "text/event-stream"}))

    def _send(
        self, method: str, path: str, body: Json, headers: Headers
    ) -> http.client.HTTPResponse:
        sent = {**self.headers, **(headers or {})}
        if isinstance(body, str):
            body = body.encode()
        elif body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        connection = http.client.HTTPConnection(self.address, timeout=self.timeout)
        try:
            connection.request(method, path, body, sent)
            return connection.getresponse()
        finally:
            # The response holds the socket open until it is closed itself.
            if connection.sock:
                connection.sock.close()
