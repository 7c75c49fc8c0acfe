"""The README's first steps, as they are written but for the agent's port."""

import json
import re
import shlex
import subprocess

from tests.harness import ROOT, Agent

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)


def test_the_curl_lines_do_what_they_say(start):
    [flags] = re.findall(r"^cargo run -- (.*)", "".join(BLOCKS), re.MULTILINE)
    agent = start(Agent(*(ROOT / it if "/" in it else it for it in shlex.split(flags))))
    lines = "".join(block for block in BLOCKS if "curl" in block).splitlines()

    # An HTTP error ends the script, and a NUL ends each line's output.
    script = 'curl() { command curl --fail-with-body "$@"; }\n'
    script += "".join(f"{line}\nprintf '\\0'\n" for line in lines)
    command = ["bash", "-euo", "pipefail", "-c", script.replace("127.0.0.1:8095", agent.address)]
    outputs = dict(
        zip(lines, subprocess.check_output(command, text=True).split("\0"), strict=False)
    )

    promises = {line: line.partition(" # ")[2] for line in lines if " # " in line}
    assert promises
    for line, promise in promises.items():
        assert outputs[line].startswith(promise.partition("...")[0].strip()), line
    [picked] = (output for line, output in outputs.items() if "default/web/pick" in line)
    assert json.loads(picked)["instance"]["address"] == "127.0.0.1:8000"
    assert agent.get("/v1/registrations")["registrations"] == []


def test_links_between_the_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}

    broken = []
    for page in (ROOT / "README.md", ROOT / "examples/README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken, "\n".join(broken)
