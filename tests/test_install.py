"""The built wheel, installed outside the checkout, read-only, and run by an unprivileged user."""

import os
import pwd
import re
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.needs import program

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="cmr-install-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def unprivileged(*folders):
    """The prefix for a command. Root's interpreter may lie in a private folder, so the right to read stays."""
    if os.geteuid():
        return []
    nobody = pwd.getpwnam("nobody")
    for each in folders:
        os.chown(each, nobody.pw_uid, nobody.pw_gid)
    identity = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    return [program("setpriv"), *identity, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def follow(demo):
    """It serves the HMI, catches the fault, ends by itself and leaves no process behind."""
    link = next(found for line in demo.stdout if (found := re.search(r"(http://\S+)#token=(\S+)", line)))
    children = psutil.Process(demo.pid).children()
    assert httpx.get(link[1], timeout=60, trust_env=False).status_code == 200
    _, _, after_the_fault = demo.stdout.read().partition("Fault: pump P301")
    assert demo.wait() == 0
    assert re.search(r"ALARM P3: .*(FIT301|DPIT301|LIT301)", after_the_fault)
    assert len(children) == 2 and not any(child.is_running() for child in children)


@pytest.mark.timeout(600)
def test_the_wheel_runs_the_demo_from_a_read_only_install(folder):
    install, cache, home = folder / "opt", folder / "cache", folder / "state"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    venv.create(install, symlinks=True)
    python = install / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", *folder.glob("*.whl"))
    # The dependencies are borrowed from this environment; `make lint` checks that they are all declared.
    (packages,) = install.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shipped = {path.relative_to(packages) for path in (packages / "cmr_agent").rglob("*")}
    source = {path.relative_to(ROOT) for path in (ROOT / "cmr_agent").rglob("*.*") if path.suffix != ".pyc"}
    assert {path for path in source if "__pycache__" not in path.parts} <= shipped
    run("chmod", "-R", "a+rX,a-w", install)
    cache.mkdir()
    home.mkdir()

    environment = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "NUMBA_CACHE_DIR": cache, "TMPDIR": home}
    command = [*unprivileged(cache, home), install / "bin" / "cmr-agent", "demo"]
    with subprocess.Popen(command, cwd=home, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            follow(demo)
        finally:
            demo.terminate()
    assert not list(home.glob("cmr-agent*")) and not list(home.glob("state"))
    assert list(cache.rglob("*.nbi"))
    assert {path.relative_to(packages) for path in (packages / "cmr_agent").rglob("*")} == shipped
