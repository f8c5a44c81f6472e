from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.stage import Condition, StageSpec, Trigger
from cmr_agent.domain.time import SECOND
from cmr_agent.domain.windowing import Windower, healthy_runs

SPEC = StageSpec("P", ("pump",), ("flow", "level"), Fraction(1), window=4, stride=2)
nan = np.nan


def frame(spec, length, *extra_rows):
    """Every channel holds its slot number."""
    return Frame.of(spec.tags, spec.period, 0, np.array([*[np.arange(length)] * 3, *extra_rows], float))


def cut(spec, whole, splits=()):
    """(first sample, last sample, whether it follows a gap) of each window."""
    windower, found = Windower(spec), []
    for low, high in pairwise([0, *sorted(splits), len(whole)]):
        for windows in windower.push(whole.between(low, high)):
            assert windows.values.shape[1:] == (3, spec.window)
            assert (windows.values[:, 0, -1] == windows.end // SECOND).all()
            for row, (start, end) in enumerate(zip(windows.start // SECOND, windows.end // SECOND, strict=True)):
                found.append((start, end, bool(windows.after_gap) and row == 0))
    return found


def test_windows_start_again_after_a_gap():
    whole = frame(SPEC, 14)
    whole.values[0, 7] = nan
    assert cut(SPEC, whole) == [(0, 3, True), (2, 5, False), (8, 11, True), (10, 13, False)]


def test_one_missing_effect_does_not_stop_the_windows():
    whole = frame(SPEC, 8)
    whole.values[1, 3:] = nan
    assert cut(SPEC, whole) == [(0, 3, True), (2, 5, False), (4, 7, False)]
    assert healthy_runs([whole], SPEC) == []


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 39)), max_size=10), st.lists(st.integers(0, 40), max_size=9)
)
def test_no_window_spans_a_gap_however_frames_are_split(holes, splits):
    whole = frame(SPEC, 40)
    for hole in holes:
        whole.values[hole] = nan
    windows = cut(SPEC, whole)
    assert cut(SPEC, whole, splits) == windows
    for start, end, _ in windows:
        known = np.isfinite(whole.values[:, start : end + 1]).all(axis=1)
        assert known[0] and known[1:].any()
    for before, after in pairwise(windows):
        assert after[2] == (after[0] != before[0] + SPEC.stride)


def test_a_stopped_machine_is_neither_scored_nor_learned():
    spec = replace(SPEC, running=Condition("on"))
    whole = frame(spec, 12, [1] * 5 + [0] * 3 + [1] * 4)
    assert cut(spec, whole) == [(0, 3, True), (8, 11, True)]
    assert [len(run) for run in healthy_runs([whole], spec)] == [5, 4]


def test_uncertain_values_are_learned_only_on_request():
    whole = frame(SPEC, 10)
    whole.quality[1, 4] = Quality.UNCERTAIN
    assert [len(run) for run in healthy_runs([whole], SPEC)] == [4, 5]
    assert [len(run) for run in healthy_runs([whole], SPEC, learn_uncertain=True)] == [10]


@pytest.mark.parametrize(
    ("cycle", "levels", "expected"),
    [
        ("while_high", "1100111000011111100", [(4, 6, True), (11, 16, False)]),
        ("rise_to_rise", "1001000100000100000", [(3, 6, True), (7, 12, False)]),
        ("change_to_change", "1122233333344444444", [(2, 4, True), (5, 10, False)]),
    ],
)
@given(splits=st.lists(st.integers(0, 19), max_size=6))
def test_each_whole_cycle_gives_one_window_whatever_its_length(cycle, levels, expected, splits):
    spec = replace(SPEC, trigger=Trigger("cycle", cycle=cycle))
    whole = frame(spec, len(levels), list(map(int, levels)))
    assert cut(spec, whole, splits) == expected
    assert [(run.start // SECOND, len(run)) for run in healthy_runs([whole], spec)] == [(e[0], 4) for e in expected]


def test_a_hole_breaks_a_cycle_but_not_the_idle_time():
    spec = replace(SPEC, trigger=Trigger("cycle"))
    whole = frame(spec, 18, list(map(int, "011100011100011100")))
    whole.values[0, [5, 14]] = nan
    assert cut(spec, whole) == [(1, 3, True), (7, 9, False)]
