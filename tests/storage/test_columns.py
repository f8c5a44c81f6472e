import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cmr_agent.adapters.storage import columns, merging
from cmr_agent.domain.samples import Frame, Quality
from tests.storage.records import ONE

DECIMALS = st.builds(lambda whole, places: whole / 10**places, st.integers(-(2**32), 2**32), st.integers(0, 7))
KINDS = [st.floats(), st.floats(width=32), DECIMALS, st.sampled_from([0.0, -0.0, 1.0, 2.0**31, -(2.0**31), np.nan])]


def stored(values):
    return columns.pack({}, columns.narrow(values))


@given(st.data(), st.integers(1, 40))
def test_every_value_comes_back_bit_for_bit(data, length):
    kinds = data.draw(st.lists(st.sampled_from([*KINDS, st.one_of(KINDS)]), min_size=1, max_size=6))
    values = np.array([data.draw(arrays(np.float64, length, elements=kind)) for kind in kinds])
    back = columns.widen(columns.unpack(stored(values))[1])
    known = ~np.isnan(values)
    assert (np.isnan(back) != known).all()
    assert back[known].tobytes() == values[known].tobytes()


def test_one_odd_value_in_a_long_row_is_not_rounded():
    values = np.round(np.random.default_rng(0).normal(size=(3, 50_000)), 2) + 0.0
    values[0, 1], values[1, 49_999] = np.pi, -0.0
    assert columns.widen(columns.unpack(stored(values))[1]).tobytes() == values.tobytes()


def test_plant_values_take_a_fraction_of_their_eight_bytes():
    noisy = 500 + np.random.default_rng(0).normal(size=(10, 10_000))
    sizes = [len(stored(each)) / noisy.size for each in (noisy.round(1), noisy.astype("f4").astype("f8"), noisy * 0)]
    assert sizes[0] < 1 and sizes[1] < 2.5 and sizes[2] < 0.01


def test_damage_and_later_formats_are_noticed():
    data = bytearray(stored(np.random.default_rng(0).normal(size=(2, 100))))
    data[len(data) // 2] ^= 1
    with pytest.raises(columns.Damaged):
        columns.unpack(bytes(data))
    with pytest.raises(columns.Damaged, match="newer"):
        columns.unpack(columns.compress(b"\x02\x00\x00\x00\x00"))


@given(st.lists(st.tuples(st.integers(0, 30), st.lists(st.booleans(), min_size=1, max_size=20)), max_size=6))
def test_each_slot_takes_the_best_ranked_value_that_it_has(pieces):
    frames, expected = [], {}
    for rank, (first, known) in enumerate(pieces):
        frames.append(((rank, 0), Frame.of(["A"], ONE, first, np.where([known], float(rank), np.nan))))
        for slot, has_value in enumerate(known, first):
            if expected.get(slot) is None:
                expected[slot] = rank if has_value else None
    result = [
        (slot, None if quality == Quality.MISSING else value)
        for frame in merging.merged(sorted(frames, key=lambda each: each[1].first_slot))
        for slot, (value, quality) in enumerate(zip(frame.values[0], frame.quality[0], strict=True), frame.first_slot)
    ]
    assert result == sorted(expected.items())
