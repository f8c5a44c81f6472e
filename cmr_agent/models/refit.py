"""A new bank and new limits for a model whose weights stay."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Progress, part_of
from cmr_agent.models.calibration import HeldOut
from cmr_agent.models.features import Features
from cmr_agent.models.finishing import finish
from cmr_agent.models.healthy import Healthy, usable
from cmr_agent.models.model import Calibration, read_model
from cmr_agent.models.packing import pack
from cmr_agent.models.reader import Reader
from cmr_agent.models.training import choose_device


def refit(
    model: bytes, runs: Sequence[Run], progress: Progress | None = None, device: str = "auto", keep: bool = True
) -> bytes:
    """With `keep`, the model's own bank stays among the healthy windows, so a rare mode is still known."""
    before, report = read_model(model), part_of(progress, 0, 1)
    learned, spec = before.learned, before.spec
    healthy = Healthy(usable(runs, spec), spec, learned.scaling, learned.settings.folds)
    report(0, "reading")
    reader = Reader(replace(learned, scaling=learned.scaling.widened(healthy.values)), choose_device(device))
    held = HeldOut(reader.held_out(healthy), healthy.fold, healthy.first, np.ones(len(healthy), bool))
    report(0.6, "setting limits")
    # Recent data comes with its alarms cut out, so it understates the tail. Only a guess from less data may fall.
    outgrown = before.limits.provisional and healthy.values.shape[1] > 2 * before.report.samples
    at_least = before.limits if keep and not outgrown else None
    after = finish(reader, healthy, _with_bank(held, before.calibration) if keep else held, at_least=at_least)
    report(1, "done")
    return pack(after)


def _with_bank(held: HeldOut, calibration: Calibration) -> HeldOut:
    bank = calibration.bank
    kept = Features(bank.values, np.broadcast_to(calibration.modes.floor, bank.values.shape), bank.keys, bank.published)
    return HeldOut(
        Features.join([held.features, kept]),
        np.concatenate([held.fold, bank.fold]),
        np.pad(held.first, (0, len(kept)), constant_values=True),
        np.pad(held.fair, (0, len(kept))),
    )
