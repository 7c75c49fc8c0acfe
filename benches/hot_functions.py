"""Rewrites link/hot-functions.txt: the functions that a connected agent usually runs.

`build.rs` has the linker put them side by side. Scattered, they make the kernel map most of the
program, since it maps 64 KB around each page that is used.

It needs valgrind, and a release build with symbols:

    CARGO_PROFILE_RELEASE_STRIP=false cargo build --release
    POLARIS_TEST_BINARY=target/release/polaris-agent python3 -m benches.hot_functions
"""

import re
import time

from tests.harness import ROOT, Agent, until

from .workload import key

# A name's hash differs from build to build, and a long name's end adds little.
_HASH, _LONGEST = re.compile(r"17h[0-9a-f]{16}E.*"), 120


def main() -> None:
    with Agent() as registry:
        agent = Agent(upstream=registry.registry)
        trace = agent.folder / "calls"
        flags = ["--demangle=no", "--compress-strings=no", f"--callgrind-out-file={trace}"]
        agent.command = ["valgrind", "--tool=callgrind", *flags, *agent.command]
        with agent:
            registry.register(key("orders"), 9000)
            for _ in range(5):
                until(lambda: agent.pick(key("orders")))
                time.sleep(1)
            agent.stop()
            names = re.findall(r"^fn=(_ZN[\w$.]+)", trace.read_text(), re.MULTILINE)
    stems = sorted({_HASH.sub("17h", name)[:_LONGEST] for name in names})
    if not stems:
        raise SystemExit("the agent has no symbols: build with CARGO_PROFILE_RELEASE_STRIP=false")
    (ROOT / "link/hot-functions.txt").write_text("".join(f"{stem}\n" for stem in stems))


if __name__ == "__main__":
    main()
