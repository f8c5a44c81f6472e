"""What the default detector promises beyond AUROC: its budget, its reasons, and untidy history.

    python -m benchmarks.detector_checks [CHECK ...]

All the checks together take about a quarter of an hour on one core.
"""

import os
import time
from fractions import Fraction
from functools import cache
from pathlib import Path

import click
import numpy as np

from cmr_agent.adapters.datasets import case
from cmr_agent.adapters.plant import faults as plant_faults
from cmr_agent.adapters.plant.plant import DAY_S, Plant
from cmr_agent.domain.benchmark import HEALTHY
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import DAY, SECOND
from cmr_agent.domain.windows import Run
from cmr_agent.models.detector import load
from cmr_agent.models.drift import drift
from cmr_agent.models.evaluation.judge import Judge, Verdicts, auroc
from cmr_agent.models.faults import Fault, inject
from cmr_agent.models.fit import fit
from cmr_agent.models.replay import replay, windows_of
from tests.detector.history import compressed, plant_run, spliced

DATA = Path(os.environ.get("CMR_AGENT_DATA", Path(__file__).parents[2] / "shared" / "data"))
CASES = ("zema_pump", "ball_screw", "batadal", "tep")
STAGES = ("P1", "P2", "P3")
HOUR_S = 3600


@cache
def benchmark(name):
    return case.load(DATA / name)


@cache
def case_detector(name):
    return load(fit(benchmark(name).splits[0].healthy, benchmark(name).spec, DetectorSettings()))


@cache
def plant_model(stage, hours, daily=False, history=lambda run: run):
    plant = Plant(1, daily=daily)
    return fit([history(plant_run(plant, stage, hours * HOUR_S))], plant.specs[stage], DetectorSettings())


def healthy_tests(name):
    """Each test recording up to its first fault."""
    for trial in benchmark(name).splits[0].trials:
        length = int(np.append(trial.faults != HEALTHY, True).argmax())
        if length >= benchmark(name).spec.window:
            yield Run(trial.run.values[:, :length], trial.run.start, trial.run.time_of(length - 1))


def weekly_alarms(model, stage, weeks, daily=False):
    plant, detector = Plant(6, daily=daily), load(model)
    alarms = sum(replay(detector, [plant_run(plant, stage, 7 * DAY_S)]).alarms for _ in range(weeks))
    kind = "provisional threshold" if detector.limits.provisional else "threshold"
    return f"{alarms} in {weeks} weeks ({kind} {detector.limits.threshold:.1f})"


def budget():
    for stage in STAGES:
        for hours, daily in ((2, False), (48, True)):
            name = f"False alarms, {stage}, fitted on {hours} h{', daily cycle' if daily else ''}"
            yield name, weekly_alarms(plant_model(stage, hours, daily), stage, 9, daily), "1 a week"


def compression():
    for stage in STAGES:
        for name, history in (("lines", compressed), ("steps", _held)):
            model = plant_model(stage, 12, history=history)
            yield f"False alarms, {stage}, fitted on rounded {name}", weekly_alarms(model, stage, 4), "1 a week"


def _held(run):
    return compressed(run, lines=False)


def in_range():
    for name, (stage, fault) in plant_faults.IN_RANGE.items():
        detector = load(plant_model(stage, 2))
        healthy, faulty = (replay(detector, [plant_run(Plant(3, each), stage, 6 * HOUR_S)]) for each in ([], [fault]))
        yield f"AUROC, {name}", f"{auroc(healthy.score, faulty.score):.3f} ({faulty.in_alarm:.0%} in alarm)", "0.95"


def wear():
    for stage in STAGES:
        model, pump = plant_model(stage, 48, True), f"P{stage[1]}01"
        fault = plant_faults.Fault(plant_faults.FaultKind.WORN_PUMP, pump, size=0.2, ramp_s=100 * DAY_S)
        worn, healthy = Plant(4, [fault], daily=True), Plant(5, daily=True)
        days = ((day, drift(model, [plant_run(worn, stage, DAY_S)])) for day in range(1, 50))
        day, found = next((day, found) for day, found in days if found.exceeded)
        usual = max(drift(model, [plant_run(healthy, stage, DAY_S)]).level for _ in range(5))
        yield f"Wear of {pump} when drift is reported", f"{0.2 * day:.1f}% ({found.tag}; healthy {usual:.2f})", "5%"


