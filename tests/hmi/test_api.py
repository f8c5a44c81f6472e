import csv
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from cmr_agent.adapters.storage import History
from cmr_agent.adapters.users import Role
from cmr_agent.agent.hmi.live import Live
from cmr_agent.domain.commands import MarkPeriod
from cmr_agent.domain.records import ModelAction, ModelEvent, PeriodLabel
from cmr_agent.domain.time import DAY, HOUR, SECOND, iso
from tests.hmi.served import PASSWORD, Gateway
from tests.storage import records
from tests.support.processes import until


def send(client, type, **fields):
    return client.post("api/commands", json={"type": type, **fields})


def test_an_alarm_is_listed_explained_and_acknowledged_by_its_event(hmi):
    client, first = hmi.client("operator"), hmi.gateway.announce(at=records.at(0))
    [listed] = client.get("api/alarms").json()
    assert (listed["id"], listed["stage"], listed["acknowledged"]) == (first.id, "P3", False)
    assert (listed["raised_at"], listed["onset"]) == ("2027-01-15T08:00:00.000Z", "2027-01-15T07:59:51.000Z")
    assert client.get(f"api/alarms/{first.id}").json()["explanation"]["findings"][0]["observed_trace"] == [1.0, 1.5]

    second = hmi.gateway.announce(message="LIT is 90% below what MV should give", at=records.at(600))
    until(lambda: client.get("api/alarms").json()[0]["event_id"] == second.event_id)
    assert client.get("api/alarms").json()[0]["onset"] == listed["raised_at"]
    stale = send(client, "acknowledge", event_id=first.event_id)
    assert (stale.status_code, "announced again" in stale.json()["error"]) == (409, True)
    assert send(client, "acknowledge", event_id=second.event_id).status_code == 200
    assert client.get("api/alarms").json()[0]["state"] == "acknowledged"

    hmi.gateway.clear()
    until(lambda: client.get("api/alarms").json() == [])
    assert client.get(f"api/alarms/{first.id}").json()["state"] == "normal"
    assert client.get("api/alarms/unheard-of").status_code == 404
    entries = client.get("api/journal", params={"action": "acknowledged"}).json()["entries"]
    assert [(entry["user"], entry["alarm_id"]) for entry in entries] == [("operator", first.id)]


def test_times_in_commands_arrive_exactly(hmi):
    period = {"start": "2027-01-15T10:00:00+02:00", "end": "2027-01-15T08:00:01.5Z"}
    send(hmi.client("engineer"), "mark_period", stage="P3", label="faulty", reason="leak", **period)
    marked = MarkPeriod("P3", records.at(0), records.at(1) + SECOND // 2, PeriodLabel.FAULTY, "leak")
    assert hmi.gateway.engineering == [(marked, "engineer")]


def test_bad_requests_get_a_sentence_and_change_nothing(hmi):
    client, outage = hmi.client("engineer"), '"type": "take_out_of_service", "stage": "P3"'
    marked = '"type": "mark_period", "stage": "P3", "label": "faulty", "reason": "x", "end": "2027-01-02T00:00Z"'
    bodies = {
        '{"type": "shelf"}': "Did you mean shelve?",
        f'{{{outage}, "duration_s": 60, "reason": "x", "tags": "LIT"}}': "tags: Extra inputs",
        f'{{{outage}, "duration_s": NaN, "reason": "x"}}': "duration_s: Input should be a finite number",
        f'{{{outage}, "duration_s": 60, "reason": " "}}': "Give a reason",
        f'{{{outage}, "duration_s": 60, "reason": "a\\u0000b"}}': "reason: leave out control characters",
        f'{{{outage}, "duration_s": 60, "reason": "\\ud800"}}': "reason: ",
        f'{{{outage}, "duration_s": 60, "reason": "x", "\\ud800": 1}}': "valid string",
        f'{{{outage}, "duration_s": 60, "reason": "{"x" * 1001}"}}': "at most 1000 characters",
        f'{{{outage}, "duration_s": 60, "reason": "{"x" * 20_000}"}}': "at most 16384 bytes",
        f'{{{marked}, "start": "2027-01-01T00:00"}}': "start: Input should have timezone info",
        f'{{"type": "activate_model", "stage": "P3", "version": {10**300}}}': "version: ",
        '{"type": "refit_now", "stage": "p3"}': "Did you mean P3?",
        "[]": "body: ",
        "{": "body: JSON decode error",
    }
    for body, message in bodies.items():
        answer = client.post("api/commands", content=body, headers={"Content-Type": "application/json"})
        assert answer.is_client_error, body
        assert message in answer.json()["error"], body
    assert not hmi.gateway.book.outages
    assert not hmi.gateway.engineering
    queries = {
        "journal?limit=100000": "limit: ",
        "journal?before=x": "not a place in the journal",
        "journal?text=%00": "control characters",
        "journal?start=9999-01-01T00:00Z": "from 1970 to 2099",
        "stages/P3/timeline?start=2027-01-02T00:00Z&end=2027-01-01T00:00Z": "before the end",
        "stages/P3?gateway=south": "no gateway 'south'",
    }
    for query, message in queries.items():
        assert message in client.get(f"api/{query}").json()["error"], query


def test_the_journal_is_paged_without_loss_while_it_grows(hmi):
    client = hmi.client()

    def note(number):
        hmi.gateway.book.note("P3", f"note {number}", "anna", "100%" if number == 7 else "", records.at(number // 4))
        hmi.gateway.commit()

    for number in range(25):
        note(number)
    seen, page = [], {"next": ""}
    while page["next"] is not None:
        page = client.get("api/journal", params={"limit": 10, "before": page["next"]}).json()
        seen += [entry["text"] for entry in page["entries"]]
        note(1000 + len(seen))
    assert seen == [f"note {number}" for number in reversed(range(25))]
    assert [entry["text"] for entry in client.get("api/journal", params={"text": "%"}).json()["entries"]] == ["note 7"]


def test_the_export_holds_every_row_and_no_formula(hmi):
    typed = ["=1+1", " +1", "-2", "@SUM(A1)", "\t=1", 'ok;"=1+1', "two\n=lines", 'plain, "quoted" – 5 °C']
    for number, reason in enumerate(typed + [""] * 4500):
        hmi.gateway.book.note("P3", "Noted", "anna", reason, records.at(-number))
    hmi.gateway.commit()
    answer = hmi.client().get("api/journal.csv")
    assert answer.content.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline="")))
    assert len({row["id"] for row in rows}) == len(typed) + 4500
    safe = ["'=1+1", "' +1", "'-2", "'@SUM(A1)", "'\t'=1", "ok;'\"=1+1", "two\n'=lines", typed[-1]]
    assert [row["reason"] for row in rows[: len(typed)]] == safe
    assert (rows[0]["time"], rows[0]["user"], rows[0]["message"]) == ("2027-01-15T08:00:00.000Z", "anna", "")


