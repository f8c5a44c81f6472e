import re
import time
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.adapters.users import Role
from cmr_agent.agent.hmi.assets import chart_assets
from cmr_agent.agent.hmi.timeline import timeline
from cmr_agent.domain import commands
from cmr_agent.domain.alarms import Priority
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import StorageStatus
from cmr_agent.domain.time import HOUR, SECOND
from tests.hmi.gestures import confirm, press
from tests.hmi.served import MONITORING, PASSWORD, Gateway
from tests.storage import records
from tests.support.browser import TABLET, new_page
from tests.support.processes import until
from tests.support.proxy import Proxy

MARKUP = '<img src=x onerror="console.error(1)"><b>bold</b>'


def enter(page, hmi, role, route="", url=None):
    page.goto(f"{url or hmi.url}#token={hmi.token(role)}")
    expect(page.locator(".user")).to_contain_text(role)
    assert "token" not in page.url
    page.goto(f"{url or hmi.url}#/{route}")


@pytest.mark.parametrize("break_link", [Proxy.cut, Proxy.stall])
def test_a_lost_link_is_shown_and_the_page_catches_up(hmi, page, break_link):
    hmi.gateway.announce(message="The first fault")
    with Proxy(hmi.port) as proxy:
        enter(page, hmi, "operator", url=f"http://127.0.0.1:{proxy.port}/")
        expect(page.locator(".tile")).to_contain_text("The first fault")
        break_link(proxy)
        expect(page.locator("#lost")).to_contain_text(re.compile(r"No link to the agent.*is \d+ s old"))
        expect(page.locator(".tile")).to_contain_text("Unknown")
        press(page, "Acknowledge")
        expect(page.locator(".toast.failed")).to_contain_text("Not done: there is no link")
        hmi.gateway.announce(message="The second fault")
        proxy.restore()
        expect(page.locator("#strip")).to_contain_text("The second fault")
        expect(page.locator("#lost")).to_be_hidden()
    assert not hmi.gateway.book.alarms[0].acknowledged


def test_an_operator_signs_in_acknowledges_and_shelves_by_keyboard(hmi, page):
    hmi.users.add("anna", Role.OPERATOR, PASSWORD)
    hmi.gateway.announce()
    keys, row = page.keyboard, page.locator("main tbody tr")

    def tab_to(name):
        until(lambda: keys.press("Tab") or page.locator("main :focus").all_inner_texts() == [name], interval=0)
        keys.press("Enter")

    page.goto(hmi.url)
    expect(page.locator(".tile")).to_be_visible()
    keys.press("2")
    expect(page.locator("h1")).to_have_text("Alarms")
    tab_to("Acknowledge")
    expect(page.get_by_label("Name")).to_be_focused()
    keys.type("anna")
    keys.press("Tab")
    keys.type("wrong\n")
    expect(page.get_by_role("dialog")).to_contain_text("The name or the password is wrong.")
    keys.press("Control+A")
    keys.type(f"{PASSWORD}\n")
    expect(row.locator(".state")).to_have_text("Acknowledged")
    tab_to("Shelve…")
    expect(page.get_by_label("Reason")).to_be_focused()
    keys.type("Fitter called\n")
    expect(row).to_contain_text(re.compile("Shelved.*By anna until .*: Fitter called"))


def test_where_viewing_needs_a_login_nothing_shows_before_or_after_it(serve, page):
    hmi = serve(require_login=True)
    hmi.users.add("anna", Role.VIEWER, PASSWORD)
    hmi.gateway.announce()
    page.goto(f"{hmi.url}#/alarms")
    page.get_by_label("Name").fill("anna")
    expect(page.locator("body")).not_to_contain_text("LIT")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    expect(page.locator("main")).to_contain_text("LIT is 50% below")
    hmi.users.revoke("anna")
    expect(page.locator("h1")).to_have_text("Sign in")
    expect(page.locator("body")).not_to_contain_text("LIT")


def test_every_page_fits_a_tablet_and_keeps_text_as_text(hmi, browser):
    gateway = hmi.gateway
    gateway.stages["P3"] = replace(MONITORING, effects=("LIT", MARKUP), detail=MARKUP, units={"LIT": MARKUP})
    gateway.overrides = {"warnings": (MARKUP,), "storage": StorageStatus(ok=False, detail="/var/lib is full")}
    alarm = gateway.announce(message=MARKUP)
    gateway.handle(commands.Judge(alarm.id, "real", MARKUP), "anna")
    shown = {
        "": "Latest in the journal",
        "alarms": MARKUP,
        "journal": "Marked real",
        "rates": "Most frequent alarms",
        "sources": MARKUP,
        "models": "Next refit",
        "models/north/P3": "Marked periods",
        "stage/north/P3": "Part in the score",
        f"alarm/{alarm.id}": "Part in the score",
        "stage/north/%3Cb%3E": "There is no stage <b>",
        "alarm/gone": "There is no alarm gone",
        "constructor": "There is no such page",
    }
    with new_page(browser, TABLET) as page:
        for route, text in shown.items():
            page.goto(f"{hmi.url}#/{route}")
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator("#notices")).to_contain_text(f"Storage fault. /var/lib is full{MARKUP}")
            assert page.locator("img[src=x], b:text('bold')").count() == 0, route
            overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
            assert page.locator("html, .scrolls, #pages").evaluate_all(overflowing) == 0, route


