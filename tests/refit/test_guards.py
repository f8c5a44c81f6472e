from dataclasses import replace

import numpy as np
import pytest

from benchmarks.seasons import simulation
from cmr_agent.adapters.plant.faults import Fault, FaultKind
from cmr_agent.adapters.plant.plant import DAY_S, Plant
from cmr_agent.agent.refit.agenda import Job
from cmr_agent.agent.refit.engineering import Engineer
from cmr_agent.agent.refit.refitter import Refitter
from cmr_agent.domain.alarm_book import Point
from cmr_agent.domain.alarms import AlarmKind, Hold, Verdict
from cmr_agent.domain.commands import ActivateModel, DeclareBaseline, MarkPeriod
from cmr_agent.domain.eligibility import within
from cmr_agent.domain.records import ModelAction, PeriodLabel, StageSamples
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import DAY, HOUR, SECOND
from cmr_agent.domain.windowing import healthy_runs
from cmr_agent.models.detector import load
from cmr_agent.models.model import read_model
from cmr_agent.models.packing import pack
from cmr_agent.models.replay import replay

SHIFT = 2 * 3600
ANOMALY = Point(AlarmKind.ANOMALY, "P3")


def order(gateway, command):
    given = Engineer(gateway.config, gateway.store, "eng", gateway.now).order(command)
    gateway.storage.journal.commit(given.records)
    given.carry_out()
    gateway.follow_store()
    return given.reply


def break_sensor(gateway, seconds=np.inf):
    start = gateway.plant.elapsed_s
    gateway.plant.faults.append(Fault(FaultKind.SENSOR_OFFSET, "FIT301", start, start + seconds, size=0.15))
    return gateway.now


def learned_from(gateway, start, end):
    return [span for version in gateway.store.versions("P3") for span in within(version.periods, [(start, end)])]


def test_a_refit_waits_for_the_quarantine_and_then_takes_over_without_becoming_the_reference(gateway):
    gateway.advance(2400)
    early = gateway.run().event
    assert early.action is ModelAction.SKIPPED and "Too little data" in early.reason
    gateway.advance(SHIFT)
    event = gateway.run().event
    assert (event.action, event.version) == (ModelAction.ACTIVATED, 2), event.reason
    assert max(end for _, end in event.periods) <= gateway.now - 1800 * SECOND
    assert [check["name"] for check in event.details["checks"]] == ["false_alarms", "injected_faults", "real_alarms"]
    assert (gateway.store.active("P3"), gateway.store.approved("P3")) == (2, 1)
    gateway.advance(200)
    assert list(gateway.storage.history.scores("P3"))[-1].model_version == 2


@pytest.mark.parametrize("silenced", ["acknowledged", "shelved"])
def test_a_silenced_fault_is_not_learned_in_three_refits_and_still_alarms(gateway, silenced):
    gateway.advance(SHIFT)
    broke_at, book = break_sensor(gateway), gateway.pipeline.book
    gateway.advance(1200)
    alarm = book.active(ANOMALY)
    if silenced == "shelved":
        book.shelve(alarm, Hold("op", "known", gateway.now + DAY), gateway.now)
    else:
        book.acknowledge(alarm.event_id, "op", gateway.now)
    outcomes = []
    for _ in range(3):
        gateway.advance(3600)
        outcomes.append(gateway.run().event.action)
    gateway.advance(1200)
    assert ModelAction.ACTIVATED in outcomes
    assert not learned_from(gateway, broke_at, gateway.now)
    assert book.active(ANOMALY).id == alarm.id


def test_slow_wear_is_reported_as_drift_and_stops_the_refits_and_the_first_bank_can_be_restored(gateway):
    # The anomaly alarm is set out of reach, so that only the reference stands between the wear and the bank.
    gateway.advance(SHIFT)
    assert gateway.run().event.action is ModelAction.ACTIVATED
    first, stages = gateway.store.read("P3", 1), gateway.pipeline.stages
    stages["P3"].settings = stages["P3"].settings.model_copy(update={"threshold": 1e6})
    gateway.follow_store()
    gateway.plant.faults.append(
        Fault(FaultKind.WORN_PUMP, "P301", gateway.plant.elapsed_s, size=0.05, ramp_s=5 * SHIFT)
    )
    for _ in range(5):
        gateway.advance(SHIFT)
        last = gateway.run().event
    assert last.action is ModelAction.REFUSED and "drift" in last.reason
    assert [alarm.active for alarm in gateway.alarms(AlarmKind.DRIFT)] == [True]

    worn_until = gateway.now
    gateway.plant.faults.clear()
    for _ in range(3):
        gateway.advance(SHIFT)
        gateway.run()
    assert [alarm.active for alarm in gateway.alarms(AlarmKind.DRIFT)] == [False]
    assert not learned_from(gateway, worn_until - 2 * HOUR, worn_until)
    order(gateway, ActivateModel("P3", 1))
    assert gateway.store.read("P3", gateway.store.active("P3")) == first


def test_a_refit_without_the_guards_absorbs_what_the_approved_model_alarms_on(gateway):
    approved = load(gateway.store.read("P3", 1))
    gateway.plant.faults.append(Fault(FaultKind.WORN_PUMP, "P301", gateway.plant.elapsed_s, size=0.1))
    gateway.advance(2 * SHIFT)
    gateway.refit_unguarded()
    later = healthy_runs([gateway.plant.advance(SHIFT)["P3"]], approved.spec)
    assert replay(approved, later).in_alarm > 0.5
    assert replay(load(gateway.store.read("P3", 2)), later).in_alarm < 0.1


