import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.agent.console import Traces
from cmr_agent.agent.hmi.thinning import pick, rounded
from cmr_agent.agent.hmi.timeline import timeline
from tests.storage.records import T0, at, frame, scores

STAGE = {"causes": ["MV"], "effects": ["LIT"], "step_s": 10}
READINGS = st.lists(st.tuples(st.sampled_from([1, 1, 1, 2, 90]), st.floats(-1e6, 1e6) | st.just(np.nan)), max_size=300)


@given(READINGS, st.integers(1, 60))
def test_thinning_keeps_each_buckets_extremes_and_bridges_no_visible_gap(readings, bucket):
    time = np.cumsum([step for step, _ in readings], dtype=np.int64)
    values = np.array([value for _, value in readings])
    picked, known = pick(time, values, bucket, 1, troughs=True), np.isfinite(values)
    for number in np.unique(time[known] // bucket):
        inside, kept = values[known & (time // bucket == number)], picked.index[time[picked.index] // bucket == number]
        assert (values[kept].min(), values[kept].max()) == (inside.min(), inside.max())
    for place in range(1, len(picked.index)):
        between = slice(picked.index[place - 1], picked.index[place] + 1)
        widest = np.diff(time[between][known[between]]).max()
        assert (place in picked.breaks) == (widest > max(1, bucket // 2))
    assert len(picked.times(time)) == len(picked.column(values))


@given(st.floats(allow_nan=False, allow_infinity=False).filter(lambda value: value == 0 or abs(value) > 1e-12))
def test_rounding_keeps_seven_digits(value):
    assert abs(rounded(np.array([value]))[0] - value) <= abs(value) * 1e-6


def test_expected_values_line_up_with_their_samples():
    time = np.array([at(second) for second in range(5, 15)])
    traces = Traces(("LIT",), time, np.arange(105, 115, dtype=np.float32)[None], np.ones((1, 10), np.float32))
    level = timeline(at(0), at(19), **STAGE, frames=[frame(0, 8), frame(12, 8)], traces=traces)["tags"][1]
    by_second = {
        round(time - T0, 1): pair for time, *pair in zip(*map(level.get, ["time", "observed", "expected"]), strict=True)
    }
    assert [by_second[second] for second in (4, 5, 9.5, 14, 15)] == [
        [4.25, None],
        [5.25, 105],
        [None, None],
        [14.25, 114],
        [15.25, None],
    ]


def test_scores_of_several_versions_and_tag_lists_join_in_time_order():
    parts = [scores([30, 40], 5, version=2, tags=("LIT", "MV", "NEW")), scores([10, 20], 1)]
    chart = timeline(at(10), at(40), **STAGE, scores=parts)
    assert (chart["score"]["version"], chart["score"]["score"]) == ([1, 1, 2, 2], [1, 1, 5, 5])
    assert (chart["tags"][1]["observed"], chart["gaps"]) == ([20, 20, 10, 10], [])


def test_an_empty_span_is_one_gap_in_strict_json():
    chart = json.loads(json.dumps(timeline(at(0), at(600), **STAGE), allow_nan=False))
    assert chart["gaps"] == [[T0, T0 + 600]]
