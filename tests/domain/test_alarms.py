from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import Action, AlarmKind, AlarmState, Hold, Outage, Priority, Verdict
from cmr_agent.domain.episode import Episode, Turn
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.evidence import Limits, in_alarm
from cmr_agent.domain.explanation import Finding, Pattern, onset, sentence
from cmr_agent.domain.time import SECOND

POINT = Point(AlarmKind.ANOMALY, "P3")
LIMITS = Limits(threshold=10, deadband=3, immediate=30, on_delay_s=2, off_delay_s=2)


def new_book():
    ids = count()
    return AlarmBook("gateway", lambda: str(next(ids)))


def announce(book, now=0, tag="FIT301"):
    book.announce(POINT, Priority.HIGH, Announced(f"{tag} is off", tag), now)
    return book.alarms[0]


def states(book):
    return [alarm.state for alarm in book.alarms]


def test_an_alarm_that_nobody_saw_waits_for_its_acknowledgement():
    book = new_book()
    alarm = announce(book)
    book.clear(POINT, 1)
    assert states(book) == [AlarmState.RETURNED_UNACKNOWLEDGED]
    book.acknowledge(alarm.event_id, "operator", 2)
    assert book.alarms == ()
    assert [(e.action, e.user) for e in book.drain()] == [
        ("raised", None),
        ("returned", None),
        ("acknowledged", "operator"),
    ]


def test_a_stale_page_cannot_acknowledge_a_newer_event():
    book = new_book()
    first = announce(book)
    second = announce(book, 1, "LIT301")
    with pytest.raises(UserError, match="announced again"):
        book.acknowledge(first.event_id, "operator", 2)
    assert (second.id, states(book)) == (first.id, [AlarmState.UNACKNOWLEDGED])


def test_a_shelf_holds_through_chatter_and_returns_unacknowledged():
    book = new_book()
    book.acknowledge(announce(book).event_id, "operator", 0)
    book.shelve(book.alarms[0], Hold("operator", "known", until=60), 1)
    book.drain()
    for now in range(2, 50, 2):
        book.clear(POINT, now)
        announce(book, now + 1)
        book.expire(now + 1)
    assert states(book) == [AlarmState.SHELVED]
    assert not any(entry.announces for entry in book.drain())
    book.expire(60)
    assert states(book) == [AlarmState.UNACKNOWLEDGED]
    assert [entry.announces for entry in book.drain()] == [True]


def test_a_verdict_on_a_closed_alarm_leaves_the_open_one_alone():
    book = new_book()
    first = announce(book)
    book.clear(POINT, 1)
    closed = book.acknowledge(first.event_id, "operator", 2)
    second = announce(book, 3)
    book.judge(closed, Verdict.REAL, "worn seal", "operator", 4)
    assert book.alarms == (second,)
    assert book.drain()[-1].alarm.verdict is Verdict.REAL


MOVES = ["announce", "clear", "ack", "shelve", "unshelve", "out", "back", "suppress", "unsuppress", "close", "wait"]


@given(st.lists(st.sampled_from(MOVES), max_size=40))
def test_no_sequence_of_events_hides_an_active_condition(moves):
    book, faulty, shadow, replayed, seen = new_book(), False, None, {}, set()
    for now, move in enumerate(moves):
        alarm, hold = next(iter(book.alarms), None), Hold("operator", "why", now + 5)
        match move:
            case "announce":
                book.announce(POINT, Priority.HIGH, Announced("off"), now, shadow)
            case "clear":
                book.clear(POINT, now)
            case "ack" if alarm:
                seen.add(book.acknowledge(alarm.event_id, "operator", now).event_id)
            case "shelve" if alarm:
                book.shelve(alarm, hold, now)
            case "unshelve" if alarm:
                book.unshelve(alarm, "operator", now)
            case "out":
                book.take_out(Outage("P3", None, hold), now)
            case "back" if book.outages:
                book.put_back(book.outages[0], "operator", now)
            case "suppress" | "unsuppress":
                shadow = "shadow" if move == "suppress" else None
                book.suppress(POINT, shadow, now)
            case "close":
                book.close(lambda _: True, "new baseline", "engineer", now)
        faulty = move == "announce" or (faulty and move not in ("clear", "close"))
        book.expire(now)

        for entry in book.drain():
            assert not (entry.announces and shadow)
            if entry.alarm:
                assert entry.alarm.revision > (replayed[entry.alarm.id].revision if entry.alarm.id in replayed else 0)
                replayed[entry.alarm.id] = entry.alarm
            assert entry.action is not Action.ACKNOWLEDGED or entry.user == "operator"
        assert list(book.alarms) == [each for each in replayed.values() if each.state is not AlarmState.NORMAL]
        assert len(book.alarms) <= 1
        assert (book.active(POINT) is not None) == faulty
        assert all(each.event_id in seen for each in book.alarms if each.state is AlarmState.ACKNOWLEDGED)
    book.suppress(POINT, None, 100)
    book.expire(100)
    assert not faulty or states(book) in ([AlarmState.UNACKNOWLEDGED], [AlarmState.ACKNOWLEDGED])


