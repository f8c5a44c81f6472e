"""The HMI in Chromium with 500 stages, 100 alarms, 100,000 journal rows and a month of one stage at 1 Hz.

"Wait" is wall time from the click until the result is on the page. CPU times cover the page's main thread and the
serving process.
"""

import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from cmr_agent.domain.alarm_book import Point
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import AlarmKind, Priority
from cmr_agent.domain.records import StageSamples, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Scores
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import DAY, SECOND
from tests.hmi.served import CAUSES, EFFECTS, MONITORING, Gateway, Served
from tests.storage.records import ONE
from tests.support.browser import chromium, new_page

STAGES = [f"Pump {number}" for number in range(1, 501)]
ROWS, ALARMS, DAYS, IDLE_S = 100_000, 100, 30, 5


class BusyGateway(Gateway):
    """Every stage has a new score every second, which is the most that a page can be asked to draw."""

    def status(self):
        scores = np.random.default_rng(int(time.time())).uniform(0.5, 2, (len(STAGES), 60)).tolist()
        for name, recent in zip(STAGES, scores, strict=True):
            self.stages[name] = replace(self.stages[name], score=recent[-1], recent_scores=tuple(recent))
        return super().status()


def fill_journal(gateway, now):
    rng, episodes = np.random.default_rng(0), ROWS // 3 + 1
    for number, at in enumerate(np.linspace(now - DAYS * DAY, now - 600 * SECOND, episodes, dtype=np.int64).tolist()):
        point = Point(AlarmKind.ANOMALY, STAGES[rng.integers(len(STAGES))])
        news = Announced(f"LIT is {number % 40 + 5}% below what MV should give", "LIT")
        gateway.book.announce(point, Priority.HIGH, news, at)
        gateway.book.acknowledge(gateway.book.active(point).event_id, "operator", at + 20 * SECOND)
        gateway.book.clear(point, at + 60 * SECOND)
        if number % 2000 == 0:
            gateway.commit()
    for number, stage in enumerate(STAGES[: 5 * ALARMS : 5]):
        gateway.announce(stage, priority=list(Priority)[number % 3])


def fill_month(gateway, now):
    rng, tags, hours = np.random.default_rng(0), CAUSES + EFFECTS, 6
    for first in range(now // SECOND - DAYS * 86400, now // SECOND, hours * 3600):
        daily = np.sin(np.arange(first, first + hours * 3600) * 2 * np.pi / 86400)
        frame = Frame.of(tags, ONE, first, (50 + 20 * daily + rng.normal(0, 1, (3, len(daily)))).round(1))
        ends = frame.times()[:: MONITORING.stride]
        observed = frame.values[:, :: MONITORING.stride].T.astype(np.float32)
        expected = np.tile(50 + 20 * daily[:: MONITORING.stride, None], 3).astype(np.float32)
        score, shares = rng.gamma(9, 0.1, len(ends)).astype(np.float32), rng.dirichlet([1, 3, 3], len(ends))
        scores = Scores(
            ends, score, score < 0, shares.astype(np.float32), observed, expected, np.full_like(expected, 3)
        )
        states = (StageState.MONITORING,) * len(ends)
        gateway.commit(StageSamples(STAGES[0], frame), StageScores(STAGES[0], 1, tags, 3.0, scores, score > 3, states))
        gateway.storage.flush()


def populated(folder):
    gateway, now = BusyGateway(folder, stages=STAGES), time.time_ns()
    fill_journal(gateway, now)
    fill_month(gateway, now)
    gateway.storage.flush()
    return gateway


def steps(page, url):
    """Each is a label, what the user does, and a selector that matches once it is done."""

    def click(name, role="link"):
        return lambda: page.get_by_role(role, name=name).first.click()

    def download():
        with page.expect_download() as started:
            page.get_by_text("Export CSV").click()
        assert started.value.path().read_bytes().count(b"\n") > ROWS

    yield "Load the overview", lambda: page.goto(url), ".tile:nth-child(500)"
    yield f"Watch the overview for {IDLE_S} s", lambda: page.wait_for_timeout(IDLE_S * 1000), ".tile"
    yield "Filter the overview", lambda: page.fill("[name=text]", "Pump 250"), ".tile:only-child"
    yield "Open the alarm list", lambda: page.click("#pages a[href='#/alarms']"), "tbody tr:nth-child(100)"
    yield f"Watch the alarm list for {IDLE_S} s", lambda: page.wait_for_timeout(IDLE_S * 1000), "tbody"
    yield "Open the journal", lambda: page.click("#pages a[href='#/journal']"), ".pager"
    yield "Turn a page", lambda: page.click("text=Older"), "text=101 to 200"
    yield "Export all rows as CSV", download, ".pager"
    yield "Search all rows", lambda: page.fill("[name=text]", "17% below"), ".summary:text-matches('of 8[0-9]{2},')"
    yield "Alarm rates of a month", lambda: page.goto(f"{url}#/rates?period=month"), "main canvas"
    yield "Open a stage", lambda: page.goto(f"{url}#/stage/north/{STAGES[0]}"), ".timeline canvas"
    yield "Zoom out to a month", click("Month", "button"), ".trend-panel:not([aria-busy])"


def main():
    print("| Step | Wait (ms) | Page CPU (ms) | Server CPU (ms) |\n|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Served(populated(Path(folder)))) as hmi,
        chromium() as browser,
        new_page(browser) as page,
    ):
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def clocks():
            metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
            return np.array([time.perf_counter(), metrics["TaskDuration"], time.process_time() - time.thread_time()])

        for label, act, done in steps(page, hmi.url):
            before = clocks()
            act()
            page.wait_for_selector(done, state="attached")
            print(f"| {label} | {' | '.join(f'{1000 * spent:.0f}' for spent in clocks() - before)} |", flush=True)


if __name__ == "__main__":
    main()
