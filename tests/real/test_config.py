"""Config files on a real Polaris server."""

import contextlib
import threading
import time
from urllib.parse import urlencode

import pytest

from tests.harness import Agent, until

FILES = "/config/v1/configfiles"
ENCRYPTED = {"encrypted": True, "encryptAlgo": "AES"}


class File:
    """One file, as an operator handles it in the console."""

    def __init__(self, console, namespace, **fields):
        self.console = console
        self.key = {"namespace": namespace, "group": "orders", "name": "conf/app one.yaml"}
        self.names = {"namespace": namespace, "group": "orders", "fileName": self.key["name"]}
        self.fields = {"format": "yaml", **fields}
        self.group_url = f"/v1/config/{namespace}/orders"
        self.url = f"{self.group_url}/conf/app%20one.yaml"

    def create(self, content):
        self.console.post(FILES, self.key | self.fields | {"content": content})

    def edit(self, content):
        self.console.put(FILES, self.key | self.fields | {"content": content})

    def release(self, *, gray=False):
        label = {"key": "env", "value": {"type": "EXACT", "value": "beta"}}
        more = {"releaseType": "gray", "betaLabels": [label]} if gray else {}
        self.console.post(f"{FILES}/release", self.names | more)

    def stop_gray(self):
        self.console.post(f"{FILES}/releases/stopbeta", [self.names])

    def draft(self):
        return self.console.get(f"{FILES}?{urlencode(self.key)}")["configFile"]

    def delete(self):
        self.console.delete(f"{FILES}?{urlencode(self.key)}")


@pytest.fixture
def agent(start, polaris, config_server):
    flags = {"upstream": polaris.naming, "config_upstream": config_server}
    return start(Agent("--allow-publish", settings="config_files.labels.env = 'beta'", **flags))


def record(agent, url):
    """The events of a stream so far, in a list that grows until the agent ends."""
    events, stream = [], agent.events(url)

    def read():
        with stream, contextlib.suppress(Exception):
            for event in stream:
                events.append(event)

    threading.Thread(target=read, daemon=True).start()
    return events


def shows(agent, file, content):
    until(lambda: agent.get(file.url)["content"] == content, f"the content {content!r}")


@pytest.mark.parametrize("kind", ["plain", "gray", "encrypted"])
def test_a_hundred_publishes_show_no_deletion_and_every_final_version(
    agent, console, namespace, kind
):
    file = File(console, namespace, **(ENCRYPTED if kind == "encrypted" else {}))
    file.create("n: 0")
    file.release()
    shows(agent, file, "n: 0")
    until(lambda: agent.get(file.group_url)["files"])
    events, listings = record(agent, file.url), record(agent, file.group_url)

    for number in range(1, 101):
        if kind == "gray" and number > 1:
            file.stop_gray()
        file.edit(f"n: {number}")
        file.release(gray=kind == "gray")
        # Spreads each run of 20 over several of the server's cache updates.
        time.sleep(0.25)
        if number % 20 == 0:
            until(lambda n=number: events[-1].data.get("content") == f"n: {n}", f"number {number}")

    assert [event for event in events if event.name != "message"] == []
    assert {event.data["content"] for event in events} <= {f"n: {n}" for n in range(101)}
    assert {len(event.data["files"]) for event in listings} == {1}
    print(f"{kind}: {len(events)} events, no deletion, 5 of 5 final versions")


def test_put_creates_and_replaces_and_a_deletion_is_heard(agent, console, namespace):
    file = File(console, namespace)
    events = record(agent, file.url)
    for content in ["\ufeffa\r\n订单\r\n", "", "b"]:
        agent.put(file.url, content)
        shows(agent, file, content)
    for content in ["over a draft", ""]:
        file.edit("unreleased")
        agent.put(file.url, content)
        shows(agent, file, content)
    assert file.draft()["format"] == "yaml"

    file.delete()
    until(lambda: events[-1].name == "deleted")
    agent.put(file.url, "again")
    until(lambda: events[-1].data.get("content") == "again")


def test_put_keeps_a_file_encrypted_with_its_tags(agent, console, namespace):
    tag = {"key": "team", "value": "shop"}
    file = File(console, namespace, tags=[tag], **ENCRYPTED)
    file.create("hunter1")
    refusal = agent.call("PUT", file.url, "plain")
    assert (refusal.status, file.draft()["content"]) == (409, "hunter1")

    file.release()
    for content in ["hunter2", "", "hunter3"]:
        agent.put(file.url, content)
        shows(agent, file, content)
        assert agent.get(file.url)["encrypted"]
    assert file.draft()["encrypted"]
    assert tag in file.draft()["tags"]
    assert not any(b"hunter" in path.read_bytes() for path in agent.data_dir.rglob("*.json"))


def test_put_during_a_gray_release_changes_nothing(agent, console, namespace):
    file = File(console, namespace)
    agent.put(file.url, "stable")
    file.edit("beta")
    file.release(gray=True)
    shows(agent, file, "beta")

    refusal = agent.call("PUT", file.url, "other")
    assert (refusal.status, file.draft()["content"]) == (409, "beta")
    assert "gray release" in refusal.json["detail"]
    file.stop_gray()
    shows(agent, file, "stable")
