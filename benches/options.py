"""How long and how large a run is."""

import os
from dataclasses import dataclass

# The server under test gets one core, and whatever loads or feeds it another.
LOAD_CORE = min(os.sched_getaffinity(0))
SERVER_CORE = max(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: int
    smoke: bool

    def size(self, full: int) -> int:
        """A count of things; a fiftieth of it in a smoke run."""
        return max(2, full // 50) if self.smoke else full

    def span(self, full: int) -> int:
        """A number of seconds; at most two in a smoke run."""
        return min(2, full) if self.smoke else full
