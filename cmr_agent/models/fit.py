"""Healthy runs in, a model's bytes out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmr_agent.domain.detector_settings import DetectorSettings, Recipe
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Progress, part_of
from cmr_agent.models.calibration import HeldOut
from cmr_agent.models.cleaning import faulty_stretches, in_rare_state, merged, shutdowns, without
from cmr_agent.models.finishing import finish
from cmr_agent.models.healthy import Healthy, usable
from cmr_agent.models.learning import learn, steps_for
from cmr_agent.models.packing import pack
from cmr_agent.models.reader import Reader
from cmr_agent.models.report import Stretch
from cmr_agent.models.scaling import Scaling
from cmr_agent.models.training import choose_device


def fit(
    runs: Sequence[Run],
    spec: StageSpec,
    settings: DetectorSettings,
    progress: Progress | None = None,
    device: str = "auto",
) -> bytes:
    runs, device, left_out = usable(runs, spec), choose_device(device), list[Stretch]()
    if settings.recipe.clean:
        runs, left_out = _cleaned(runs, spec, settings, device, part_of(progress, 0, 0.2, "looking for faults"))
    reader, healthy, held = _trained(runs, spec, settings, device, part_of(progress, 0.2, 0.9))
    part_of(progress, 0.9, 1)(0, "setting limits")
    model = finish(reader, healthy, held, tuple(left_out))
    part_of(progress, 0.9, 1)(1, "done")
    return pack(model)


def _trained(
    runs: Sequence[Run], spec: StageSpec, settings: DetectorSettings, device: str, progress: Progress, effort: float = 1
) -> tuple[Reader, Healthy, HeldOut]:
    scaling = Scaling.fit(runs, spec)
    healthy = Healthy(runs, spec, scaling, settings.folds)
    if effort < 1:
        settings = replace(settings, steps=max(int(effort * steps_for(healthy, settings)), 1))
    learned, peers = learn(healthy, scaling, settings, device, progress)
    reader = Reader(learned, device)
    unseen = healthy.fold == 0 if learned.published else np.ones(len(healthy), bool)
    fair = unseen & ~in_rare_state(healthy)
    fair = fair if fair.sum() > unseen.sum() / 2 else unseen
    return reader, healthy, HeldOut(reader.held_out(healthy, peers), healthy.fold, healthy.first, fair)


def _cleaned(
    runs: list[Run], spec: StageSpec, settings: DetectorSettings, device: str, progress: Progress
) -> tuple[list[Run], list[Stretch]]:
    """A rough model looks for faults, and looks again if it finds any, because gross ones hide the rest."""
    rough = replace(settings, scores=Recipe().scores, causal=True, min_explained=0)
    left, found = runs, shutdowns(runs, spec)
    if found:
        left, found = (kept, found) if (kept := without(runs, found, spec)) else (runs, [])
    for start, end in ((0, 0.6), (0.6, 1)):
        reader, healthy, held = _trained(left, spec, rough, device, part_of(progress, start, end), effort=0.2)
        more = faulty_stretches(reader.learned, healthy, held)
        if not more or not (kept := without(left, more, spec)):
            break
        left, found = kept, found + more
    return left, merged(found, runs)
