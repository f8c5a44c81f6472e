"""Months of daily refits on the simulated plant, through the real pipeline, storage and refit rules."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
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


def live_through(scenario: Scenario, days: int, healthy_days: int, stage: str, seed: int, window: int) -> str:
    """A row of the table."""
    pump = f"P{stage[1]}01"
    wear = Fault(FaultKind.WORN_PUMP, pump, healthy_days * DAY_S, size=LOSS_PER_DAY * days, ramp_s=days * DAY_S)
    faults = [wear] if scenario.wearing else []
    plant = Plant(seed, faults, daily=True, seasonal=scenario.seasonal, window=window, stride=window // 2)
    outcomes, cpu = Counter[str](), time.process_time()
    with simulation(plant, stage) as gateway:
        gateway.advance(healthy_days * DAY_S)
        gateway.calibrate()
        start = gateway.now
        for _ in trange(days, desc=scenario.title, leave=False, disable=None):
            gateway.advance(DAY_S)
            if scenario.guarded:
                outcomes[gateway.run().event.action] += 1
            else:
                gateway.refit_unguarded()
                outcomes["activated"] += 1
        anomalies, drifts = gateway.alarms(AlarmKind.ANOMALY), gateway.alarms(AlarmKind.DRIFT)
        scores = [record.alarm for record in gateway.storage.history.scores(stage)]
        budget = gateway.config.detector.false_alarms_per_week * days / 7

    def first(alarms: list[Alarm]) -> str:
        day = (alarms[0].raised_at - start) / DAY if alarms else None
        loss = f", {day * LOSS_PER_DAY:.1%} lost" if day and scenario.wearing else ""
        return "none" if day is None else f"{len(alarms)}, first on day {day:.0f}{loss}"

    in_alarm = sum(int(flags.sum()) for flags in scores) / sum(map(len, scores))
    cells = [
        scenario.title,
        first(drifts),
        first(anomalies),
        "-" if scenario.wearing else f"{budget:.1f}",
        f"{in_alarm:.2%}",
        " / ".join(str(outcomes[action]) for action in ("activated", "refused", "skipped")),
        f"{time.process_time() - cpu:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--days", default=90, show_default=True)
@click.option("--healthy-days", default=2, show_default=True, help="Of data for the first calibration.")
@click.option("--stage", type=click.Choice(["P1", "P2", "P3"]), default="P3", show_default=True)
@click.option("--window", default=256, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(scenarios: tuple[str, ...], **options: Any) -> None:
    print("| Plant | Drift alarms | Anomaly alarms | Budget | Time in alarm | Activated / refused / skipped | CPU s |")
    print("|---" * 7 + "|")
    for name in scenarios or SCENARIOS:
        print(live_through(SCENARIOS[name], **options), flush=True)


if __name__ == "__main__":
    main()
