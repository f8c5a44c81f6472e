"""What each tag should have done, in its own unit, and how it differs."""

import numpy as np

from cmr_agent.domain.explanation import Finding, Pattern, shift_start
from cmr_agent.domain.scores import Expectation
from cmr_agent.models.arrays import Floats, Singles
from cmr_agent.models.model import Model
from cmr_agent.models.peers import step_length
from cmr_agent.models.reader import Reader, Reading

_BAND = 3  # standard deviations
_MOST_POINTS = 512
_MOST_FINDINGS = 3
_LEAST_SHARE = 0.05


class Explainer:
    """An effect is expected to follow its forecast.

    A tank's level cannot be told from its pumps without knowing where it started, so such an effect is
    expected to move as its peers imply, unless it is outside even the forecast's wide band.
    """

    def __init__(self, model: Model, reader: Reader) -> None:
        self._spec, self._learned, self._reader = model.spec, model.learned, reader
        self._stray = model.calibration.stray
        self._drivers = [effect.depends_on for effect in model.report.effects]
        self._loose = np.array([effect.explained < 0.5 for effect in model.report.effects])
        scored = slice(len(model.spec.scored))
        self._mean, self._scale = model.learned.scaling.mean[scored, None], model.learned.scaling.scale[scored, None]

    def expect(self, windows: Singles, reading: Reading) -> Expectation:
        """Causes have no expected course."""
        effects, forecast = self._spec.effect_rows, reading.forecast
        expected, spread = np.full((2, len(windows), len(self._mean), windows.shape[2]), np.nan, np.float32)
        expected[:, effects], spread[:, effects] = forecast.mean, forecast.spread
        tighter = self._loose & (2 * self._stray[effects].mean(1) < forecast.spread.mean(2))
        within = reading.features.values[:, self._reader.layout.error] < np.log(_BAND**2)
        if (chosen := tighter & within).any():
            window, effect = np.nonzero(chosen)
            row = effect + effects.start
            departures = self._reader.peers.departures(reading.surprises)[window, row]
            expected[window, row] = windows[window, row] - self._by_sample(departures)
            spread[window, row] = self._by_sample(self._stray[row])
        expected *= self._scale
        expected += self._mean
        spread *= _BAND * self._scale
        return Expectation(expected, spread)

    def findings(self, window: Singles, reading: Reading, standard: Floats, shares: Singles) -> tuple[Finding, ...]:
        present = np.where(reading.missing[0], -1, shares)
        first, *others = np.argsort(-present, kind="stable")[:_MOST_FINDINGS].tolist()
        rows = [first, *(row for row in others if present[row] >= _LEAST_SHARE)]
        return tuple(self._finding(row, float(shares[row]), window[0], reading, standard[0]) for row in rows)

    def _finding(self, row: int, share: float, window: Singles, reading: Reading, standard: Floats) -> Finding:
        observed, first = window[row], 0
        if row in self._learned.pruned:
            expected, spread = np.zeros_like(observed), np.full_like(observed, self._learned.scaling.floor[row])
            pattern, drivers = Pattern.UNSEEN_STATE, tuple[str, ...]()
        else:
            expected, spread, drivers = max(
                self._courses(row, window, reading),
                key=lambda course: np.square((observed - course[0]) / course[1]).mean(),
            )
            departure = (observed - expected) / spread
            first = _late_start(departure)
            pattern = self._pattern(row, departure[first:], standard)
        scale, mean = float(self._scale[row, 0]), float(self._mean[row, 0])
        traces = observed * scale + mean, expected * scale + mean, _BAND * scale * spread
        seen, due, band = (float(trace[first:].mean()) for trace in traces)
        if pattern is Pattern.UNSEEN_STATE:
            seen = float(traces[0][np.abs(observed).argmax()])
        points = [tuple(trace[:: -(-len(trace) // _MOST_POINTS)].tolist()) for trace in traces]
        return Finding(self._spec.scored[row], share, pattern, seen, due, band, drivers, *points)

    def _courses(self, row: int, window: Singles, reading: Reading) -> list[tuple[Floats, Floats, tuple[str, ...]]]:
        """The courses that the tag could be held to, with their spreads and the tags that they come from."""
        spec, peers, effect = self._spec, self._reader.peers, row - len(self._spec.causes)
        pull = np.abs(peers.weights[row].sum(0)) * (np.arange(len(spec.channels)) != row)
        pulling = tuple(spec.channels[other] for other in np.argsort(-pull)[:3] if pull[other] > 0.2 * pull.max())
        departure = self._by_sample(peers.departures(reading.surprises)[0, row])
        by_peers = window[row] - departure, self._by_sample(self._stray[row]), pulling
        if effect < 0:
            return [by_peers]
        by_forecast = reading.forecast.mean[0, effect], reading.forecast.spread[0, effect], self._drivers[effect]
        broken = reading.features.values[0, self._reader.layout.error][effect] > np.log(4)
        return [by_forecast] if broken else [by_forecast, by_peers]

    def _pattern(self, row: int, departure: Floats, standard: Floats) -> Pattern:
        layout = self._reader.layout
        own = np.where(layout.tag == row, standard, 0)
        shift, size = float(departure.mean()), float(np.sqrt(np.square(departure).mean()))
        texture = np.append(own[layout.bands][layout.tag[layout.bands] == row], own[layout.jitter][row])
        lasting = max(np.abs(own[layout.shift]).max(), abs(own[layout.surprise][row]))
        if abs(shift) > 0.6 * size and (size > 2 or lasting > np.abs(texture).max()):
            return Pattern.ABOVE if shift > 0 else Pattern.BELOW
        if -texture.min() > max(texture.max(), 2):
            return Pattern.QUIETER
        rough = np.square(np.diff(departure)).mean() > 0.7 * departure.var()
        return Pattern.NOISIER if rough and texture.max() > 2 else Pattern.OUT_OF_STEP

    def _by_sample(self, steps: Floats) -> Floats:
        """Steps are counted back from the window's last sample."""
        window = self._spec.window
        lengths = np.full(steps.shape[-1], step_length(window))
        lengths[0] += window - lengths.sum()
        return np.repeat(steps, lengths, -1)


def _late_start(departure: Floats) -> int:
    """Where a plain shift begins after an ordinary start, else 0. A sudden fault alarms before it fills a window."""
    first = shift_start(departure)
    before, since = departure[:first], departure[first:]
    if not first or len(since) < 2:
        return 0
    shift = abs(float(since.mean()))
    return first if shift > max(_BAND, 2 * float(since.std()), 3 * float(np.sqrt(np.square(before).mean()))) else 0
