import tracemalloc
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.agent.refit import sampling
from cmr_agent.agent.refit.sampling import length, reference_sample, sample_frames, unpack_sample
from cmr_agent.agent.refit.trial import enough_to_split, split
from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.stage import StageSpec, Trigger
from cmr_agent.domain.windowing import healthy_runs

SPEC = StageSpec("P3", ("a",), ("b",), Fraction(1), window=8, stride=4)


def plain(runs):
    return [(run.start // 10, run.end // 10, run.values.tolist()) for run in runs]


@given(
    seed=st.integers(0, 10**6),
    cycle=st.sampled_from([None, "while_high", "rise_to_rise", "change_to_change"]),
    period=st.sampled_from([Fraction(1), Fraction(1, 64000)]),
    holes=st.sampled_from([0, 0.01, 0.1]),
    frame_size=st.integers(1, 400),
)
def test_data_that_fits_is_taken_whole_however_it_is_chunked(seed, cycle, period, holes, frame_size):
    spec, rng = replace(SPEC, period=period, trigger=cycle and Trigger("a", cycle=cycle)), np.random.default_rng(seed)
    values = np.stack([np.repeat(np.arange(100) % 2, rng.integers(6, 20, 100))[:600], rng.random(600)])
    values[1, rng.random(600) < holes] = np.nan
    whole = Frame.of(spec.tags, period, 10**9, values)
    frames = [whole.between(first, first + frame_size) for first in range(10**9, whole.end_slot, frame_size)]
    with patch.object(sampling, "_VALUES_AT_ONCE", 80):
        runs, tally = sample_frames(frames, spec, 10**6)
    assert plain(runs) == plain(healthy_runs([whole], spec))
    assert (tally.slots, tally.usable) == (600, length(runs))


def long_recording(spec, frames, size, rare_frame):
    for index in range(frames):
        values = np.stack([np.full(size, 5.0 if index == rare_frame else index % 2), np.full(size, float(index))])
        yield Frame.of(spec.tags, spec.period, index * size, values)


def test_a_long_recording_is_sampled_evenly_in_bounded_memory_and_keeps_a_rare_mode():
    spec = replace(SPEC, period=Fraction(1, 64000), window=1024, stride=512)
    tracemalloc.start()
    runs, _ = sample_frames(long_recording(spec, 1000, 16_000, rare_frame=617), spec, 400_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # of 256 MB read
    assert 150_000 < length(runs) <= 200_000
    assert {int(run.values[1, 0]) // 250 for run in runs} == {0, 1, 2, 3}
    assert any((run.values[0] == 5).any() for run in runs)


def test_the_stored_sample_comes_back_as_it_was():
    values = np.random.default_rng(0).random((2, 300))
    values[1, 100] = np.nan
    runs = healthy_runs([Frame.of(SPEC.tags, SPEC.period, 5, values)], SPEC)
    assert plain(unpack_sample(reference_sample(runs, SPEC))) == plain(runs)


@pytest.mark.parametrize("run_length", [8, 13, 47, 288, 5000])
def test_a_split_shares_no_sample_and_leaves_enough_on_both_sides(run_length):
    count = -(-enough_to_split(SPEC) // run_length)
    values = np.tile(np.arange(count * (run_length + 1), dtype=float), (2, 1))
    values[1, run_length :: run_length + 1] = np.nan
    runs = healthy_runs([Frame.of(SPEC.tags, SPEC.period, 0, values)], SPEC)
    learned, held_out = split(runs, SPEC)
    assert sorted(np.concatenate([run.values[0] for run in learned + held_out])) == sorted(
        np.concatenate([run.values[0] for run in runs])
    )
    assert length(learned) >= samples_needed(SPEC) and length(held_out) >= length(runs) / 10
    assert min(map(len, learned + held_out)) >= SPEC.window
