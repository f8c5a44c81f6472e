"""How rows become slots."""

import random
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cmr_agent.adapters.files import recording
from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.reader import read_files, read_frames
from cmr_agent.adapters.files.writer import utc, write_samples
from cmr_agent.config.tags import TagSettings
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.slots import slot_for, slot_times
from cmr_agent.domain.time import SECOND, from_datetime
from tests.files.support import START, grid, lines, tank

ZERO = from_datetime(START)
FEW = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])


def test_nothing_is_held_across_a_jump_or_after_the_last_row(saved):
    path = saved(lines("Time,A", [(second, second) for second in (0, 2, 4, 6, 10, 12, 14)]))
    assert grid(path, ["A"]) == [(second, second // 2 * 2) for second in (*range(7), *range(10, 15))]


def test_a_slot_takes_the_last_value(saved):
    path = saved(lines("Time,A", [(second, second) for second in range(1, 28)]))
    assert grid(path, ["A"], 10) == [(10, 10), (20, 20)]


def test_an_empty_cell_in_regular_rows_is_missing(saved):
    rows = [(second, second % 3, None if 5 <= second < 9 or second == 19 else second) for second in range(20)]
    assert grid(saved(lines("Time,A,B", rows)), ["A", "B"]) == rows


def test_the_reader_says_how_it_took_uneven_rows():
    row = pl.int_range(pl.len())
    for rows, advice in ((row % 7 > 0, "--rows changes"), ((row % 13).is_in([0, 1, 4]), "--rows regular")):
        with read_files([tank(700).filter(rows)]) as found:
            [note] = found.notes
            assert advice in note


def test_a_slow_tag_is_held_for_its_own_step(saved):
    rows = [(second, second % 3, None if second % 5 else second // 10) for second in range(43)]
    assert grid(saved(lines("Time,A,B", rows)), ["B", "A"]) == [(each, each // 10, each % 3) for each in range(43)]


@pytest.mark.parametrize("shape", ["long", "sparse", "full rows"])
@pytest.mark.parametrize("decimals", [0, 1, 4])
def test_a_change_log_gives_the_samples_back(shape, decimals):
    table = tank(1500).with_columns(pl.col("flow").round(decimals))
    tags = table.columns[1:]
    changed = {tag: pl.col(tag).ne_missing(pl.col(tag).shift()) for tag in tags}
    log = table.with_columns(pl.when(changed[tag]).then(tag) for tag in tags).filter(
        pl.any_horizontal(pl.col(tags).is_not_null())
    )
    log = {
        "long": log.unpivot(index="time").drop_nulls(),
        "sparse": log,
        "full rows": table.filter(pl.any_horizontal(*changed.values())),
    }[shape]
    expected = grid(table.filter(pl.col("time") <= log["time"].max()), tags)
    assert grid(log, tags) == expected


def test_a_change_log_ends_where_the_logger_was_off(saved):
    rows = [(0, "A", 1), (1, "A", 2), (2, "B", 7), (2, "A", 3), (30, "A", 4), (90_000, "A", 5), (90_001, "B", 8)]
    assert [row[0] for row in grid(saved(lines("Time,Tag,Value", rows)), ["A", "B"])] == [*range(31), 90_000, 90_001]


def test_a_bad_reading_ends_a_held_value(saved):
    path = saved(lines("Time,Tag,Value", [(0, "A", 1), (2, "A", "I/O Timeout"), (4, "A", 2)]))
    assert grid(path, ["A"], rows="changes") == [(0, 1), (1, 1), (2, None), (3, None), (4, 2)]


def test_lines_and_the_longest_gap(saved):
    path = saved(lines("Time,A", [(0, 0), (4, 8), (5, 0), (20, 3), (22, 1)]))
    table = grid(path, ["A"], settings={"A": TagSettings(interpolation="lines", max_gap_s=5)})
    assert table == [(0, 0), (1, 2), (2, 4), (3, 6), (4, 8), (5, 0), (20, 3), (21, 2), (22, 1)]


def test_qualities_reach_the_frame(saved):
    rows = [(0, "A", 1, "Good"), (2, "A", 2, "Uncertain"), (4, "A", 3, "Bad")]
    [frame] = read_frames([saved(lines("Time,Tag,Value,Quality", rows))], ["A"], Fraction(1), ReadOptions("UTC"))
    assert frame.quality[0].tolist() == [Quality.GOOD, Quality.HELD, Quality.UNCERTAIN, Quality.UNCERTAIN, Quality.BAD]


@pytest.mark.parametrize("offset", [0, 3_000, 11_000])
def test_64_khz_rounded_to_microseconds_with_a_year_between_recordings(offset):
    period, count = Fraction(1, 64000), 5000
    firsts = [slot_for(ZERO + year * 365 * 86400 * SECOND, period) + 1 for year in (0, 1)]
    times = np.concatenate([slot_times(first, count, period) for first in firsts]) + offset
    table = pl.DataFrame([utc((times + 500) // 1000 * 1000), pl.Series("A", np.arange(2.0 * count))])
    with read_files([table]) as found:
        assert found.step == period
        frames = list(found.frames(["A"], period))
        assert (
            found.row_stamps(frames[0].times(), period).tolist() == table["timestamp"].to_physical()[:count].to_list()
        )
    assert [frame.first_slot for frame in frames] == [first + (offset > 8000) for first in firsts]
    assert np.concatenate([frame.values[0] for frame in frames]).tolist() == table["A"].to_list()


def test_start_is_included_and_end_is_not():
    [frame] = read_frames([tank(100)], ["flow"], Fraction(1), start=ZERO + 10 * SECOND, end=ZERO + 20 * SECOND)
    assert (frame.start, len(frame)) == (ZERO + 10 * SECOND, 10)


@FEW
@given(
    st.dictionaries(st.tuples(st.integers(0, 4000), st.sampled_from("AB")), st.integers(0, 99), min_size=10),
    st.sampled_from([Fraction(1, 4), Fraction(1), Fraction(7, 3)]),
    st.integers(),
)
def test_any_row_order_and_chunking_follows_the_slot_rule(saved, small_chunks, monkeypatch, readings, period, seed):
    monkeypatch.setattr(recording, "_BLOCK_CELLS", 50)
    readings |= {(0, "A"): 1, (0, "B"): 2}
    rows = [(hundredths / 100, tag, value) for (hundredths, tag), value in readings.items()] * 2
    random.Random(seed).shuffle(rows)
    held = dict.fromkeys("AB", TagSettings(max_gap_s=100))
    path = saved(lines("Time,Tag,Value", rows))
    [frame] = Frame.join(list(read_frames([path], "AB", period, ReadOptions("UTC", rows="changes"), held)))
    expected = np.full(frame.values.shape, np.nan)
    for (hundredths, tag), value in sorted(readings.items()):
        expected["AB".index(tag), slot_for(ZERO + hundredths * 10**7, period) - frame.first_slot :] = value
    np.testing.assert_array_equal(frame.values, expected)


@FEW
@given(
    st.lists(st.tuples(*[st.none() | st.floats(allow_nan=False, allow_infinity=False)] * 2), max_size=40),
    st.sampled_from([Fraction(1, 64000), Fraction(1, 3), Fraction(3600)]),
    st.sampled_from(["csv", "tsv", "parquet"]),
    st.sampled_from([("A", "B"), ("=1+1", 'a,"b";c'), ("Name", "Value"), ("A", "A quality"), ("101", "102")]),
)
def test_an_export_reads_back_exactly(tmp_path, rows, period, suffix, tags):
    values = np.array([(1, 1), *rows, (0, 192)], float).T
    written = Frame.of(tags, period, slot_for(ZERO, period), values)
    write_samples(tmp_path / f"out.{suffix}", [written])
    back = np.full_like(values, np.nan)
    compressed = dict.fromkeys(tags, TagSettings(interpolation="lines", max_gap_s=1e6))
    for frame in read_frames([tmp_path / f"out.{suffix}"], tags, period, settings=compressed):
        back[:, frame.first_slot - written.first_slot : frame.end_slot - written.first_slot] = frame.values
    np.testing.assert_array_equal(back, values)
