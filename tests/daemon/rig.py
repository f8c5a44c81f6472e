"""A small plant behind a real Modbus port, with fitted models, and the real daemon watching it."""

import asyncio
import json
import signal
import struct
import subprocess
import threading
import time
from fractions import Fraction
from functools import cache

import numpy as np

from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.agent import control
from cmr_agent.config.load import load_config
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windowing import healthy_runs
from tests.modbus.device import Device
from tests.support.processes import COMMAND, cli, free_port, until

PERIOD = Fraction(1, 20)
TAGS = [f"{kind}{stage}" for stage in "ABC" for kind in ("pump", "flow", "head")]


def spec_of(stage):
    return StageSpec(stage, (f"pump{stage}",), (f"flow{stage}", f"head{stage}"), PERIOD, 16, 8)


def readings(rng, count):
    """A pump's speed and the two sensors that follow it, shaped (3, count)."""
    speed = rng.uniform(40, 80, count)
    return np.array([speed, 0.5 * speed + rng.normal(0, 0.3, count), 2 * speed + rng.normal(0, 1, count)])


@cache
def model_of(stage):
    from cmr_agent.models.fit import fit

    spec = spec_of(stage)
    frame = Frame.of(spec.tags, PERIOD, 0, readings(np.random.default_rng(0), 8000))
    return fit(healthy_runs([frame], spec), spec, DetectorSettings(steps=10))


class Pumps(Device):
    """Three pumps, read afresh at every poll. `offsets` holds the faults."""

    def __init__(self):
        super().__init__()
        self.offsets = {}
        self._rng = np.random.default_rng(1)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def _answer(self, *request):
        values = readings(self._rng, 3).T.ravel() + [self.offsets.get(tag, 0) for tag in TAGS]
        self.words = dict(enumerate(struct.unpack(">18H", struct.pack(">9f", *values))))
        return super()._answer(*request)

    def start(self):
        asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()

    def hang_up(self):
        self._loop.call_soon_threadsafe(self._writer.close)

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)


def stage_table(stage, extra=""):
    spec = spec_of(stage)
    return (
        f"[stages.{stage}]\ncauses = {list(spec.causes)}\neffects = {list(spec.effects)}\n"
        f"period_s = {float(PERIOD)}\nwindow = {spec.window}\nstride = {spec.stride}\n{extra}\n"
    )


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "cmr-agent.toml"
        self.log = folder / "daemon.log"
        self.port = free_port()
        self.pumps = Pumps()
        self.pumps.start()
        self.process = None

    def configure(self, stages="A", tables="", top="", stage_keys=""):
        tags = "".join(
            f'{tag} = {{ table = "holding", address = {2 * number}, type = "float32" }}\n'
            for number, tag in enumerate(TAGS)
            if tag[-1] in stages
        )
        self.path.write_text(
            f'gateway = "rig"\n{top}\n[hmi]\nlisten = "127.0.0.1:{self.port}"\n'
            f'[sources.drive]\nprotocol = "modbus"\nendpoint = "{self.pumps.endpoint}"\ntimeout_s = 2\n'
            f"[sources.drive.tags]\n{tags}{''.join(stage_table(stage, stage_keys) for stage in stages)}{tables}"
        )
        self.config = load_config(self.path)

    def calibrate(self, stages="A"):
        for stage in stages:
            ModelStore(self.config.state_dir).add(stage, model_of(stage), Version(created=time.time_ns()))

    def start(self, command=COMMAND, **options):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*command, "run", "--config", self.path], stderr=log, **options)
        until(self.status, timeout=180)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        code = self.process.wait(60)
        assert how == signal.SIGKILL or code == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.pumps.close()

    def cli(self, *arguments, **options):
        return cli(*arguments, "--config", self.path, **options)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def status(self):
        try:
            return control.ask_status(self.config)
        except control.NotRunning:
            assert self.process is None or self.process.poll() is None, self.log.read_text()
            return None

    def send(self, command):
        return control.send(self.config, command, "operator")

    def stage(self, name="A"):
        return self.status().stages[name]

    def reach(self, state, name="A"):
        return until(lambda: (stage := self.stage(name)).state == state and stage)

    def alarm(self, kind="anomaly", stage="A"):
        stage = None if kind in ("no_data", "storage") else stage
        return next((each for each in self.status().alarms if (each.kind, each.stage) == (kind, stage)), None)

    def score_more(self, windows=8, name="A"):
        goal = self.stage(name).windows_scored + windows
        until(lambda: self.stage(name).windows_scored >= goal)
