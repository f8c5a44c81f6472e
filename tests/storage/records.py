"""Records for the storage tests."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from cmr_agent.config.load import parse_config
from cmr_agent.domain.alarms import Action, Alarm, AlarmKind, AlarmState, JournalEntry, Priority
from cmr_agent.domain.explanation import Explanation, Finding, Pattern
from cmr_agent.domain.records import Origin, StageSamples, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Scores
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import SECOND

T0 = 1_800_000_000  # a slot of the one-second grid
TAGS = ("MV", "LIT")
ONE = Fraction(1)


def at(second):
    return (T0 + second) * SECOND


def config(folder, url=None, gateway="north", **storage):
    stages = {"P3": {"causes": ["MV"], "effects": ["LIT"]}}
    return parse_config({"gateway": gateway, "database": url, "stages": stages, "storage": storage}, folder)


def frame(first, count, offset=0.0, tags=TAGS):
    """Each value tells its second, and the row that it is in."""
    values = np.arange(first, first + count) + np.arange(len(tags))[:, None] / 4 + offset
    return Frame.of(tags, ONE, T0 + first, values)


def noise(first, count, period=ONE, tags=TAGS):
    values = np.random.default_rng(first).normal(size=(len(tags), count))
    return Frame.of(tags, period, int(T0 / period) + first, values)


def samples(first, count, offset=0.0, origin=Origin.LIVE, stage="P3"):
    return StageSamples(stage, frame(first, count, offset), origin)


def scores(seconds, score=1.0, version=1, stage="P3", tags=TAGS):
    time = np.array([at(second) for second in seconds], np.int64)
    values = np.broadcast_to(np.float32(score), len(time)).copy()
    table = np.tile(np.arange(1, len(tags) + 1, dtype=np.float32), (len(time), 1))
    window_scores = Scores(time, values, values < 0, table / table[0].sum(), table * 10, table * 11, table / 2)
    return StageScores(stage, version, tags, 3.0, window_scores, values > 3, (StageState.MONITORING,) * len(time))


def raised(second, id="a1", stage="P3", gateway="north"):
    finding = Finding("LIT", 0.9, Pattern.BELOW, 1.0, 2.0, 0.1, ("MV",), (1.0, 1.5), (2.0, 2.0), (0.1, 0.1))
    alarm = Alarm(
        id=id,
        gateway=gateway,
        kind=AlarmKind.ANOMALY,
        stage=stage,
        source=None,
        priority=Priority.HIGH,
        state=AlarmState.UNACKNOWLEDGED,
        active=True,
        acknowledged=False,
        event_id=f"{id}-0",
        message="LIT is 50% below what MV should give",
        raised_at=at(second),
        announced_at=at(second),
        leading_tag="LIT",
        score=7.5,
        explanation=Explanation(at(second), at(second - 9), at(second), (finding,)),
    )
    return JournalEntry(alarm.event_id, gateway, at(second), Action.RAISED, stage, alarm.message, alarm=alarm)


def following(entry, second, action, user=None, reason="", **changes):
    alarm = replace(entry.alarm, revision=entry.alarm.revision + 1, **changes)
    id = f"{alarm.id}-{alarm.revision}"
    return JournalEntry(id, entry.gateway, at(second), action, entry.stage, action.value, user, reason, alarm)


def acknowledged(entry, second, reason=""):
    state = AlarmState.ACKNOWLEDGED
    return following(entry, second, Action.ACKNOWLEDGED, "operator", reason, state=state, acknowledged=True)


def returned(entry, second):
    return following(entry, second, Action.RETURNED, state=AlarmState.NORMAL, active=False, returned_at=at(second))


def recorded(history, stage="P3", tags=TAGS, period=ONE, **span):
    return Frame.join(list(history.frames(stage, tags, period, **span)))


def assert_same(actual, expected):
    assert [(each.tags, each.period, each.first_slot) for each in actual] == [
        (each.tags, each.period, each.first_slot) for each in expected
    ]
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one.values, other.values)
        np.testing.assert_array_equal(one.quality, other.quality)


def sql(database, query):
    with database.reading() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(query)]
