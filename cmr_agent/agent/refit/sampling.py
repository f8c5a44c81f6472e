"""A bounded sample of healthy runs from any length of data, in bounded memory."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.eligibility import Span, merged
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.slots import slot_for
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import nanos, spoken
from cmr_agent.domain.windowing import CYCLE_LEEWAY, healthy_runs, stopped
from cmr_agent.domain.windows import Run

_VALUES_AT_ONCE = 2_000_000
_PIECES = 64
_SHARE_FOR_RARE_MODES = 0.125
_MOST_RARE_PIECES = 64
_MOST_PERIODS = 200
_REFERENCE_VALUES = 1_000_000


def length(runs: Iterable[Run]) -> int:
    return sum(map(len, runs))


def part_of(run: Run, first: int, end: int) -> Run:
    return Run(run.values[:, first:end], run.time_of(first), run.time_of(end - 1))


def pieces_of(run: Run, size: int) -> list[Run]:
    """Even parts, each at least `size` long unless the run itself is shorter."""
    edges = np.linspace(0, len(run), max(len(run) // size, 1) + 1).astype(int).tolist()
    return [part_of(run, first, end) for first, end in pairwise(edges)]


def rejoined(pieces: Iterable[Run], spec: StageSpec) -> list[Run]:
    """In time order, with pieces that follow on from each other as one run. Cycles stay apart."""
    groups: list[list[Run]] = []
    for piece in sorted(pieces, key=lambda run: run.start):
        if groups and not spec.trigger and 0 < piece.start - groups[-1][-1].end < nanos(spec.period * 3 / 2):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return [Run(np.concatenate([run.values for run in runs], axis=1), runs[0].start, runs[-1].end) for runs in groups]


def periods_of(runs: Iterable[Run]) -> tuple[Span, ...]:
    """Where the runs lie, with the shortest breaks bridged if there are very many."""
    spans = merged((run.start, run.end) for run in runs)
    breaks = sorted(((before[1], after[0]) for before, after in pairwise(spans)), key=lambda gap: gap[0] - gap[1])
    return tuple(merged([*spans, *breaks[_MOST_PERIODS - 1 :]]))


@dataclass
class Tally:
    """What the frames held, to say why there was too little to learn from."""

    known: NDArray[np.int64]  # by tag
    uncertain: NDArray[np.int64]
    slots: int = 0
    stopped: int = 0
    usable: int = 0

    def count(self, frame: Frame, spec: StageSpec) -> None:
        self.slots += len(frame)
        self.stopped += int(stopped(spec, frame).sum())
        self.known += np.isfinite(frame.values).sum(axis=1)
        self.uncertain += (frame.quality == Quality.UNCERTAIN).sum(axis=1)


def require_enough(tally: Tally, spec: StageSpec, origin: str, *, learn_uncertain: bool = False) -> None:
    needed = samples_needed(spec)
    if tally.usable >= needed:
        return
    if tally.slots and (empty := [tag for tag, count in zip(spec.tags, tally.known, strict=True) if not count]):
        raise UserError(
            f"Stage {spec.name} has no values for {', '.join(empty)} in {origin}. "
            "Check the name and the source of each, or take it out of the stage."
        )

    def amount(samples: int) -> str:
        if spec.trigger:
            return f"{-(-samples // spec.window)} whole cycles"
        return f"{samples:,} samples ({spoken(float(samples * spec.period))})"

    losses = {
        "The machine was stopped": tally.stopped,
        f"{spec.tags[tally.known.argmin()]} had no value": tally.slots - int(tally.known.min()),
        f'{spec.tags[tally.uncertain.argmax()]} was uncertain (uncertain = "learn" would use it)': (
            0 if learn_uncertain else int(tally.uncertain.max())
        ),
    }
    detail = "".join(f" {what} for {lost / tally.slots:.1%} of the time." for what, lost in losses.items() if lost)
    unit = (
        "Only whole cycles of the trigger count"
        if spec.trigger
        else f"Unbroken stretches of under {spec.window} samples do not count"
    )
    raise UserError(
        f"Too little healthy data for stage {spec.name} in {origin}: it has {amount(tally.usable)} and needs "
        f"{amount(needed)}.{detail}{f' {unit}.' if tally.usable < tally.slots else ''} "
        "Record or import more, or use a shorter window."
    )


def sample_frames(
    frames: Iterable[Frame], spec: StageSpec, max_values: int, *, learn_uncertain: bool = False
) -> tuple[list[Run], Tally]:
    """All healthy runs if they fit in `max_values`, or else a sample. Frames come in time order."""
    tally = Tally(np.zeros(len(spec.tags), np.int64), np.zeros(len(spec.tags), np.int64))

    def counted() -> Iterator[Run]:
        for run in _streamed_runs(frames, spec, tally, learn_uncertain):
            tally.usable += len(run)
            yield run

    return sample_runs(counted(), spec, max_values), tally


def sample_runs(runs: Iterable[Run], spec: StageSpec, max_values: int) -> list[Run]:
    """Pieces drawn evenly from the whole period, and those in which the causes and context are most unusual."""
    budget = max(max_values // len(spec.channels), 2 * samples_needed(spec))
    size = max(budget // _PIECES, 2 * spec.window)
    lottery = np.random.default_rng(0)
    kept: list[_Piece] = []
    held = 0
    for run in runs:
        for piece in pieces_of(run, size):
            inputs = np.delete(piece.values, spec.effect_rows, axis=0)
            mode = np.concatenate([inputs.mean(axis=1, dtype=np.float64), inputs.min(axis=1), inputs.max(axis=1)])
            kept.append(_Piece(Run(piece.values.copy(), piece.start, piece.end), lottery.random(), mode))
            held += len(piece)
            if held > 1.5 * budget:
                kept = _thinned(kept, budget)
                held = length(each.run for each in kept)
    return rejoined((each.run for each in (_thinned(kept, budget) if held > budget else kept)), spec)


@dataclass(frozen=True)
class _Piece:
    run: Run
    ticket: float
    mode: NDArray[np.float64]


def _thinned(pieces: list[_Piece], budget: int) -> list[_Piece]:
    pieces = sorted(pieces, key=lambda piece: piece.ticket)
    sizes = np.array([len(piece.run) for piece in pieces])
    chosen = np.cumsum(sizes) <= budget * (1 - _SHARE_FOR_RARE_MODES)
    modes = np.array([piece.mode for piece in pieces])
    modes /= np.maximum(np.ptp(modes, axis=0), 1e-30)
    distance = np.full(len(pieces), np.inf)
    for index in np.flatnonzero(chosen)[:_PIECES]:
        distance = np.minimum(distance, np.abs(modes - modes[index]).max(axis=1))
    for _ in range(_MOST_RARE_PIECES):
        index = np.where(chosen, -1, distance).argmax()
        if sizes[chosen].sum() + sizes[index] > budget:
            break
        chosen[index] = True
        distance = np.minimum(distance, np.abs(modes - modes[index]).max(axis=1))
    return [pieces[index] for index in np.flatnonzero(chosen)]


def _streamed_runs(frames: Iterable[Frame], spec: StageSpec, tally: Tally, learn_uncertain: bool) -> Iterator[Run]:
    """`healthy_runs`, a chunk at a time. A long run comes out in pieces, and no sample is lost between chunks."""
    reach = spec.window * CYCLE_LEEWAY + 2 if spec.trigger else 2 * spec.window
    chunk = max(_VALUES_AT_ONCE // len(spec.tags), 2 * reach)
    held: list[Frame] = []
    count = 0
    for frame in frames:
        for first in range(frame.first_slot, frame.end_slot, chunk):
            held.append(frame.between(first, first + chunk))
            tally.count(held[-1], spec)
            if (count := count + len(held[-1])) < chunk:
                continue
            runs, end = healthy_runs(held, spec, learn_uncertain=learn_uncertain), held[-1].end_slot
            if runs and not spec.trigger and slot_for(runs[-1].end, spec.period) == end - 1:
                going_on = runs.pop()
                if len(going_on) >= reach:
                    runs.append(part_of(going_on, 0, len(going_on) - spec.window))
            yield from runs
            # A cycle's last slot is read again, to see the trigger turn after it.
            done = slot_for(runs[-1].end, spec.period) + (not spec.trigger) if runs else end - reach
            held = [rest for each in held if len(rest := each.between(max(done, end - reach), end))]
            count = sum(map(len, held))
    yield from healthy_runs(held, spec, learn_uncertain=learn_uncertain)


def reference_sample(runs: Sequence[Run], spec: StageSpec) -> bytes:
    """A small part of a model's data to store with it, so that a retrain can see it again."""
    runs, buffer = sample_runs(runs, spec, _REFERENCE_VALUES), io.BytesIO()
    rows = np.array([(len(run), run.start, run.end) for run in runs], np.int64)
    np.savez_compressed(buffer, format=1, runs=rows, values=np.concatenate([run.values for run in runs], axis=1))
    return buffer.getvalue()


def unpack_sample(data: bytes) -> list[Run]:
    with np.load(io.BytesIO(data)) as stored:
        rows = stored["runs"]
        values = np.split(stored["values"], np.cumsum(rows[:-1, 0]), axis=1)
    return [Run(part, start, end) for part, (_, start, end) in zip(values, rows.tolist(), strict=True)]