def test_rates_count_announcements_and_find_the_chattering(serve, tmp_path):
    hmi = serve(Gateway(tmp_path, stages=("calm", "noisy")))
    start, client = time.time_ns() - 4 * HOUR, hmi.client("operator")
    for stage, minutes in {"calm": [10, 70, 130], "noisy": [65, 67, 69, 200]}.items():
        for minute in minutes:
            alarm = hmi.gateway.announce(stage, at=start + minute * 60 * SECOND)
            if minute != 200:
                hmi.gateway.clear(stage, at=alarm.raised_at + SECOND)
    for verdict in ("real", "false"):
        send(client, "judge", alarm_id=alarm.id, verdict=verdict)
    rates = client.get("api/statistics", params={"start": iso(start), "buckets": 4}).json()
    assert (rates["announcements"], rates["counts"], rates["peak_per_10_min"]) == (7, [1, 4, 1, 1], 4)
    assert (rates["real"], rates["false"], rates["chattering"], rates["by_priority"]) == (0, 1, 1, {"high": 7})
    frequent = [(each["stage"], each["count"], each["chattering"]) for each in rates["frequent"]]
    assert frequent == [("noisy", 4, True), ("calm", 3, False)]


@pytest.mark.parametrize("seconds", [4000, 31 * 86400])
def test_a_timeline_keeps_the_peak_and_the_gap_at_any_zoom(hmi, seconds):
    hole = range(seconds // 2, seconds // 2 + seconds // 10)
    scored = [second for second in range(0, seconds, 10) if second not in hole]
    stored = records.scores(scored)
    stored.scores.score[len(scored) // 7] = 9
    hmi.gateway.commit(stored, records.samples(0, 4000))
    span = {"start": iso(records.at(0)), "end": iso(records.at(seconds))}
    chart = hmi.client().get("api/stages/P3/timeline", params=span).json()
    values = chart["score"]["score"]
    assert (max(filter(None, values)), values.count(None), len(values) <= 1300) == (9, 1, True)
    [gap] = chart["gaps"]
    assert gap == pytest.approx([records.T0 + hole.start, records.T0 + hole.stop], abs=max(seconds / 1000, 10), rel=0)
    cause, level, absent = chart["tags"]
    # Where the samples cover only a part of what was scored, the windows' means stand in.
    assert (cause["detail"], cause["observed"][0]) == (("samples", 0) if seconds == 4000 else ("windows", 10))
    assert set(chart["score"]["version"]) == {1, None}
    assert (level["detail"], level["observed"][0], level["expected"][0], level["band"][0]) == ("windows", 20, 22, 1)
    assert absent["observed"] == []


def test_gateways_with_the_same_stage_are_kept_apart(fleet):
    north, south = fleet.by_name.values()
    north.announce(), (alarm := south.announce(message="Only in the south"))
    client = fleet.client("engineer")
    assert "Name one with `gateway`" in client.get("api/stages/P3").json()["error"]
    assert send(client, "refit_now", stage="P3").status_code == 422
    assert client.get("api/stages/P4").json()["gateway"] == "south"
    assert send(client, "acknowledge", event_id=alarm.event_id).status_code == 200
    assert [each.book.alarms[0].acknowledged for each in (north, south)] == [False, True]
    north.storage.flush(), south.storage.flush()
    assert client.get("api/journal").json()["total"] == 3
    assert client.get("api/journal?gateway=north").json()["total"] == 1
    past = client.get("api/stages/P3/alarms?gateway=south").json()["alarms"]
    assert [each["message"] for each in past] == ["Only in the south"]


def test_a_fleet_knows_versions_from_their_events(fleet):
    south = fleet.by_name["south"]
    history = [(1, "approved"), (2, "activated"), (None, "refused"), (3, "activated")]
    for number, (version, action) in enumerate(history):
        south.commit(ModelEvent(str(number), "P4", records.at(number), ModelAction(action), version, "refit"))
    south.storage.flush()
    models = fleet.client().get("api/stages/P4/models").json()
    assert [each["version"] for each in models["versions"]] == [3, 2, 1]
    assert (models["approved"], models["rollback_to"], len(models["events"])) == (1, 2, 4)


@pytest.mark.parametrize("quiet", [{"running": False}, {"time": time.time_ns() - HOUR}])
def test_a_quiet_gateway_never_looks_normal(fleet, quiet):
    fleet.by_name["south"].overrides = quiet
    status = fleet.client().get("api/status").json()
    assert [(each["state"], each["score"]) for each in status["stages"]] == [
        ("monitoring", 1),
        *[("unknown", None)] * 2,
    ]
    assert [each["link"] for each in status["sources"]] == ["connected", "unknown"]
    assert fleet.client().get("api/stages/P4").json()["state"] == "unknown"


def test_a_gateway_whose_clock_runs_ahead_is_still_missed(hmi):
    hmi.gateway.overrides = {"time": time.time_ns() + DAY}
    passed = SimpleNamespace(seconds=0)
    live = Live(hmi, 20, time.time_ns, lambda: passed.seconds)
    assert live.silence(*live.gateways()) is None
    passed.seconds = 21
    assert "Nothing has been heard from north" in live.silence(*live.gateways())


def test_operators_work_while_the_database_is_down(serve, tmp_path, own_postgres):
    hmi = serve(Gateway(tmp_path, database=own_postgres.url))
    hmi.users.add("anna", Role.OPERATOR, PASSWORD)
    client = hmi.client()
    assert client.get("api/journal").json()["partial"] is None
    own_postgres.stop()
    alarm = hmi.gateway.announce()
    assert client.post("api/session", json={"name": "anna", "password": PASSWORD}).status_code == 200
    assert send(client, "acknowledge", event_id=alarm.event_id).status_code == 200
    assert send(client, "shelve", alarm_id=alarm.id, duration_s=60, reason="known").status_code == 200
    assert client.get(f"api/alarms/{alarm.id}").json()["state"] == "shelved"
    for path in ("journal", "statistics", "stages/P3/timeline", "stages/P3/alarms", "stages/P3/models"):
        assert client.get(f"api/{path}").json()["partial"].startswith("History is unavailable"), path
    for path in ("journal.csv", "alarms/an-old-one"):
        answer = client.get(f"api/{path}")
        assert (answer.status_code, answer.json()["error"][:22]) == (503, "History is unavailable")
    own_postgres.start()
    page = until(lambda: (page := client.get("api/journal").json())["partial"] is None and page)
    assert [entry["action"] for entry in page["entries"]] == ["shelved", "acknowledged", "raised"]


def test_a_database_that_hangs_holds_up_only_history(hmi, monkeypatch):
    entered, released, entries = threading.Semaphore(0), threading.Event(), History.entries

    def hanging(*arguments):
        entered.release()
        released.wait()
        return entries(*arguments)

    monkeypatch.setattr(History, "entries", hanging)
    alarm, client = hmi.gateway.announce(), hmi.client("operator")
    with ThreadPoolExecutor(6) as pool:
        try:
            reads = [pool.submit(client.get, "api/journal") for _ in range(6)]
            assert all(entered.acquire(timeout=60) for _ in range(3))
            assert send(client, "acknowledge", event_id=alarm.event_id).status_code == 200
            assert client.get("api/status").json()["alarms"][0]["acknowledged"]
        finally:
            released.set()
    assert [read.result().json()["total"] for read in reads] == [2] * 6


def test_samples_over_a_long_span_keep_their_extremes(hmi):
    hmi.gateway.commit(records.samples(0, 150_000))
    span = {"start": iso(records.at(0)), "end": iso(records.at(150_000))}
    cause = hmi.client().get("api/stages/P3/timeline", params=span).json()["tags"][0]["observed"]
    assert (min(cause), max(cause), len(cause) < 2500) == (0, 149_999, True)
