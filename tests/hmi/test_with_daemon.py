"""Chromium against the real daemon, which watches the simulated plant over OPC UA."""

import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from fractions import Fraction

import pytest
import tomlkit
from playwright.sync_api import expect

from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.agent.hmi.link import sign_in_link
from cmr_agent.config.load import load_config
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.windowing import healthy_runs
from tests.hmi.gestures import confirm, press
from tests.support.processes import COMMAND, free_port, until

PERIOD, WINDOW = Fraction(1, 20), 32


@contextmanager
def running(log, *arguments):
    with log.open("a") as output, subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


class Site:
    def __init__(self, folder, stack):
        self._folder, self._stack, self._port = folder, stack, free_port()
        self.log = folder / "processes.log"
        self.plant = self.start_plant("sensor_offset:FIT301,size=-0.25")
        self.config = self._configure()
        self._calibrate()
        stack.enter_context(running(self.log, "run", "--config", folder / "cmr-agent.toml"))
        until(lambda: '"event": "running"' in self.log.read_text(), timeout=240)

    def start_plant(self, *faults):
        """The faults wait for SIGUSR1."""
        ports = ["--opcua-port", self._port, "--modbus-port", 0, "--modbus", ""]
        options = ["--period", PERIOD, "--window", WINDOW, "--on-signal", *(f"--fault={fault}" for fault in faults)]
        written = ["--write-config", self._folder / "plant.toml"]
        return self._stack.enter_context(running(self.log, "simulate", *ports, *options, *written))

    def _configure(self):
        until((self._folder / "plant.toml").exists, timeout=240)
        tables = tomlkit.parse((self._folder / "plant.toml").read_text()).unwrap()
        tables["sources"]["plc"] |= {"lateness_s": 3}
        own = {"stages": {"P3": tables["stages"]["P3"]}, "hmi": {"listen": f"127.0.0.1:{free_port()}"}}
        (self._folder / "cmr-agent.toml").write_text(tomlkit.dumps(tables | own))
        return load_config(self._folder / "cmr-agent.toml")

    def _calibrate(self):
        from cmr_agent.models.fit import fit

        spec = self.config.spec("P3")
        runs = healthy_runs([Plant(period=PERIOD).advance(3 * 3600)["P3"]], spec)
        model = fit(runs, spec, DetectorSettings(steps=100))
        ModelStore(self.config.state_dir).add("P3", model, Version(created=time.time_ns()))


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)
    assert "Traceback" not in (tmp_path / "processes.log").read_text()


def test_an_operator_sees_a_fault_through_to_its_repair(site, page):
    tile, headline, log = page.locator(".tile"), page.locator(".headline"), page.locator(".log")
    page.goto(sign_in_link(site.config.hmi, site.config.state_dir))
    expect(tile).to_contain_text("Threshold")

    site.plant.send_signal(signal.SIGUSR1)
    expect(tile).to_contain_text(re.compile("FIT301 is .* below what"))
    page.locator("#strip a", has_text="FIT301").click()
    expect(headline).to_contain_text(re.compile(r"FIT301 is .* below what .* should give, since \d\d:\d\d"))
    expect(page.locator("aside tbody tr").first).to_contain_text("FIT301")
    trends = page.get_by_label("Trends")
    expect(trends.locator("figure", has_text="Observed").first).to_contain_text(
        re.compile(r"FIT301.*Expected -?\d.* ±")
    )
    expect(trends.locator("figure", has_text="cause").first).to_contain_text(re.compile(r"Value \d"))

    press(headline, "Acknowledge")
    expect(log).to_contain_text(re.compile(r"Acknowledged[\d: -]+· demo"))
    press(headline, "Shelve…")
    confirm(page, "Shelve", Reason="Transmitter on order")
    expect(headline).to_contain_text(re.compile("Shelved · By demo until .*: Transmitter on order"))
    expect(page.locator("#strip")).to_contain_text("1 shelved")

    site.plant.terminate()
    expect(page.locator("main")).to_contain_text("P3 is not being scored now")
    expect(headline).not_to_contain_text("returned to normal")
    site.plant.wait()
    site.start_plant()
    expect(headline).to_contain_text("has returned to normal")
    press(headline, "Unshelve")
    expect(headline).to_contain_text(re.compile("FIT301 was .*Closed"))
    press(headline, "Mark real…")
    confirm(page, "Mark real", Comment="Zero had drifted")
    expect(headline).to_contain_text("Marked real")
    expect(log).to_contain_text("Zero had drifted")
