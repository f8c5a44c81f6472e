"""Months of daily refits on the simulated plant, through the real pipeline, storage and refit rules."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from tqdm import trange

from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.adapters.plant.faults import Fault, FaultKind
from cmr_agent.adapters.plant.plant import DAY_S, Plant
from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.calibration import calibrate, healthy_sample, load_active
from cmr_agent.agent.pipeline import Pipeline
from cmr_agent.agent.refit.agenda import Job
from cmr_agent.agent.refit.archive import Archive
from cmr_agent.agent.refit.refitter import Outcome, Refitter
from cmr_agent.config.load import parse_config
from cmr_agent.domain.alarm_book import Point
from cmr_agent.domain.alarms import Alarm, AlarmKind, Priority
from cmr_agent.domain.records import StageSamples
from cmr_agent.domain.time import DAY, Nanos
from cmr_agent.models.refit import refit

LOSS_PER_DAY = 0.002


class Simulation:
    """One stage of a gateway, with the daemon's part played by hand and no waiting."""

    def __init__(self, folder: Path, plant: Plant, stage: str = "P3", **tables: dict[str, Any]) -> None:
        spec = plant.specs[stage]
        table = {key: getattr(spec, key) for key in ("causes", "effects", "context", "window", "stride")}
        self.config = parse_config({"stages": {stage: table | tables.pop("settings", {})}} | tables, folder)
        self.plant, self.stage = plant, stage
        self.store = ModelStore(self.config.state_dir)
        self.storage = Storage(self.config, clock=lambda: self.now)
        self.pipeline = Pipeline(self.config)

    @property
    def now(self) -> Nanos:
        return self.plant.time_at(self.plant.elapsed_s)

    @property
    def archive(self) -> Archive:
        return Archive(self.storage.history, self.config, self.stage)

    def advance(self, seconds: int) -> None:
        frame = self.plant.advance(seconds)[self.stage]
        self.storage.journal.commit([StageSamples(self.stage, frame), *self.pipeline.feed(self.stage, frame)])
        self.storage.flush()

    def calibrate(self) -> None:
        archive = self.archive
        runs = healthy_sample(self.config, self.stage, archive.frames(archive.past.for_calibration((0, self.now))))
        calibrate(self.config, self.stage, runs, clock=lambda: self.now)
        self.follow_store()

    def run(self, job: Job = Job.REFIT, user: str | None = None) -> Outcome:
        outcome = Refitter(self.config, self.store, self.storage.history, self.stage, self.now, user).run(job)
        if (drift := outcome.drift) and (drift.reported or drift.gone):
            point = Point(AlarmKind.DRIFT, self.stage)
            self.pipeline.book.follow(point, Priority.LOW, drift.text if drift.reported else None, self.now)
        self.storage.journal.commit([outcome.event, *self.pipeline.book.drain()])
        self.follow_store()
        return outcome

    def refit_unguarded(self) -> None:
        """Renews the bank and threshold from the last day, whatever it held."""
        model = self.store.read(self.stage, self.store.state(self.stage).latest)
        runs = self.archive.runs([(self.now - DAY, self.now)])
        self.store.add(self.stage, refit(model, runs, keep=False), Version(self.now))
        self.follow_store()

    def follow_store(self) -> None:
        if loaded := load_active(self.store, self.config.spec(self.stage)):
            self.pipeline.set_model(self.stage, *loaded)
        else:
            self.pipeline.drop_model(self.stage)

    def alarms(self, kind: AlarmKind) -> list[Alarm]:
        """Oldest first."""
        return self.storage.history.alarms(self.stage, kind=kind)[::-1]


@contextmanager
def simulation(plant: Plant, stage: str = "P3", **tables: dict[str, Any]) -> Iterator[Simulation]:
    with TemporaryDirectory() as folder:
        made = Simulation(Path(folder), plant, stage, **tables)
        with made.storage:
            yield made


