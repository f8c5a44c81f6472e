"""Samples and scores reduced to buckets of equal width, keeping peaks and gaps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.storage import shelf
from cmr_agent.adapters.storage.blocks import SCORE_ROWS, SCORE_TABLES, SUMMARY_PARTS, Series, read_summary
from cmr_agent.adapters.storage.merging import first_slot_from
from cmr_agent.adapters.storage.shelf import Block
from cmr_agent.domain.slots import slot_at, slot_times
from cmr_agent.domain.time import SECOND, Nanos

MOST_BUCKETS = 20_000


@dataclass(frozen=True, slots=True)
class SampleChart:
    """Tables are (tag, bucket), and NaN where a bucket has no value. A short span has one bucket per sample."""

    tags: tuple[str, ...]
    time: NDArray[np.int64]  # where each bucket starts
    width: Nanos
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    mean: NDArray[np.float64]
    coverage: NDArray[np.float64]  # the part of a bucket that has values; approximate over long spans


@dataclass(frozen=True, slots=True)
class ScoreChart:
    """Tables are (tag, bucket) means. Numbers are NaN where a bucket has no window."""

    tags: tuple[str, ...]
    time: NDArray[np.int64]  # where each bucket starts
    width: Nanos
    score: NDArray[np.float64]  # the highest
    threshold: NDArray[np.float64]
    alarm: NDArray[np.bool_]  # in any window
    unfamiliar: NDArray[np.bool_]
    degraded: NDArray[np.bool_]
    model_version: NDArray[np.float64]  # the highest
    shares: NDArray[np.float64]
    observed: NDArray[np.float64]
    expected: NDArray[np.float64]
    band: NDArray[np.float64]


class _Buckets:
    """Whole steps of a grid, so that every bucket expects the same number of samples."""

    def __init__(self, start: Nanos, end: Nanos, buckets: int, step: Fraction, rows: int) -> None:
        first, last = slot_at(start, step), slot_at(max(start, end), step)
        steps = -(-(last - first + 1) // min(max(buckets, 1), MOST_BUCKETS))
        self.period = step * steps
        first, last = slot_at(start, self.period), slot_at(max(start, end), self.period)
        self.time = slot_times(first, last - first + 1, self.period)
        self.width: Nanos = round(self.period * SECOND)
        self.low, self.high, self.total, self.count = self._empty(rows)

    def add(self, series: Series, rows: NDArray[np.intp], into: NDArray[np.intp]) -> None:
        """Adds these rows of the series to those of the chart."""
        if (missing := int(into.max(initial=-1)) + 1 - len(self.low)) > 0:
            tables = zip((self.low, self.high, self.total, self.count), self._empty(missing), strict=True)
            self.low, self.high, self.total, self.count = (np.vstack(pair) for pair in tables)
        bucket = np.maximum(np.searchsorted(self.time, series.time, side="right") - 1, 0)
        starts = np.flatnonzero(np.diff(bucket, prepend=-1))
        chosen = Series((), series.time, series.low[rows], series.high[rows], series.mean[rows], series.count[rows])
        part, cells = chosen.reduced(starts, series.time[starts]), np.ix_(into, bucket[starts])
        self.low[cells] = np.fmin(self.low[cells], part.low)
        self.high[cells] = np.fmax(self.high[cells], part.high)
        self.total[cells] += np.where(part.count, part.mean * part.count, 0)
        self.count[cells] += part.count

    def mean(self) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):
            return self.total / self.count

    def _empty(self, rows: int) -> list[NDArray[np.float64]]:
        return [np.full((rows, len(self.time)), fill) for fill in (np.nan, np.nan, 0.0, 0.0)]


def sample_chart(found: Sequence[Block], tags: tuple[str, ...], start: Nanos, end: Nanos, buckets: int) -> SampleChart:
    period = max((block.period for block in found), default=Fraction(1))
    start = int(slot_times(first_slot_from(start, period), 1, period)[0])
    chart = _Buckets(start, end, buckets, period, len(tags))
    by_period: dict[Fraction, list[Block]] = defaultdict(list)
    for block in found:
        by_period[block.period].append(block)
    covered = np.zeros_like(chart.count)
    for own, blocks in by_period.items():
        before, detailed = chart.count.copy(), list[Block]()
        for series in _summaries(blocks, start, end, chart.width, detailed):
            stored = {tag: row for row, tag in enumerate(series.tags)}
            pairs = np.array([(stored[tag], row) for row, tag in enumerate(tags) if tag in stored], np.intp)
            chart.add(series, *pairs.reshape(-1, 2).T)
        for frame in shelf.frames(detailed, tags, own, start, end):
            chart.add(Series.of_frame(frame), np.arange(len(tags)), np.arange(len(tags)))
        covered += (chart.count - before) * float(own / chart.period)
    return SampleChart(tags, chart.time, chart.width, chart.low, chart.high, chart.mean(), np.minimum(covered, 1))


def score_chart(found: Sequence[Block], stage: str, start: Nanos, end: Nanos, buckets: int, step: Nanos) -> ScoreChart:
    chart = _Buckets(start, end, buckets, Fraction(max(step, 1), SECOND), len(SCORE_ROWS))
    head, tables = len(SCORE_ROWS), len(SCORE_TABLES)
    places: dict[str, int] = {}

    def add(series: Series) -> None:
        own = np.array([places.setdefault(tag, len(places)) for tag in series.tags], np.intp)
        into = np.concatenate([np.arange(head), (head + own * tables + np.arange(tables)[:, None]).ravel()])
        chart.add(series, np.arange(len(into)), into)

    detailed: list[Block] = []
    for summary in _summaries(found, start, end, chart.width, detailed):
        add(summary)
    for record in shelf.scores(detailed, stage, start, end):
        add(Series.of_scores(record))
    score, threshold, alarm, unfamiliar, degraded, version = chart.high[:head]
    means = chart.mean()[head:].reshape(len(places), tables, len(chart.time)).transpose(1, 0, 2)
    flags = alarm > 0, unfamiliar > 0, degraded > 0
    return ScoreChart(tuple(places), chart.time, chart.width, score, threshold, *flags, version, *means)


def _summaries(found: Sequence[Block], start: Nanos, end: Nanos, width: Nanos, rest: list[Block]) -> Iterator[Series]:
    """Of the blocks whose summary is fine enough, and that nothing overlaps. The others are added to `rest`."""
    ordered, reached = sorted(found, key=lambda block: block.start), start - 1
    for index, block in enumerate(ordered):
        limit = min(ordered[index + 1].start - 1, end) if index + 1 < len(ordered) else end
        alone = reached < block.start and block.end <= limit
        reached = max(reached, block.end)
        # Parts of at most half a bucket leave no bucket empty, and move no peak by more than a quarter.
        if alone and 2 * (block.end - block.start) <= width * SUMMARY_PARTS and (summary := block.summary()):
            yield read_summary(summary)
        else:
            rest.append(block)