def flags(scores, limits=LIMITS):
    return in_alarm([second * SECOND for second in range(len(scores))], scores, limits)


@pytest.mark.parametrize("on_delay_s", [0, 2])
@pytest.mark.parametrize("low", [9, 1])
def test_a_hovering_score_gives_at_most_one_alarm_and_a_lasting_rise_is_caught(on_delay_s, low):
    alarmed = flags([11, low] * 300 + [11] * 5, Limits(10, 3, 30, on_delay_s, 2))
    assert alarmed == sorted(alarmed)
    assert alarmed[600 + on_delay_s]


def test_delays_and_the_immediate_level():
    assert flags([11, 11, 11, 8, 6, 6, 6]) == [False, False, True, True, True, True, False]
    assert flags([1, 30]) == [False, True]


def turns(episode, rows, start=0):
    episode.restart(start * SECOND)
    seen = ((second, episode.see(second * SECOND, *row)) for second, row in enumerate(rows, start))
    return [(second, turn) for second, turn in seen if turn]


def test_a_standing_alarm_cannot_hide_the_next_fault():
    rows = [(40, "a", 0.9), (90, "a", 0.9)] + [(90, "a", 0.9)] * 8 + [(100, "b", 0.6)] * 10 + [(250, "a", 0.9)] * 10
    assert turns(Episode(LIMITS, 4 * SECOND), rows) == [(0, Turn.BEGAN), (12, Turn.CHANGED), (20, Turn.CHANGED)]


def test_a_flickering_leader_is_not_news():
    rows = [(40, "abc"[second % 3], 0.5) for second in range(60)]
    assert turns(Episode(LIMITS, 4 * SECOND), rows) == [(0, Turn.BEGAN)]


def test_a_gap_resets_evidence_but_not_a_live_alarm():
    episode = Episode(LIMITS, 4 * SECOND)
    assert turns(episode, [(11, "a", 1)] * 2) == []
    assert turns(episode, [(11, "a", 1)] * 3, start=10) == [(12, Turn.BEGAN)]
    assert turns(episode, [(1, "a", 1)] * 3 + [(11, "a", 1)] * 5, start=100) == []


def test_losing_the_faulty_sensor_is_no_return_to_normal():
    episode = Episode(LIMITS, SECOND, standing_tags=["a"])
    assert turns(episode, [(1, "b", 1, True)] * 20 + [(1, "b", 1)] * 3) == [(22, Turn.ENDED)]


@pytest.mark.parametrize(
    ("observed", "expected", "words"),
    [
        (88, 100, "12% below"),
        (-1.5, 0.1, "1.6 m3/h below"),
        (999, 1000, "1 m3/h below"),
        (-12, -10, "2 m3/h below"),
        (-1500, 10, "1,510 m3/h below"),
    ],
)
def test_the_sentence_gives_a_percentage_only_where_it_means_something(observed, expected, words):
    finding = Finding("FIT301", 1, Pattern.BELOW, observed, expected, 0.5, ("P301", "MV301"))
    assert sentence(finding, "m3/h") == f"FIT301 is {words} what P301 and MV301 should give"


def test_the_onset_is_where_the_trace_departs():
    finding = Finding("a", 1, Pattern.BELOW, 0, 0, 1, (), (5.0,) * 70 + (2.0,) * 31, (5.0,) * 101, (1.0,) * 101)
    assert onset(finding, 1000, 1100) == 1070


def test_a_tag_that_was_already_named_is_no_news_when_it_takes_the_lead():
    episode = Episode(LIMITS, 4 * SECOND)
    assert turns(episode, [(40, "a", 0.5)]) == [(0, Turn.BEGAN)]
    episode.name(["b"])
    assert turns(episode, [(40, "b", 0.5)] * 20, start=1) == []
