"""A fitted model, ready to score."""

from typing import Any

import numpy as np

from cmr_agent.domain.explanation import Finding, Pattern
from cmr_agent.domain.scores import Expectation, Scores
from cmr_agent.domain.windows import Windows
from cmr_agent.models.arrays import Singles
from cmr_agent.models.healthy import windows_per_chunk
from cmr_agent.models.model import Model, read_model
from cmr_agent.models.reader import Reader
from cmr_agent.models.scorer import Scorer
from cmr_agent.models.training import choose_device


def load(data: bytes, device: str = "auto") -> "FittedDetector":
    return FittedDetector(read_model(data), choose_device(device))


class FittedDetector:
    def __init__(self, model: Model, device: str) -> None:
        self.spec, self.settings, self.limits, self.report = model.spec, model.settings, model.limits, model.report
        self.device, self.fallback = device, None
        self._scaling = model.learned.scaling
        self._reader, self._scorer = Reader(model.learned, device), Scorer(model.learned, model.calibration)

    def score(self, windows: Windows, memory: Any = None) -> tuple[Scores, Any]:
        size, causes, scored = windows_per_chunk(self.spec), len(self.spec.causes), len(self.spec.scored)
        score, unfamiliar = np.zeros(len(windows), np.float32), np.zeros(len(windows), bool)
        shares, observed, expected, band = np.full((4, len(windows), scored), np.nan, np.float32)
        mean, scale = self._scaling.mean[causes:scored], self._scaling.scale[causes:scored]
        for first in range(0, len(windows), size):
            rows = slice(first, first + size)
            scaled = self._scaling.apply(windows.values[rows])
            reading = self._reader.read(scaled)
            score[rows] = self._scorer.fused(self._scorer.raw(reading.features))
            unfamiliar[rows] = self._scaling.outside(scaled)[:, :causes].any(1)
            parts = np.nan_to_num(reading.features["signal"] + 1e-9)
            shares[rows] = np.pad(parts / parts.sum(1, keepdims=True), ((0, 0), (causes, 0)))
            observed[rows] = windows.values[rows, :scored].mean(2)
            expected[rows, causes:] = reading.expected.mean(2) * scale + mean
            band[rows, causes:] = 3 * reading.spread.mean(2) * scale
        return Scores(windows.end, score, unfamiliar, shares, observed, expected, band), None

    def expect(self, windows: Windows) -> Expectation:
        causes, scored = len(self.spec.causes), len(self.spec.scored)
        reading = self._reader.read(self._scaling.apply(windows.values))
        expected, band = np.full((2, len(windows), scored, self.spec.window), np.nan, np.float32)
        mean, scale = self._scaling.mean[causes:scored, None], self._scaling.scale[causes:scored, None]
        expected[:, causes:], band[:, causes:] = reading.expected * scale + mean, 3 * reading.spread * scale
        return Expectation(expected, band)

    def explain(self, window: Windows, shares: Singles) -> tuple[Finding, ...]:
        expectation, findings, step = self.expect(window), [], -(-self.spec.window // 512)
        for row in np.argsort(-shares)[:3]:
            traces = window.values[0, row], expectation.expected[0, row], expectation.band[0, row]
            if shares[row] > 0 and np.isfinite(traces).all():
                observed, expected, band = (float(trace.mean()) for trace in traces)
                pattern = Pattern.ABOVE if observed > expected else Pattern.BELOW
                points = (tuple(trace[::step].tolist()) for trace in traces)
                findings.append(
                    Finding(
                        self.spec.scored[row],
                        float(shares[row]),
                        pattern,
                        observed,
                        expected,
                        band,
                        self.spec.causes[:3],
                        *points,
                    )
                )
        return tuple(findings)
