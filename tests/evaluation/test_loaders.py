from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from cmr_agent.adapters.datasets.layouts import find_loader
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import from_datetime
from tests.evaluation.layouts import START, swat_rows, write_case, write_paderborn, write_swat, write_zema


def load(folder, match="*"):
    return find_loader(folder, match)()


def edit(path, change):
    change(pl.read_parquet(path)).write_parquet(path)


def test_a_case_is_cut_at_jumps_and_its_in_range_fault_is_stealthy(tmp_path):
    benchmark = load(write_case(tmp_path))
    (split,) = benchmark.splits
    assert [len(run) for run in split.healthy] == [500, 300]
    assert [len(trial.run) for trial in split.trials] == list(range(70, 82))
    assert [trial.faults[-1] for trial in split.trials] == [0, 1, 2] * 4
    assert benchmark.subsets == {"hard": [1], "stealthy": [1]}


def test_a_hole_in_the_healthy_data_ends_a_run(tmp_path):
    hole = pl.when(pl.row_index() != 100).then("flow")
    edit(write_case(tmp_path) / "healthy.parquet", lambda table: table.with_columns(hole))
    assert [len(run) for run in load(tmp_path).splits[0].healthy] == [100, 399, 300]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("test", lambda table: table.drop("flow"), "has no column flow"),
        ("test", lambda table: table.with_columns(flow=None), "missing values for flow"),
        ("test", lambda table: table.with_columns(flow=pl.lit("high")), "test.parquet"),
        ("labels", lambda table: table[1:], "one row for each row"),
        ("labels", lambda table: table.with_columns(segment=0), "jump in time inside a segment"),
        ("healthy", lambda table: table[:0], "no unbroken window"),
        ("healthy", lambda table: table.with_columns(timestamp=1), "dates and times"),
    ],
)
def test_a_bad_table_in_a_case_is_named(tmp_path, file, change, message):
    edit(write_case(tmp_path) / f"{file}.parquet", change)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"hard": ["rust"]}, "no such fault"), ({"window": 0}, "window"), ({"threshold": 2}, "threshold does not apply")],
)
def test_a_bad_case_description_is_named(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load(write_case(tmp_path, **changes))


def test_zema_holds_out_whole_blocks_of_stable_healthy_cycles(tmp_path):
    benchmark = load(write_zema(tmp_path, [0, 0, 0, 1, 2] * 7, unsettled={0, 3}))
    (split,) = benchmark.splits
    training = {int(run.values[0, 0]) for run in split.healthy}
    tested = {int(trial.run.values[0, 0]): trial.faults[0] for trial in split.trials}
    held = {cycle for cycle, fault in tested.items() if not fault}
    assert training | tested.keys() == set(range(35)) - {0, 3}
    assert len(training) >= 17
    assert held
    assert not training & {cycle + step for cycle in held for step in (-1, 0, 1)}
    assert all(fault == [0, 0, 0, 1, 2][cycle % 5] for cycle, fault in tested.items())
    assert split.healthy[0].values.shape == (2, 6000)
    assert (benchmark.preset, benchmark.subsets) == ("zema", {"weak leak": [1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [("1\t2\n", "must have 6000"), ("", "must have 6000"), ("bar\n", "not a table"), ("1\t" * 6000, "has 1 cycles")],
    ids=["narrow", "empty", "words", "short"],
)
def test_a_bad_zema_file_is_named(tmp_path, text, message):
    (write_zema(tmp_path, [0, 1]) / "PS1.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_paderborn_leaves_out_every_pair_of_healthy_bearings_and_skips_a_damaged_file(tmp_path):
    write_paderborn(tmp_path, ["K001", "K002", "K003", "K004", "K005", "K006", "KA01", "KA04", "KB23"], recordings=2)
    damaged = tmp_path / "KA04" / "N15_M07_F10_KA04_2.mat"
    damaged.write_bytes(damaged.read_bytes()[:5000])
    benchmark = load(tmp_path)
    pairs = set()
    for split in benchmark.splits:
        training = {round(run.values[0].mean()) for run in split.healthy}
        held = {round(trial.run.values[0].mean()) for trial in split.trials if not trial.faults[0]}
        assert (len(held), training) == (2, set(range(6)) - held)
        assert [trial.faults[0] for trial in split.trials[4:]] == [1, 1, 2, 3, 3]
        pairs.add(frozenset(held))
    assert len(pairs) == len(benchmark.splits) == 15
    assert benchmark.subsets == {"artificial": [1], "real": [2, 3]}
    np.testing.assert_allclose(benchmark.splits[0].trials[-1].run.values.std(axis=1), [0.1, 0.1, 0.3], rtol=0.02)
    assert [damaged.name in note for note in benchmark.notes] == [True]
    assert len(load(tmp_path, "*_1.mat").splits[0].healthy) == 4
    with pytest.raises(UserError, match="0 healthy bearings"):
        load(tmp_path, "N09*")


@pytest.mark.parametrize(
    ("suffix", "separator", "title"), [("xlsx", "", True), ("csv", ",", True), ("csv", ";", False)]
)
def test_swat_is_read_as_published_and_as_resaved(tmp_path, suffix, separator, title):
    labels = dict.fromkeys([*range(100, 120), *range(300, 330)], "Attack") | {310: "A ttack"}
    write_swat(tmp_path / f"SWaT_Dataset_Normal_v0.{suffix}", swat_rows(3), separator, title)
    write_swat(tmp_path / f"SWaT_Dataset_Normal_v1.{suffix}", swat_rows(320), separator, title)
    attack = swat_rows(400, labels, overflow={110}, drifted=True)
    write_swat(tmp_path / f"SWaT_Dataset_Attack_v0.{suffix}", attack, separator, title)
    benchmark = load(tmp_path)
    (healthy,), (trial,) = benchmark.splits[0].healthy, benchmark.splits[0].trials
    assert (len(benchmark.spec.causes), len(benchmark.spec.effects)) == (26, 25)
    assert (healthy.values.shape, trial.run.values.shape) == ((51, 320), (51, 400))
    assert trial.run.end == from_datetime(START + timedelta(seconds=399))
    assert set(healthy.values[benchmark.spec.channels.index("AIT201"), :20]) == {1, 1.25, 1.5, 1.75}
    assert trial.faults.tolist() == [0] * 100 + [1] * 20 + [0] * 180 + [2] * 30 + [0] * 70
    assert benchmark.subsets == {"stealthy": [2]}


def test_half_of_swat_or_an_unknown_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="no known data set"):
        load(tmp_path)
    (tmp_path / "SWaT_Dataset_Attack_v0.csv").touch()
    with pytest.raises(UserError, match="needs both"):
        load(tmp_path)