@dataclass(frozen=True)
class Scenario:
    title: str
    wearing: bool = False
    guarded: bool = True
    seasonal: bool = False


SCENARIOS = {
    "wear": Scenario("Pump loses 0.2% a day", wearing=True),
    "unguarded": Scenario("The same, refits without guards", wearing=True, guarded=False),
    "daily": Scenario("Healthy, daily cycle"),
    "seasonal": Scenario("Healthy, daily cycle and season as context", seasonal=True),
}


@dataclass(frozen=True)
class Study:
    days: int
    healthy_days: int
    stage: str
    window: int
    seed: int
    max_values: int

    def plant(self, seasonal: bool, wearing: bool = False) -> Plant:
        start, span = self.healthy_days * DAY_S, self.days * DAY_S
        wear = Fault(FaultKind.WORN_PUMP, f"P{self.stage[1]}01", start, size=LOSS_PER_DAY * self.days, ramp_s=span)
        faults = [wear] if wearing else []
        return Plant(self.seed, faults, daily=True, seasonal=seasonal, window=self.window, stride=self.window // 2)


@cache
def first_model(study: Study, seasonal: bool) -> bytes:
    """Scenarios that begin alike share one calibration."""
    with simulation(study.plant(seasonal), study.stage) as gateway:
        gateway.advance(study.healthy_days * DAY_S)
        gateway.calibrate()
        return gateway.store.read(study.stage, 1)


def live_through(scenario: Scenario, study: Study) -> str:
    """A row of the table."""
    plant, outcomes = study.plant(scenario.seasonal, scenario.wearing), Counter[str]()
    with simulation(plant, study.stage, refit={"max_values": study.max_values}) as gateway:
        gateway.advance(study.healthy_days * DAY_S)
        start = gateway.now
        gateway.store.add(study.stage, first_model(study, scenario.seasonal), Version(start))
        gateway.follow_store()
        for _ in trange(study.days, desc=scenario.title, leave=False, disable=None):
            gateway.advance(DAY_S)
            if scenario.guarded:
                outcomes[gateway.run().event.action] += 1
            else:
                gateway.refit_unguarded()
                outcomes["activated"] += 1
        last_week = np.concatenate(
            [each.alarm for each in gateway.storage.history.scores(study.stage, gateway.now - 7 * DAY)]
        )
        cells = [
            scenario.title,
            _counted(gateway.alarms(AlarmKind.DRIFT), start, scenario.wearing),
            _counted(gateway.alarms(AlarmKind.ANOMALY), start, scenario.wearing),
            "-" if scenario.wearing else f"{gateway.config.detector.false_alarms_per_week * study.days / 7:.1f}",
            f"{last_week.mean():.1%}",
            " / ".join(str(outcomes[action]) for action in ("activated", "refused", "skipped")),
        ]
    return f"| {' | '.join(cells)} |"


def _counted(alarms: list[Alarm], start: Nanos, wearing: bool) -> str:
    if not alarms:
        return "0"
    day = (alarms[0].raised_at - start) / DAY
    return f"{len(alarms)}, from day {day:.0f}" + (f" ({day * LOSS_PER_DAY:.1%} lost)" if wearing else "")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--days", default=90)
@click.option("--healthy-days", default=2, help="Of data for the first calibration.")
@click.option("--stage", type=click.Choice(["P1", "P2", "P3"]), default="P3")
@click.option("--window", default=256)
@click.option("--seed", default=0)
@click.option("--max-values", default=1_000_000, help="refit.max_values, set below its default to save time.")
def main(scenarios: tuple[str, ...], **options: Any) -> None:
    print("| Plant | Drift alarms | Anomaly alarms | Budget | In alarm, last week | Activated / refused / skipped |")
    print("|---" * 6 + "|")
    for name in scenarios or SCENARIOS:
        print(live_through(SCENARIOS[name], Study(**options)), flush=True)
    click.echo(f"{time.process_time():.0f} s of CPU", err=True)


if __name__ == "__main__":
    main()
