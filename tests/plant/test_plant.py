import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cmr_agent.adapters.plant.faults import IN_RANGE, Fault, FaultKind
from cmr_agent.adapters.plant.layout import TAGS
from cmr_agent.adapters.plant.plant import DAY_S, Plant
from cmr_agent.domain.errors import UserError

HOUR = 3600


def by_tag(plant, seconds):
    return dict(zip(TAGS, plant.sample(seconds), strict=True))


def test_a_seed_gives_the_same_samples_however_the_run_is_cut_or_resumed():
    faults = [replace(fault, start_s=100, end_s=900, ramp_s=300) for _, fault in IN_RANGE.values()]
    faults += [Fault(FaultKind.FROZEN_SENSOR, "FIT101", 250), Fault(FaultKind.SENSOR_OFFSET, "AIT201", 10)]
    whole = Plant(3, faults, daily=True).sample(1000)
    plant = Plant(3, faults, daily=True)
    parts = [plant.sample(1), plant.sample(299), pickle.loads(pickle.dumps(plant)).sample(700)]
    assert np.array_equal(np.hstack(parts), whole)
    assert not np.array_equal(Plant(4, faults, daily=True).sample(1000), whole)


def test_frames_match_their_stage_and_follow_on():
    plant = Plant(seasonal=True)
    first, second = plant.run(150, chunk_s=100)
    for name, spec in plant.specs.items():
        assert first[name].tags == spec.tags and spec.context == ("TIT001",)
        assert (first[name].end_slot, len(second[name])) == (second[name].first_slot, 50)
        assert second[name].start == plant.time_at(100)


def test_every_actuator_moves_within_minutes():
    tags = by_tag(Plant(), 2 * HOUR)
    for actuator in ("MV101", "P101", "P201", "P301", "MV301"):
        assert np.count_nonzero(np.diff(tags[actuator])) > 30


def limit_check_auroc(stage, fault):
    """Scores a window by how far any tag strays beyond the range of a healthy day."""
    learned = Plant(1).advance(DAY_S)[stage].values
    low, high = learned.min(axis=1, keepdims=True), learned.max(axis=1, keepdims=True)

    def scores(plant):
        values = plant.advance(64 * 500)[stage].values
        beyond = np.maximum(np.maximum(low - values, values - high), 0) / (high - low)
        return beyond.max(axis=0).reshape(-1, 64).max(axis=1)

    return roc_auc_score(np.repeat([0, 1], 500), np.r_[scores(Plant(2)), scores(Plant(3, [fault]))])


@pytest.mark.parametrize("name", IN_RANGE)
def test_a_limit_check_is_near_chance_on_in_range_faults(name):
    stage, fault = IN_RANGE[name]
    assert not np.array_equal(Plant(3, [fault]).advance(600)[stage].values, Plant(3).advance(600)[stage].values)
    assert 0.45 < limit_check_auroc(stage, fault) < 0.56


def test_the_same_limit_check_finds_a_gross_fault():
    assert limit_check_auroc("P2", Fault(FaultKind.SENSOR_OFFSET, "AIT201", size=0.3)) > 0.99


def test_the_pid_loop_hides_a_worn_dosing_pump_from_the_analyser():
    healthy, worn = by_tag(Plant(), 4 * HOUR), by_tag(Plant(0, [IN_RANGE["compensated wear"][1]]), 4 * HOUR)
    assert worn["AIT201"].mean() == pytest.approx(healthy["AIT201"].mean(), rel=0.002)
    assert worn["P201"].mean() == pytest.approx(healthy["P201"].mean() / 0.88, rel=0.01)


def test_a_pump_can_lose_a_fifth_of_a_percent_a_day():
    fault = Fault(FaultKind.WORN_PUMP, "P301", start_s=DAY_S, size=0.2, ramp_s=100 * DAY_S)
    plant = Plant(0, [fault])

    def delivery(tags):
        steady = (tags["MV301"] == 70) & (tags["P301"] > 0)
        return np.median(tags["FIT301"][steady] / tags["P301"][steady])

    days = [delivery(by_tag(plant, DAY_S)) for _ in range(12)]
    assert days[11] / days[0] == pytest.approx(1 - 10.5 * 0.002, abs=0.002)


def test_the_membrane_follows_the_daily_cycle():
    tags = by_tag(Plant(daily=True), DAY_S)
    flowing = tags["FIT301"] > 2
    resistance = tags["DPIT301"][flowing] / tags["FIT301"][flowing] / (11 + tags["FIT301"][flowing])
    assert np.ptp(tags["TIT001"]) > 8
    assert np.corrcoef(tags["TIT001"][flowing], resistance)[0, 1] < -0.9


def test_a_fault_on_the_wrong_kind_of_tag_is_refused():
    with pytest.raises(UserError, match="one of P101, P201, P301"):
        Fault(FaultKind.WORN_PUMP, "FIT301")
