"""The Polaris SDKs, each behind the small HTTP program of tests/peers."""

import functools
import subprocess
from pathlib import Path

from .net import free_address
from .process import ROOT, Process
from .web import Client, Json

_BUILT = ROOT / "target/peers"


@functools.cache
def go_program(name: str) -> Path:
    """Builds a program of tests/peers/go."""
    command = ["go", "build", "-o", str(_BUILT / name), f"./{name}"]
    subprocess.run(command, cwd=ROOT / "tests/peers/go", check=True)
    return _BUILT / name


@functools.cache
def _java_class_path() -> str:
    output = _BUILT / "java"
    command = ["mvn", "--batch-mode", "--quiet", f"-Dpeer.output={output}", "compile"]
    subprocess.run(command, cwd=ROOT / "tests/peers/java", check=True)
    return f"{output}/classes:{output}/lib/*"


class Sdk(Process, Client):
    """The calls that both peers serve. A `service` is `namespace/name`."""

    def register(self, service: str, port: int, **fields: Json) -> None:
        """The SDK beats from then on. `fields` are `ttl`, `metadata` and `token`."""
        self.post(f"/register?service={service}", {"port": port, **fields})

    def deregister(self, service: str, port: int, **fields: Json) -> None:
        self.post(f"/deregister?service={service}", {"port": port, **fields})

    def pick(self, service: str, query: str = "") -> Json:
        """`query` takes `header.K`, `label.K`, `lb` and `key`."""
        return self.get(f"/pick?service={service}&{query}")["instance"]

    def ports(self, service: str, query: str = "") -> list[int]:
        instances = self.get(f"/instances?service={service}&{query}")["instances"]
        return sorted(instance["port"] for instance in instances)

    def quota(self, service: str, query: str = "") -> bool:
        """`query` takes `method`, `header.K` and `label.K`."""
        return bool(self.get(f"/quota?service={service}&{query}")["allowed"])

    def config(self, file: str) -> Json:
        """For `namespace/group/name`: its `content`, and the `changes` that a listener heard."""
        return self.get(f"/config?file={file}")


class GoSdk(Sdk):
    """polaris-go. `config_upstream` defaults to `upstream`."""

    def __init__(
        self, upstream: str, config_upstream: str = "", *, core: int | None = None
    ) -> None:
        address = free_address()
        command = [str(go_program("sdk")), address, upstream, config_upstream or upstream]
        super().__init__(command, address=address, core=core)


class JavaSdk(Sdk):
    """polaris-java. `config_upstream` defaults to `upstream`."""

    def __init__(self, upstream: str, config_upstream: str = "", *, token: str = "") -> None:
        address = free_address()
        java = ["java", "-XX:TieredStopAtLevel=1", "-Duser.home=.", "-cp", _java_class_path()]
        command = [*java, "Peer", address, upstream, config_upstream or upstream, token]
        super().__init__(command, address=address)
