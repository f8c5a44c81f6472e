import os
import re
import subprocess

import httpx
import psutil

from cmr_agent.adapters.plant.faults import IN_RANGE
from cmr_agent.agent.cli.demo import command
from tests.plant.processes import started


def test_the_demo_offers_every_in_range_fault():
    assert [name.replace("-", " ") for name in command.params[0].type.choices] == list(IN_RANGE)


def test_the_demo_catches_the_fault_ends_by_itself_and_leaves_nothing_behind(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    options = {"stdout": subprocess.PIPE, "cwd": scratch, "env": os.environ | {"TMPDIR": str(scratch)}}
    with started(tmp_path / "demo.log", "demo", **options) as demo:
        link = next((found for line in demo.stdout if (found := re.search(r"(http://\S+)#token=(\S+)", line))), None)
        assert link, (tmp_path / "demo.log").read_text()
        children = psutil.Process(demo.pid).children()
        assert httpx.get(link[1], timeout=60, trust_env=False).status_code == 200
        _, _, after_the_fault = demo.stdout.read().partition("Fault: pump P301")
        assert demo.wait() == 0, (tmp_path / "demo.log").read_text()
    assert re.search(r"ALARM P3: .*(FIT301|DPIT301|LIT301)", after_the_fault)
    assert len(children) == 2 and not any(child.is_running() for child in children)
    assert not list(scratch.glob("cmr-agent*")) and not list(scratch.glob("state"))