def test_a_healthy_plant_with_a_daily_cycle_and_seasons_stays_quiet_through_daily_refits():
    plant = Plant(daily=True, seasonal=True, window=256, stride=128)
    with simulation(plant, detector={"steps": 100}, refit={"max_values": 500_000}) as gateway:
        gateway.advance(DAY_S)
        gateway.calibrate()
        actions = []
        for _ in range(4):
            gateway.advance(DAY_S)
            actions.append(gateway.run().event.action)
        assert ModelAction.ACTIVATED in actions and not gateway.alarms(AlarmKind.DRIFT)
        assert len(gateway.alarms(AlarmKind.ANOMALY)) <= 2  # a budget of 0.57 gives more in 2% of such spells


def test_uncertain_values_and_periods_marked_faulty_stay_out_of_the_bank(gateway):
    doubtful = gateway.plant.advance(1200)["P3"]
    doubtful.quality[-1] = Quality.UNCERTAIN
    gateway.storage.journal.commit([StageSamples("P3", doubtful), *gateway.pipeline.feed("P3", doubtful)])
    gateway.advance(2 * SHIFT)
    faulty = gateway.now - 2 * HOUR, gateway.now - HOUR
    order(gateway, MarkPeriod("P3", *faulty, PeriodLabel.FAULTY, "bypass open"))
    assert gateway.run().event.action is ModelAction.ACTIVATED
    assert not learned_from(gateway, doubtful.start, doubtful.end) and not learned_from(gateway, *faulty)
    late = MarkPeriod("P3", faulty[0] - HOUR, faulty[0], PeriodLabel.FAULTY, "found later")
    assert "already learned" in order(gateway, late)


def with_limits(model, **changes):

    stored = read_model(model)
    return pack(replace(stored, limits=replace(stored.limits, **changes)))


@pytest.mark.parametrize(
    ("limits", "failed"),
    [
        ({"threshold": -1e6}, {"false_alarms"}),
        ({"threshold": 1e9, "immediate": 1e9}, {"injected_faults", "real_alarms"}),
        ({"on_delay_s": 1e6, "immediate": 1e9}, {"real_alarms"}),
    ],
)
def test_a_candidate_that_cries_wolf_or_has_gone_deaf_is_refused_with_the_reason(gateway, monkeypatch, limits, failed):
    break_sensor(gateway, 900)
    gateway.advance(2 * SHIFT)
    gateway.pipeline.book.judge(gateway.alarms(AlarmKind.ANOMALY)[0], Verdict.REAL, "", "op", gateway.now)
    gateway.advance(60)
    monkeypatch.setattr("cmr_agent.agent.refit.trial.refit", lambda model, runs: with_limits(model, **limits))
    event = gateway.run().event
    assert event.action is ModelAction.REFUSED and gateway.store.active("P3") == 1
    failures = [check for check in event.details["checks"] if not check["passed"]]
    assert {check["name"] for check in failures} == failed
    assert all(check["text"] in event.reason for check in failures)
    assert gateway.storage.history.model_events("P3")[-1].reason == event.reason


def test_a_model_chosen_while_a_refit_runs_is_not_replaced_by_it(gateway):
    def overtaken(work, *arguments):
        gateway.store.approve("P3", 1, gateway.now)
        return work(*arguments)

    gateway.advance(SHIFT)
    refitter = Refitter(gateway.config, gateway.store, gateway.storage.history, "P3", gateway.now, compute=overtaken)
    assert refitter.run(Job.REFIT).event.action is ModelAction.SKIPPED
    assert gateway.store.active("P3") == 1


def test_a_retrain_learns_the_approved_data_again_and_later_refits_build_on_it(gateway):
    gateway.advance(SHIFT)
    event = gateway.run(Job.RETRAIN).event
    assert event.action is ModelAction.ACTIVATED, event.reason
    assert within(event.periods, gateway.store.describe("P3", 1).periods)
    gateway.advance(SHIFT)
    assert gateway.store.describe("P3", gateway.run().event.version).parent == 2
    assert gateway.store.approved("P3") == 1


def test_an_unfamiliar_mode_is_learned_only_once_it_is_accepted(gateway):
    def run_in_mode(seconds):
        frame = gateway.plant.advance(seconds)["P3"]
        frame.values[frame.tags.index("MV301")] += 150
        records = gateway.pipeline.feed("P3", frame)
        gateway.storage.journal.commit([StageSamples("P3", frame), *records])
        return frame, np.mean([state is StageState.UNFAMILIAR for state in records[0].states])

    mode, unfamiliar = run_in_mode(SHIFT)
    gateway.advance(SHIFT)
    gateway.run()
    assert unfamiliar > 0.9 and not learned_from(gateway, mode.start, mode.end)
    order(gateway, MarkPeriod("P3", mode.start, mode.end, PeriodLabel.ACCEPTED_MODE, "winter product"))
    event = gateway.run(Job.ACCEPT, "eng").event
    assert (event.action, event.version) == (ModelAction.APPROVED, gateway.store.approved("P3")), event.reason
    assert run_in_mode(1800)[1] < 0.2


def test_a_new_baseline_is_collected_afresh_and_waits_for_approval(gateway):
    gateway.advance(600)
    declared_at = break_sensor(gateway)
    order(gateway, DeclareBaseline("P3", "new flow meter"))
    gateway.advance(600)
    assert "Too little data" in gateway.run(Job.BASELINE).event.reason
    gateway.advance(2 * SHIFT)
    event = gateway.run(Job.BASELINE).event
    assert event.action is ModelAction.CREATED and event.periods[0][0] >= declared_at
    assert gateway.pipeline.state("P3")[0] is StageState.COLLECTING
    order(gateway, ActivateModel("P3", event.version))
    gateway.advance(600)
    assert gateway.pipeline.state("P3")[0] is StageState.MONITORING and not gateway.alarms(AlarmKind.ANOMALY)