def localisation():
    for name in CASES[1:]:
        spec, detector, runs = benchmark(name).spec, case_detector(name), list(healthy_tests(name))[:12]
        runs = [Run(run.values[:, :400], run.start, run.time_of(min(len(run), 400) - 1)) for run in runs]
        spreads = np.hstack([run.values for run in benchmark(name).splits[0].healthy]).std(1)
        right = [
            np.mean(replay(detector, inject(runs, spec, Fault("offset", tag, size))).shares.argmax(1) == row)
            for row, tag in enumerate(spec.scored)
            for size in (3 * spreads[row], -3 * spreads[row])
            if tag in spec.effects and size
        ]
        yield f"Right sensor first, {name}", f"{np.mean(right):.1%}", "90%"
    (trial,) = (each for each in benchmark("tep").splits[0].trials if each.faults[-1] == 4)
    spec, leaders = benchmark("tep").spec, replay(case_detector("tep"), [trial.run]).shares.argmax(1)
    right = leaders[trial.faults[spec.window - 1 :] != HEALTHY] == spec.scored.index("XMV10")
    yield "XMV10 first, tep fault04", f"{right.mean():.1%}", "90%"


def contamination():
    for name in CASES:
        (split,), spec = benchmark(name).splits, benchmark(name).spec
        judge, tested = Judge(benchmark(name), split.trials), [trial.run for trial in split.trials]
        mixed = load(fit(spliced(split, spec, 0.05), spec, DetectorSettings()))
        clean, dirty = (judge(Verdicts(replay(each, tested).score))["auroc"] for each in (case_detector(name), mixed))
        found = f"{clean - dirty:+.4f} ({len(mixed.report.left_out)} stretches left out)"
        yield f"AUROC lost to 5% faulty rows, {name}", found, "0.02"


def degraded():
    for name in CASES[1:]:
        spec, runs, worst = benchmark(name).spec, list(healthy_tests(name))[:6], 0.0
        for tag in spec.effects:
            worst = max(worst, replay(case_detector(name), inject(runs, spec, Fault("offset", tag, np.nan))).in_alarm)
        yield f"Healthy time in alarm with the worst effect missing, {name}", f"{worst:.1%}", "2%"


def phase():
    for name in CASES[:2]:
        spec, cycles = benchmark(name).spec, [run.values for run in healthy_tests(name)]
        turns = range(1, spec.window, spec.window // 6)
        repeated = [np.roll(cycle, turn, 1) for cycle in cycles for turn in turns]
        shuffled = [np.hstack(cycles)[:, turn:] for turn in turns]
        for kind, cuts in (("like", repeated), ("unrelated", shuffled)):
            runs = [Run(cut, 0, int((cut.shape[1] - 1) * spec.period * SECOND)) for cut in cuts]
            share = replay(case_detector(name), runs).in_alarm
            yield f"Healthy time in alarm, windows across two {kind} cycles, {name}", f"{share:.1%}", "-"


def cost():
    def timed(work):
        start = time.process_time()
        return work(), time.process_time() - start

    def stage(causes, effects, period, window, samples):
        rng = np.random.default_rng(0)
        inputs = np.repeat(rng.random((causes, samples // 50 + 1), np.float32), 50, 1)[:, :samples]
        outputs = rng.random((effects, causes), np.float32) @ inputs + 0.1 * rng.random((effects, samples), np.float32)
        tags = tuple(f"T{row}" for row in range(causes + effects))
        spec = StageSpec("S", tags[:causes], tags[causes:], period, window, window // 2)
        return spec, Run(np.vstack([inputs, outputs]), DAY, DAY + int((samples - 1) * period * SECOND))

    for name, (spec, run), settings in (
        ("a week of 37 tags", stage(12, 25, Fraction(1), 256, 7 * DAY_S), DetectorSettings()),
        ("a day of 50 tags", stage(12, 38, Fraction(1), 256, DAY_S), DetectorSettings(steps=50)),
        ("a minute of 3 tags at 64 kHz", stage(2, 1, Fraction(1, 64000), 32768, 60 * 64000), DetectorSettings()),
    ):
        model, fitting = timed(lambda run=run, spec=spec, settings=settings: fit([run], spec, settings))
        detector, loading = timed(lambda model=model: load(model))
        windows = windows_of(run, spec)
        _, scoring = timed(lambda detector=detector, windows=windows: detector.score(windows))
        single = min(timed(lambda detector=detector, one=windows[:1]: detector.score(one))[1] for _ in range(30))
        found = f"fit {fitting:.0f} s, score {scoring:.1f} s, one window {1e3 * single:.1f} ms"
        yield f"CPU time, {name}", f"{found}, load {1e3 * loading:.0f} ms, {len(model) / 1e6:.1f} MB", "-"


CHECKS = {
    check.__name__: check
    for check in (budget, compression, in_range, wear, localisation, contamination, degraded, phase, cost)
}


@click.command(help=__doc__)
@click.argument("checks", nargs=-1, type=click.Choice(list(CHECKS)))
def main(checks):
    print("| check | measured | target |\n|---|---|---|")
    for name in checks or CHECKS:
        for row in CHECKS[name]():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
