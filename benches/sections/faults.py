"""Three apps behind three agents, and a client that picks and calls while things break."""

import contextlib
import http.client
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator

from tests.harness import ROOT, Agent, Client, Process, free_port, until

from ..figures import Figure
from ..load import repeating, timed
from ..options import Options
from ..registries import Embedded, Registry, agent_on, registry_kinds
from ..workload import key

SERVICE = key("orders")


class App(Process):
    def __init__(self, agent: Agent) -> None:
        self.port = free_port()
        command = [sys.executable, "-m", "benches.app", agent.address, SERVICE, str(self.port)]
        super().__init__(command, address=f"127.0.0.1:{self.port}", env={"PYTHONPATH": str(ROOT)})


class Site:
    """The running processes. The client has an agent of its own, and never retries."""

    def __init__(self, stack: contextlib.ExitStack, registry: Registry) -> None:
        self._stack = stack
        self.registry = registry
        stack.enter_context(registry)
        self.caller = stack.enter_context(agent_on(registry))
        self.agents = [stack.enter_context(agent_on(registry)) for _ in range(3)]
        self.apps = [self.start_app(agent) for agent in self.agents]
        self.counts: Counter[str] = Counter()

    def start_app(self, agent: Agent) -> App:
        app = self._stack.enter_context(App(agent))
        until(lambda: app.port in self.caller.ports(SERVICE), "a new app to be offered")
        return app

    def call(self) -> None:
        self.counts["calls"] += 1
        step = "failed lookups"
        try:
            address = self.caller.pick(SERVICE)["address"]
            step = "failed requests"
            Client(address).get("/")
        except (AssertionError, OSError, http.client.HTTPException):
            self.counts[step] += 1

    def settle(self) -> None:
        """Waits until the client's agent is in touch with the registry and offers every app."""
        ports = sorted(app.port for app in self.apps)

        def settled() -> bool:
            answer = self.caller.get(f"/v1/services/{SERVICE}/instances")
            sure = not answer["stale"] and "degraded" not in answer
            return sure and sorted(instance["port"] for instance in answer["instances"]) == ports

        until(settled, "all apps to be offered afresh", timeout=90)

    def roll(self) -> None:
        for n, agent in enumerate(self.agents):
            old, self.apps[n] = self.apps[n], self.start_app(agent)
            if old.stop() != 0:
                raise RuntimeError(f"an app did not drain: {old.log()}")

    def kill_app(self, n: int) -> float:
        """The milliseconds until the client's agent stops offering it."""
        app = self.apps[n]

        def die() -> None:
            app.child.kill()
            until(lambda: app.port not in self.caller.ports(SERVICE), every=0.002)

        delay = timed(die)
        self.apps[n] = self.start_app(self.agents[n])
        return delay

    def restart_agent(self) -> None:
        self.agents[0].kill()
        time.sleep(1)
        self.agents[0].start()

    def freeze_registry(self, seconds: int) -> None:
        self.registry.pause()
        time.sleep(seconds)
        self.registry.resume()

    def restart_registry(self, seconds: int, wipe: bool) -> float:
        """The seconds from its ports' opening until it holds every app."""
        self.registry.kill()
        if wipe:
            self.registry.wipe()
        time.sleep(seconds)
        self.registry.start()
        back = timed(lambda: until(lambda: self.registry.count(SERVICE) >= 3, timeout=90))
        return back / 1000


def measure(options: Options) -> Iterator[Figure]:
    for kind in registry_kinds():
        with contextlib.ExitStack() as stack:
            site = Site(stack, kind())
            with repeating(site.call):
                yield from _break_things(site, options)


def _break_things(site: Site, options: Options) -> Iterator[Figure]:
    on, outage = f"({site.registry.name})", options.span(8)
    counted = 0

    def failed_requests(during: str, target: int | None = 0) -> Figure:
        nonlocal counted
        site.settle()
        before, counted = counted, site.counts["failed requests"]
        return Figure(f"Failed requests: {during} {on}", counted - before, at_most=target)

    site.roll()
    yield failed_requests("rolling deploy")
    site.restart_agent()
    time.sleep(outage)  # Longer than the TTL, so that a lost registration would show.
    yield failed_requests("an app's agent killed and restarted")
    site.freeze_registry(outage)
    yield failed_requests(f"registry frozen for {outage} s")
    site.restart_registry(outage, wipe=False)
    yield failed_requests(f"registry killed for {outage} s")
    back = site.restart_registry(outage, wipe=True)
    yield failed_requests("registry killed and wiped")
    yield Figure(f"Registrations back after the wipe {on}", back, "s", at_most=5)

    kills = 2 if options.smoke else 9
    gone = statistics.median(site.kill_app(n % 3) for n in range(kills))
    target = 50 if isinstance(site.registry, Embedded) else 2000
    yield Figure(f"A killed app leaves another agent's lookups {on}", gone, "ms", at_most=target)
    yield failed_requests(f"{kills} apps killed", None)
    yield Figure(f"Calls in the whole run {on}", site.counts["calls"])
    yield Figure(f"Failed lookups in the whole run {on}", site.counts["failed lookups"], at_most=0)
