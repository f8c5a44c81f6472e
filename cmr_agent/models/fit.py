"""Healthy runs in, a model's bytes out."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cmr_agent.domain.detector_settings import PUBLISHED_SCORES, DetectorSettings, samples_needed
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.evidence import Limits
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import spoken
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Progress, Weights, part_of
from cmr_agent.models.forecaster import Forecaster
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import Learned, Model
from cmr_agent.models.packing import pack
from cmr_agent.models.published import CmrMamba
from cmr_agent.models.reader import Reader
from cmr_agent.models.report import EffectReport, Report
from cmr_agent.models.scaling import Scaling
from cmr_agent.models.scorer import calibrate
from cmr_agent.models.training import choose_device, seeded, train, weights_of


def fit(
    runs: Sequence[Run],
    spec: StageSpec,
    settings: DetectorSettings,
    progress: Progress | None = None,
    device: str = "auto",
) -> bytes:
    runs, device = usable(runs, spec), choose_device(device)
    scaling = Scaling.fit(runs, spec)
    healthy = Healthy(runs, spec, scaling, settings.folds)
    inputs = (*range(len(spec.causes)), *range(len(spec.scored), len(spec.channels)))
    inputs = tuple(row for row in inputs if not (settings.prune and scaling.constant[row])) or inputs

    def trained(fold: int, published: bool = False) -> Weights:
        with seeded(settings.seed + fold):
            effects = range(len(spec.causes), len(spec.scored))
            network = (
                CmrMamba(spec, settings, inputs, effects)
                if published
                else Forecaster(spec, settings, inputs, scaling.floor)
            )
        draw = partial(healthy.draw, size=settings.batch_size or 16, without_fold=fold)
        shown = part_of(progress, 0.9 * fold / settings.folds, 0.9 * (fold + 1) / settings.folds)
        train(
            network,
            draw,
            settings.steps or 300,
            learning_rate=settings.learning_rate,
            seed=settings.seed + fold,
            device=device,
            progress=shown,
        )
        return weights_of(network)

    published = trained(0, True) if set(settings.recipe.scores) & set(PUBLISHED_SCORES) else None
    learned = Learned(spec, settings, scaling, inputs, tuple(map(trained, range(settings.folds))), published)
    return finish(learned, healthy, device, progress)


def finish(learned: Learned, healthy: Healthy, device: str, progress: Progress | None) -> bytes:
    spec, runs = learned.spec, healthy.runs
    features = Reader(learned, device).held_out(healthy)
    calibration, scores = calibrate(learned, features, healthy.fold)
    threshold = float(np.quantile(scores, 0.95)) + 0.5
    limits = Limits(
        threshold, 0.3, threshold + 0.2, float(spec.stride * spec.period), float(spec.stride * spec.period), True
    )
    samples, budget = sum(map(len, runs)), learned.settings.false_alarms_per_week
    pruned = tuple(tag for row, tag in enumerate(spec.causes) if row not in learned.inputs)
    explained = 1 - features["shift"].var(0)
    effects = tuple(
        EffectReport(tag, float(part), 0.0, spec.causes[:3]) for tag, part in zip(spec.effects, explained, strict=True)
    )
    report = Report(
        runs[0].start,
        runs[-1].end,
        samples,
        float(samples * spec.period),
        len(runs),
        (),
        pruned,
        effects,
        threshold,
        limits.on_delay_s,
        True,
        budget,
        budget,
        0,
    )
    part_of(progress, 0, 1)(1, "done")
    return pack(Model(learned, calibration, limits, report))


def usable(runs: Sequence[Run], spec: StageSpec) -> list[Run]:
    """The runs that hold a window, if there are enough of them."""
    runs = [run for run in runs if len(run) >= spec.window]
    for run in runs:
        if not (finite := np.isfinite(run.values).all(1)).all():
            raise UserError(f"{spec.channels[finite.argmin()]} has missing or infinite values in the healthy data")
    have, need = sum(map(len, runs)), samples_needed(spec)
    if have < need:
        raise UserError(
            f"too little healthy data for stage {spec.name}: {have:,} samples in unbroken runs of at least one window "
            f"({spec.window}), and it needs {need:,} ({spoken(float(need * spec.period))}); "
            "give a longer period or choose a shorter window"
        )
    return runs
