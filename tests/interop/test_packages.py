"""Each way to install the agent gives one that does its main job, outside the checkout.

They all use the debug build, whose dependencies are already compiled.
"""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.conftest import Start
from tests.harness import ROOT, Agent, agent_binary


def run(*command: str | Path, cwd: Path = ROOT, **env: str) -> str:
    return subprocess.check_output(command, cwd=cwd, env=os.environ | env, text=True)


def check_main_job(start: Start, binary: Path, *flags: str | Path) -> None:
    agent = Agent(*flags)
    agent.command[0] = binary
    start(agent).register("shop/orders", 9000)
    picked = run(binary, "pick", "shop/orders", "--agent", agent.url, cwd=agent.folder)
    assert picked == "127.0.0.1:9000\n"
    for page in ("/", "/openapi.json"):
        assert agent.call("GET", page).status == 200


def cargo_install(folder: Path, *source: str | Path) -> Path:
    # Sharing the build directory makes Cargo replace the binary that the other tests run.
    built = ROOT / "target/debug/polaris-agent"
    kept = built.rename(built.with_suffix(".kept")) if built.exists() else None
    try:
        flags = ["--debug", "--locked", "--quiet", "--target-dir", str(ROOT / "target")]
        run("cargo", "install", *flags, "--root", folder, *source, cwd=folder)
    finally:
        if kept:
            kept.replace(built)
    return folder / "bin/polaris-agent"


def test_cargo_install_from_git(start: Start, tmp_path: Path) -> None:
    # A repository of the tracked files as they are now, since Cargo cannot clone a shallow one.
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    repository = tmp_path / "repository"
    for name in run("git", "ls-files").splitlines():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "All"]):
        run(*git, *step, cwd=repository)
    check_main_job(start, cargo_install(tmp_path, "--git", repository.as_uri(), "polaris-agent"))


def test_cargo_install_from_the_crate_archive(start: Start, tmp_path: Path) -> None:
    run("cargo", "package", "--locked", "--allow-dirty", "--no-verify", "--target-dir", tmp_path)
    [archive] = tmp_path.glob("package/*.crate")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    check_main_job(start, cargo_install(tmp_path, "--path", tmp_path / archive.stem))


def test_the_deb(start: Start, tmp_path: Path) -> None:
    release, root = tmp_path / "release", tmp_path / "root"
    release.mkdir()
    shutil.copy(agent_binary(), release / "polaris-agent")
    run(ROOT / "systemd/deb/build", "--no-build", "--fast", CARGO_TARGET_DIR=str(tmp_path))
    [package] = tmp_path.glob("debian/*.deb")

    # An empty root, so that the package's user and units do not land on this machine.
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log"]
    dpkg += ["--force-script-chrootless,depends,not-root"]
    run(*dpkg, "--install", package)
    settings = root / "etc/polaris-agent/polaris-agent.toml"
    check_main_job(start, root / "usr/bin/polaris-agent", "--config", settings)

    assert "polaris-agent:" in (root / "etc/passwd").read_text()
    enabled = {link.name for link in root.glob("etc/systemd/system/*.wants/*")}
    assert enabled == {"polaris-agent.service", "polaris-agent.socket"}
    assert "--settle" in run("man", "--manpath", root / "usr/share/man", "polaris-agent-drain")
    run("bash", "-n", root / "usr/share/bash-completion/completions/polaris-agent")

    settings.write_text("workers = 2\n")
    run(*dpkg, "--install", package)
    assert settings.read_text() == "workers = 2\n"
    run(*dpkg, "--purge", "polaris-agent")
    assert not list(root.glob("**/polaris-agent*"))
