"""A child process with a private folder, a log, and its resource figures."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from .net import is_listening
from .waiting import until

ROOT = Path(__file__).resolve().parents[2]


class Process:
    """Runs `command` in `folder` from `start` on. As a context manager, it starts and cleans up.

    `address`, if given, is where it listens once it is up. `core` pins it to one CPU.
    """

    def __init__(
        self,
        command: Sequence[str | Path] = (),
        *,
        address: str = "",
        env: Mapping[str, str] | None = None,
        core: int | None = None,
    ) -> None:
        self.command = list(command)
        self.address = address
        self.env = dict(env or {})
        self.core = core
        self.folder = Path(tempfile.mkdtemp(prefix="polaris-test-"))
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def child(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.command[0]} was never started")
        return self._child

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        """Starts it, or starts it again on the same folder and ports, and waits until it is up."""
        pin = [] if self.core is None else ["taskset", "--cpu-list", str(self.core)]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("POLARIS_AGENT_")}
        with (self.folder / "output.log").open("ab") as log:
            self._child = subprocess.Popen(
                [*pin, *self.command],
                cwd=self.folder,
                env=inherited | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        until(lambda: not self.running or self.is_up(), "a start", timeout=90, every=0.01)
        if not self.running:
            status = self.child.returncode
            raise RuntimeError(f"{self.command[0]} exited with {status}:\n{self.log()}")

    def is_up(self) -> bool:
        return not self.address or is_listening(self.address)

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.child.terminate()
        return self.child.wait(timeout=60)

    def kill(self) -> None:
        """Ends it and its children without warning."""
        if self.running:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()

    def pause(self) -> None:
        """Freezes it: its connections stay open and silent."""
        self.child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        return path

    def log(self) -> str:
        return (self.folder / "output.log").read_text(errors="replace")

    def cpu_seconds(self) -> float:
        """The time that its threads, ended ones too, have spent on a CPU."""
        # Linux's id for that clock, as clock_getcpuclockid(3) gives it.
        return time.clock_gettime((~self.child.pid << 3) | 2)

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
