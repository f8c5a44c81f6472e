"""A fitted model, ready to score."""

from collections.abc import Iterator
from dataclasses import fields
from math import exp

import numpy as np

from cmr_agent.domain.explanation import Finding
from cmr_agent.domain.scores import Expectation, Scores
from cmr_agent.domain.windows import Windows
from cmr_agent.models.arrays import Singles
from cmr_agent.models.explainer import Explainer
from cmr_agent.models.healthy import windows_per_chunk
from cmr_agent.models.model import Model, read_model
from cmr_agent.models.reader import Reader
from cmr_agent.models.scorer import Comparer, Memory, fused, shares, slow_terms
from cmr_agent.models.training import choose_device


def load(data: bytes, device: str = "auto") -> FittedDetector:
    return FittedDetector(read_model(data), choose_device(device))


class FittedDetector:
    """See `domain.scores.Detector`."""

    def __init__(self, model: Model, device: str) -> None:
        self.spec, self.settings, self.limits, self.report = model.spec, model.settings, model.limits, model.report
        learned, calibration = model.learned, model.calibration
        self._scaling, self._pruned = learned.scaling, list(learned.pruned)
        self._tails, self._slow_spread = calibration.tails, calibration.slow_spread
        self._memory_length = learned.settings.recipe.memory * self.spec.window
        self._reader = Reader(learned, device)
        self._comparer = Comparer(learned, calibration.modes, calibration.bank.published.get("knn"))
        self._explainer = Explainer(model, self._reader)

    @property
    def device(self) -> str:
        return self._reader.networks.device

    @property
    def fallback(self) -> str | None:
        return self._reader.networks.fallback

    def score(self, windows: Windows, memory: Memory | None = None) -> tuple[Scores, Memory | None]:
        if not len(windows):
            table = np.empty((0, len(self.spec.scored)), np.float32)
            return Scores(windows.end, np.empty(0, np.float32), np.empty(0, bool), table, table, table, table), memory
        parts = []
        for chunk in self._chunks(windows):
            scores, memory = self._score(chunk, memory)
            parts.append(scores)
        columns = (np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Scores))
        return Scores(*columns), memory

    def expect(self, windows: Windows) -> Expectation:
        expected, band = np.empty((2, len(windows), len(self.spec.scored), self.spec.window), np.float32)
        done = 0
        for chunk in self._chunks(windows):
            scaled = self._scaling.apply(chunk.values)
            part = self._explainer.expect(scaled, self._reader.read(scaled))
            expected[done : done + len(chunk)], band[done : done + len(chunk)] = part.expected, part.band
            done += len(chunk)
        return Expectation(expected, band)

    def explain(self, window: Windows, shares: Singles) -> tuple[Finding, ...]:
        scaled = self._scaling.apply(window.values[:1])
        reading = self._reader.read(scaled)
        return self._explainer.findings(scaled, reading, self._comparer.terms(reading.features).standard, shares)

    def _chunks(self, windows: Windows) -> Iterator[Windows]:
        size = windows_per_chunk(self.spec)
        return (windows[first : first + size] for first in range(0, len(windows), size))

    def _score(self, windows: Windows, memory: Memory | None) -> tuple[Scores, Memory | None]:
        spec, layout = self.spec, self._reader.layout
        scaled = self._scaling.apply(windows.values)
        reading = self._reader.read(scaled)
        terms, slow = self._comparer.terms(reading.features), None
        if self._slow_spread is not None:
            keep = exp(-spec.stride / self._memory_length)
            averages, filled, memory = (memory or Memory()).follow(terms.standard, layout, keep)
            slow = slow_terms(averages, filled, self._slow_spread)
        score, split = fused(terms, self._tails, slow), shares(terms, self._tails, layout, reading.missing)
        if (unseen := reading.outside[:, self._pruned]).any():
            # No network has seen a pruned actuator move, so whatever else is odd follows from that.
            rows = unseen.any(1)
            score[rows] = np.maximum(score[rows], 1.5 * self.limits.immediate)
            split[:, self._pruned] += 2 * unseen
            split /= split.sum(1, keepdims=True)
        strange = np.delete(reading.outside, spec.effect_rows, 1).any(1) | (terms.distance > self._comparer.modes.reach)
        expectation = self._explainer.expect(scaled, reading)
        observed = windows.values[:, : len(spec.scored)].mean(2, dtype=np.float64).astype(np.float32)
        tables = split.astype(np.float32), observed, expectation.expected.mean(2), expectation.band.mean(2)
        return Scores(windows.end, score.astype(np.float32), strange, *tables), memory
