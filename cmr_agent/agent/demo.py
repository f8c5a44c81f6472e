"""The demo: the simulated plant and the real daemon, each a process of its own, and one fault."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

from cmr_agent.adapters.plant.faults import IN_RANGE, Fault
from cmr_agent.agent.control import NotRunning, ask_status
from cmr_agent.config.load import load_config
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarms import Alarm, AlarmKind
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus
from cmr_agent.domain.time import SECOND, nanos, spoken
lazy from cmr_agent.adapters.plant.plant import Plant
lazy from cmr_agent.adapters.plant.simulator import HOST, usable_ports
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.agent.calibration import calibrate, healthy_sample
lazy from cmr_agent.agent.hmi.link import sign_in_link

_SPEED = 10
_LEARNED_S = 3 * 3600  # of plant time
_TRAINING_STEPS = 200  # fewer than the default, so that nobody waits
_HEALTHY_WINDOWS = 3
_FAULT_LASTS_S = 180
_PATIENCE_S = 180
_LOG_LINES = 12  # shown of a process that stops, since its log goes with the folder
_PR_SET_PDEATHSIG = 1

_STORIES = {
    "worn pump": "pump P301 loses {size:.0%} of its flow",
    "sticking valve": "valve MV301 stops {size:.0%} short of where it is sent",
    "replayed sensor": "level sensor LIT301 shows a recording from another day",
    "compensated wear": "dosing pump P201 loses {size:.0%}, and its PID loop makes up for it",
}


def run_demo(fault_name: str, port: int, say: Callable[[str], None], *, browser: bool, stay: bool) -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        demo = _Demo(cleanup, say)
        stage, fault = IN_RANGE[fault_name]
        config = demo.start_plant(fault, port)
        with demo.warming_up():
            demo.calibrate(config)
        demo.start_daemon(config, browser)
        demo.inject(config, stage, _STORIES[fault_name].format(size=fault.size))
        if stay:
            demo.follow(config)


class _Demo:
    def __init__(self, cleanup: ExitStack, say: Callable[[str], None]) -> None:
        self._cleanup, self._say = cleanup, say
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cmr-agent-demo-")))
        self._config_path = self._folder / "cmr-agent.toml"
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._told: set[tuple[str, bool]] = set()

    def start_plant(self, fault: Fault, port: int) -> Config:
        self._say(f"Starting a simulated water plant on OPC UA and Modbus, at {_SPEED} times real speed.")
        usable_ports({"--port": port})
        described = self._folder / "plant.toml"
        self._start(
            "simulate",
            f"--period={1 / _SPEED}",
            f"--fault={fault.kind}:{fault.tag},size={fault.size},end={_FAULT_LASTS_S * _SPEED}s",
            *("--on-signal", "--opcua-port=0", "--modbus-port=0", f"--write-config={described}"),
        )
        self._wait("the plant to start", described.exists)
        (port,) = usable_ports({"--port": port})
        own = f'gateway = "demo"\nhmi.listen = "{HOST}:{port}"\ndetector.steps = {_TRAINING_STEPS}\n\n'
        self._config_path.write_text(own + described.read_text("utf-8"), "utf-8")
        return load_config(self._config_path)

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """A first OPC UA connection compiles its decoder, so `check` makes one meanwhile, on another core."""
        with _child(("check", f"--config={self._config_path}"), self._log_of("check")) as check:
            yield
            self._wait("a first reading of the plant", lambda: check.poll() is not None)

    def calibrate(self, config: Config) -> None:
        # Another seed, so that what is monitored is not what was learned.
        earlier = Plant(seed=1, period=Fraction(1, _SPEED), start=time.time_ns() - nanos(_LEARNED_S / _SPEED))
        with Storage(config) as storage:
            for stage, frame in earlier.advance(_LEARNED_S).items():
                causes, effects = (", ".join(tags) for tags in (config.spec(stage).causes, config.spec(stage).effects))
                self._say(f"Learning {stage} from {spoken(_LEARNED_S)} of healthy running: {causes} -> {effects}")
                runs = healthy_sample(config, stage, [frame])
                done = calibrate(config, stage, runs, user="demo", origin="the simulated plant", show_progress=True)
                storage.journal.commit([done.event])

    def start_daemon(self, config: Config, browser: bool) -> None:
        self._say("Starting the daemon.")
        link = sign_in_link(config.hmi, config.state_dir)
        self._start("run", f"--config={self._config_path}")
        self._wait("the daemon to start", lambda: self._status(config) is not None)
        self._say(f"\nThe HMI, already signed in: {link}\n")
        if browser and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

        def scoring() -> bool:
            status = self._status(config)
            return status is not None and all(s.windows_scored >= _HEALTHY_WINDOWS for s in status.stages.values())

        self._wait("the first scores", scoring)
        self._say(f"Monitoring the healthy plant. {self._scores(config)}")

    def inject(self, config: Config, stage: str, story: str) -> None:
        self._say(f"Fault: {story}. Every sensor stays within its usual range, so no limit would trip.")
        injected = time.time_ns()
        self._children["simulate"].send_signal(signal.SIGUSR1)

        def caught(alarm: Alarm) -> bool:
            return alarm.kind is AlarmKind.ANOMALY and alarm.stage == stage and alarm.announced_at > injected

        self._wait(
            "the alarm", lambda: (status := self._status(config)) is not None and any(map(caught, status.alarms))
        )
        self._say(f"Caught {(time.time_ns() - injected) / SECOND:.0f} s after the fault. {self._scores(config)}")

    def follow(self, config: Config) -> None:
        self._say(
            f"\nAcknowledge or shelve the alarm in the HMI. The fault is repaired after {spoken(_FAULT_LASTS_S)}.\n"
            f"Other commands work too: cmr-agent status --config {self._config_path}\nCtrl-C stops the demo."
        )
        while True:
            self._check_children()
            self._status(config)
            time.sleep(1)

    def _status(self, config: Config) -> GatewayStatus | None:
        """Also tells of every alarm that has come or gone, expected or not."""
        try:
            status = ask_status(config)
        except NotRunning:
            return None
        now = {(alarm.event_id, alarm.active): alarm for alarm in status.alarms}
        for key, alarm in now.items():
            if key not in self._told:
                place = alarm.stage or alarm.source or status.gateway
                self._say(f"ALARM {place}: {alarm.message}" if alarm.active else f"{place} has returned to normal.")
        self._told = set(now)
        return status

    def _scores(self, config: Config) -> str:
        stages = ask_status(config).stages.items()
        return "Scores: " + ", ".join(f"{name} {s.score or 0:.3g} (threshold {s.threshold:.3g})" for name, s in stages)

    def _start(self, *arguments: str) -> None:
        self._children[arguments[0]] = self._cleanup.enter_context(_child(arguments, self._log_of(arguments[0])))

    def _log_of(self, command: str) -> Path:
        return self._folder / f"{command}.log"

    def _wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            self._check_children()
            if time.monotonic() > deadline:
                raise UserError(f"The demo waited {spoken(_PATIENCE_S)} for {what}. Try it on a less busy machine.")
            time.sleep(0.25)

    def _check_children(self) -> None:
        for command, child in self._children.items():
            if child.poll() is not None:
                last_words = "\n".join(self._log_of(command).read_text(errors="replace").splitlines()[-_LOG_LINES:])
                raise UserError(f"`cmr-agent {command}` stopped with status {child.returncode}:\n{last_words}")


@contextmanager
def _child(arguments: tuple[str, ...], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """In a session of its own, so that Ctrl-C leaves the order of stopping to us. It ends even if we are killed."""
    prctl = ctypes.CDLL(None).prctl
    with log.open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-m", "cmr_agent", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)),
        )
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(20)
        except subprocess.TimeoutExpired:
            pass
        finally:
            child.kill()
            child.wait()
