import re
import shlex
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect

import cmr_agent
from cmr_agent.adapters.files.events import read_events
from cmr_agent.adapters.files.options import ReadOptions
from tests.files.support import START, TANK, at, run, tank
from tests.support.browser import chromium, new_page

MARKUP = "</script><img src=x onerror=alert(1)>"
LEAK = slice(7000, 7600)


def after(seconds):
    return START + timedelta(seconds=seconds)


@pytest.fixture(scope="module")
def result():
    events = pl.DataFrame(
        [
            (after(100), after(200), "While calibrating"),
            (after(LEAK.start), after(LEAK.stop), MARKUP),
            (after(LEAK.start + 400), None, "Trip"),
            (after(5000), None, "Nothing to see"),
        ],
        ["start", "end", "label"],
        orient="row",
    )
    data = tank(9000, leak=LEAK).rename({"flow": MARKUP}).filter(~pl.col("time").is_between(after(8000), after(8099)))
    config = TANK.replace("flow", MARKUP) + '[stages.Long]\ncauses = ["valve"]\neffects = ["speed"]\nwindow = 4000\n'
    return cmr_agent.backtest(data, config, calibrate_end=after(4000), events=events)


def test_only_the_rest_is_replayed(result):
    assert list(result.scores) == ["S"]
    assert result.scores["S"]["timestamp"][0] == after(4031)
    assert "Long: not tested. Too little healthy data" in repr(result)


def test_events_are_caught_missed_or_outside(result):
    events = {row["label"]: row for row in result.events.iter_rows(named=True)}
    assert [events[label]["caught"] for label in ("While calibrating", "Nothing to see", MARKUP, "Trip")] == [
        None,
        False,
        True,
        True,
    ]
    assert 0 < events[MARKUP]["delay_s"] < 200
    assert events["Trip"]["delay_s"] == events[MARKUP]["delay_s"] - 400
    alarm = result.alarms.filter(pl.col("event") == MARKUP).row(0, named=True)
    assert alarm["leading_tag"] == MARKUP
    assert alarm["raised"] < after(LEAK.start + 400) < alarm["returned"]


def test_the_report_stands_alone_and_keeps_text_as_text(result, tmp_path):
    result.save(tmp_path / "report.html")
    with chromium() as browser, new_page(browser) as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("#stage-S > .plot canvas")).to_have_count(3)
        expect(page.locator(".alarm").first.locator("canvas").first).to_be_visible()
        expect(page.locator("#events")).to_contain_text(MARKUP)
        expect(page.locator("#events")).to_contain_text("caught 2 of 3")
        expect(page.locator("#stage-S")).to_contain_text("1 gap, 100 s in all")
        expect(page.locator("img")).to_have_count(0)


def test_the_limit_check_sees_only_what_leaves_the_healthy_range():
    spiked = pl.when(pl.int_range(pl.len()).is_in([100, 110, 900])).then(99.0).otherwise("flow")
    healthy = tank(3000)
    events = pl.DataFrame({"start": [after(95), after(500)], "end": [after(120), after(600)]})
    found = cmr_agent.backtest(healthy[:1000].with_columns(flow=spiked), TANK, healthy=healthy, events=events)
    assert "A limit check: 2." in repr(found)
    assert found.events["limit_check_delay_s"].to_list() == [5, None]


def test_nothing_left_to_replay(tmp_path):
    tank(2000).write_csv(tmp_path / "a.csv")
    (tmp_path / "a.toml").write_text(TANK)
    arguments = tmp_path / "a.csv", "--config", tmp_path / "a.toml", "--out", tmp_path / "a.html"
    assert "Nothing is left" in run("backtest", *arguments, "--calibrate-end", "2025-01-01", fails=True).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when,what\n2024-03-13,x\n", "needs a header with the column start"),
        (f"start,end\n{at(9)},{at(1)}\n", "line 2: the event ends before it starts"),
        (f"start,end\n{at(0)},\nsoon,\n", "line 3: the start 'soon' is not a time"),
        ("start\n01/02/2024 10:00\n", "--date-order"),
    ],
)
def test_faulty_event_lists(saved, text, message):
    with pytest.raises(cmr_agent.UserError, match=message):
        read_events(saved(text), ReadOptions("UTC"))


def test_events_may_be_bare_dates_with_semicolons(saved):
    [event] = read_events(saved("Event;From;To\nLeak, small;13.03.2024;14.03.2024\n"), ReadOptions("UTC"))
    assert (event.label, event.start, event.end - event.start) == ("Leak, small", START.timestamp() * 1e9, 86400e9)


def test_the_manual_goes_from_a_csv_to_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/backtest.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1].splitlines()
    local = pl.col("time").dt.convert_time_zone("Europe/Helsinki").dt.strftime("%d.%m.%Y %H:%M:%S")
    tank(9000, leak=LEAK).with_columns(local).write_csv(tmp_path / "history.csv", separator=";", decimal_comma=True)
    opening = shlex.split(commands.pop())
    for line in commands:
        program, *arguments = shlex.split(line, comments=True)
        assert program == "cmr-agent"
        run(*arguments)
    assert len(commands) == 2
    assert re.search(r'class="message">flow is \d+% below', (tmp_path / opening[1]).read_text())
    assert not (tmp_path / "state").exists()