def test_a_fleet_shows_a_silent_gateway_and_acts_on_the_right_one(fleet, page):
    north, south = fleet.by_name.values()
    enter(page, fleet, "operator")
    expect(page.locator(".tile.normal")).to_have_count(3)
    north.overrides = {"time": time.time_ns() - HOUR}
    expect(page.locator(".tile.blind")).to_contain_text(re.compile("P3.*north.*Unknown"))
    expect(page.locator("#strip")).to_contain_text("No active alarms on the gateways that can be heard")
    page.locator(".tile", has_text=re.compile("P3.*south")).click()
    press(page, "Take out of service…")
    page.get_by_label("What").select_option("FIT")
    confirm(page, "Take out of service", Reason="Recalibration")
    expect(page.locator("main")).to_contain_text("FIT is out of service until")
    assert (north.book.outages, [outage.tag for outage in south.book.outages]) == ((), ["FIT"])
    press(page, "Return to service")
    until(lambda: not south.book.outages)


def test_among_500_stages_trouble_comes_first_and_lists_filter_and_sort(serve, tmp_path, page):
    hmi = serve(gateway := Gateway(tmp_path, stages=[f"S{number}" for number in range(500)]))
    gateway.stages["S400"] = replace(MONITORING, state=StageState.NO_DATA)
    for stage, priority in {"S499": Priority.LOW, "S20": Priority.HIGH, "S3": Priority.MEDIUM}.items():
        gateway.announce(stage, priority=priority)
    enter(page, hmi, "operator")
    expect(page.locator(".tile:nth-child(-n+5) strong")).to_have_text(["S20", "S3", "S499", "S400", "S0"])
    page.goto(f"{hmi.url}#/alarms")
    press(page, "Where")
    expect(page.locator("td.place")).to_have_text(["S3", "S20", "S499"])
    page.get_by_label("Find").fill("S49")
    page.reload()
    expect(page.locator("td.place")).to_have_text(["S499"])
    press(page, "Acknowledge all listed")
    expect(page.locator("td.state")).to_have_text("Acknowledged")
    assert [alarm.stage for alarm in gateway.book.alarms if alarm.acknowledged] == ["S499"]


def test_an_engineer_rolls_back_marks_in_local_time_and_declares_a_baseline(hmi, browser):
    store, sent = ModelStore(hmi.gateway.config.state_dir), hmi.gateway.engineering
    for _ in range(2):
        store.add("P3", b"model", Version(created=time.time_ns()))
    hmi.gateway.stages["P3"] = replace(MONITORING, model_version=2)
    with new_page(browser, timezone_id="Europe/Helsinki") as page:
        enter(page, hmi, "engineer", "models/north/P3")
        press(page, "Roll back…")
        confirm(page, "Roll back")
        press(page, "Accept a mode…")
        confirm(page, "Mark", From="2027-01-15T10:00", To="2027-01-15T10:00:30", Reason="Winter recipe")
        press(page, "New baseline…")
        confirm(page, "Declare", Reason="New pump")
    assert [command for command, _ in sent] == [
        commands.ActivateModel("P3", 1),
        commands.MarkPeriod("P3", records.at(0), records.at(30), "accepted_mode", "Winter recipe"),
        commands.DeclareBaseline("P3", "New pump"),
    ]


def test_trends_zoom_from_a_month_to_a_window(hmi, page):
    now = time.time_ns() // SECOND - records.T0
    hmi.gateway.commit(records.scores(range(now - 3600, now, 10)), records.samples(now - 3600, 3600))
    page.goto(f"{hmi.url}#/stage/north/P3")
    period, level = page.locator(".period"), page.locator("figure", has_text="LIT").first
    press(page, "Month")
    expect(period).to_have_text("Last 31 days, live")
    press(page, "1 h")
    expect(level).to_contain_text("Expected 22 ± 1")
    expect(page.locator(".trend-panel")).not_to_have_attribute("aria-busy", "")
    box = page.locator(".u-over").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.up()
    expect(period).to_contain_text("15 min from")
    press(page, "Window")
    expect(period).to_contain_text("20 s from")
    expect(level).not_to_contain_text("averaged")
    page.keyboard.press("-")
    expect(period).to_contain_text("40 s from")


def test_the_horn_sounds_for_a_new_alarm(hmi, page):
    page.add_init_script(
        "window.tones = 0; OscillatorNode.prototype.start = () => tones++; OscillatorNode.prototype.stop = () => {}"
    )
    page.goto(hmi.url)
    press(page, "Sound off")
    until(lambda: page.evaluate("tones") == 1)
    hmi.gateway.announce()
    until(lambda: page.evaluate("tones") >= 4)


def test_the_charts_work_as_one_inlined_script(page):
    script, style = chart_assets()
    assert "</script" not in script
    page.set_content(f"<style>{style}</style><div id=a></div><div id=b></div><script>{script}</script>")
    data = timeline(
        records.at(0),
        records.at(90),
        causes=["MV"],
        effects=["LIT"],
        step_s=10,
        scores=[records.scores(range(0, 100, 10))],
    )
    page.evaluate("data => { CmrCharts.timeline(a, data, {timeZone: 'Asia/Tokyo'}) }", data)
    page.evaluate("() => { CmrCharts.bars(b, {time: [0, 60], width_s: 60, count: [1, 2], label: 'Alarms'}) }")
    expect(page.locator("canvas")).to_have_count(5)
    expect(page.locator("figure").first).to_contain_text("2027-01-15 17:01:30")
