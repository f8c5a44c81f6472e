import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import pytest

from cmr_agent.adapters.storage import Database, History, Storage
from cmr_agent.adapters.storage.blocks import sample_blocks, score_block
from cmr_agent.adapters.storage.exchange import CommandState, Exchange
from cmr_agent.agent.fleet import link
from cmr_agent.agent.fleet.console import ITSELF, FleetConsole
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.domain.alarms import Action, AlarmKind, AlarmState
from cmr_agent.domain.commands import Acknowledge, RefitNow, Shelve
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Origin
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, StageStatus
from tests.storage.records import assert_same, at, config, frame, raised, recorded, scores, sql


@pytest.fixture(autouse=True)
def quick_link(monkeypatch):
    monkeypatch.setattr(link, "POLL_S", 0.02)
    monkeypatch.setattr(link, "PUBLISH_S", 0.04)


@pytest.fixture
def database(database_url):
    with closing(Database(database_url, wait_s=60)) as opened:
        yield opened


def status_of(gateway):
    stage = StageStatus(StageState.MONITORING, "", ("MV",), ("LIT",), 1.0, 256, 128, score=1.0)
    return GatewayStatus(gateway, at(0), at(0), True, {"P3": stage}, {}, ())


def console_on(database, folder, stale_after_s=600, **options):
    settings = config(folder).model_copy(update={"hmi": HmiSettings(stale_after_s=stale_after_s)})
    return FleetConsole(settings, database, **options)


async def seen(console, condition):
    async with asyncio.timeout(60):
        while True:
            await console.refresh()
            if result := condition({status.gateway: status for status in console.gateways()}):
                return result
            await asyncio.sleep(0.02)


def fall_silent(database, gateway):
    with database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE gateways SET seen_ns = seen_ns - 3600000000000 WHERE gateway = '{gateway}'")


@asynccontextmanager
async def linked(folder, url, submit=None):
    with Storage(config(folder, url)) as storage:
        task = asyncio.create_task(link.serve(storage, lambda: status_of("north"), submit))
        try:
            yield storage
        finally:
            task.cancel()
            await asyncio.wait([task])
        assert task.cancelled()


async def test_commands_are_relayed_once_with_their_answers(tmp_path, database, database_url):
    handled, console = [], console_on(database, tmp_path, answer_within_s=60)

    async def submit(command, user):
        handled.append((command, user))
        if isinstance(command, Acknowledge):
            raise UserError("That event is stale.")
        return "Queued."

    async with linked(tmp_path, database_url, submit):
        await seen(console, lambda gateways: gateways)
        assert await console.submit("north", RefitNow("P3"), "engineer") == "Queued."
        with pytest.raises(UserError, match="stale"):
            await console.submit("north", Acknowledge("e1"), "operator")
        with database.writing() as connection:  # as if the database had lost its last commits
            connection.exec_driver_sql("UPDATE commands SET state = 'queued'")
        await seen(console, lambda _: not Exchange(database).unanswered("north"))
    assert handled == [(RefitNow("P3"), "engineer"), (Acknowledge("e1"), "operator")]
    stopped = await seen(console, lambda gateways: not gateways["north"].running and gateways["north"])
    assert stopped.stages["P3"].state is StageState.NO_DATA
    with pytest.raises(UserError, match=r"stopped.*not sent"):
        await console.submit("north", RefitNow("P3"), "engineer")


async def test_a_command_that_nobody_takes_is_withdrawn_and_one_cut_short_is_not_repeated(
    tmp_path, database, database_url
):
    exchange, console = Exchange(database), console_on(database, tmp_path, answer_within_s=0.1)
    exchange.publish(status_of("north"), "earlier")
    await console.refresh()
    with pytest.raises(UserError, match="Nothing was done"):
        await console.submit("north", RefitNow("P3"), "engineer")
    exchange.send("north", "cut", RefitNow("P3"), "engineer")
    exchange.move("north", "cut", [CommandState.QUEUED], CommandState.TAKEN)
    async with linked(tmp_path, database_url, submit=None):
        await seen(console, lambda _: not exchange.unanswered("north"))
    assert "interrupted" in exchange.order("north", "cut").answer


async def test_consoles_share_one_alarm_for_a_silent_gateway(tmp_path, database):
    exchange, told = Exchange(database), []
    one, other = (console_on(database, tmp_path, 0.2, told=told.extend) for _ in range(2))
    exchange.publish(status_of("north"), "first")
    fall_silent(database, "north")
    await one.refresh()
    (north,) = one.gateways()
    assert not north.alarms, "a console that has just connected gives gateways time to do the same"
    assert (north.stages["P3"].state, north.stages["P3"].score) == (StageState.NO_DATA, None)

    found = await asyncio.gather(*(seen(each, lambda gateways: gateways["north"].alarms) for each in (one, other)))
    assert found[0] == found[1] and found[0][0].kind is AlarmKind.GATEWAY_SILENT
    await one.submit("north", Shelve(found[0][0].id, 0.1, "moving it"), "operator")
    await seen(other, lambda _: len(told) == 3)
    await other.submit("north", Acknowledge(told[-1].alarm.event_id), "operator")

    patient = console_on(database, tmp_path, told=told.extend)
    exchange.publish(status_of("north"), "second")
    await patient.refresh()
    (north,) = patient.gateways()
    assert (north.alarms, north.stages["P3"].state) == ((), StageState.MONITORING)
    actions = [Action.RAISED, Action.SHELVED, Action.UNSHELVED, Action.ACKNOWLEDGED, Action.RETURNED]
    assert [entry.action for entry in History(database).all_entries()][::-1] == actions
    assert [entry.action for entry in told] == actions


async def test_retiring_a_gateway_closes_its_alarm(tmp_path, database):
    exchange, console = Exchange(database), console_on(database, tmp_path, 0.05)
    exchange.publish(status_of("north"), "first")
    await seen(console, lambda gateways: gateways["north"].alarms)
    assert exchange.forget("north")
    await console.refresh()
    assert console.gateways() == [] and History(database).alarms()[0].state is AlarmState.NORMAL


async def test_a_lost_database_is_one_alarm(tmp_path):
    console = console_on(Database(f"postgresql://cmr@/cmr?host={tmp_path}"), tmp_path, 0.05)
    (alarm,) = (await seen(console, lambda gateways: gateways.get(ITSELF))).alarms
    assert alarm.kind is AlarmKind.STORAGE and str(tmp_path) in alarm.message
    await console.submit(ITSELF, Acknowledge(alarm.event_id), "operator")
    assert console.gateways()[0].alarms[0].state is AlarmState.ACKNOWLEDGED


async def test_two_gateways_with_one_name_are_reported(tmp_path, database, database_url):
    async with linked(tmp_path / "a", database_url), linked(tmp_path / "b", database_url):
        (warning,) = await seen(console_on(database, tmp_path), lambda found: found and found["north"].warnings)
    assert "Two gateways use the name north" in warning


async def test_two_hundred_writers_lose_nothing_and_stay_apart(tmp_path, postgres_url):
    names = [f"site-{number:03}" for number in range(200)]

    def write(first):
        with closing(Database(postgres_url, wait_s=60)) as database:
            for number in range(first, 200, 10):
                name, alarm = names[number], raised(5, gateway=names[number])
                blocks = [
                    *sample_blocks("P3", Origin.LIVE, frame(0, 10, number)),
                    score_block(scores(range(3), number)),
                ]
                for _ in range(2):  # as after an answer that was lost
                    database.store(name, [alarm], blocks)
                Exchange(database).publish(replace(status_of(name), alarms=(alarm.alarm,)), name)

    with ThreadPoolExecutor(10) as writers:
        list(writers.map(write, range(10)))
    with closing(Database(postgres_url)) as database:
        console = console_on(database, tmp_path)
        await console.refresh()
        assert [(each.gateway, each.alarms[0].gateway) for each in console.gateways()] == [(n, n) for n in names]
        per_gateway = sql(database, "SELECT gateway, count(*), max(score) FROM scores GROUP BY 1 ORDER BY 1")
        assert per_gateway == [(name, 3, number) for number, name in enumerate(names)]
        assert len(History(database).alarms("P3")) == 200
        assert_same(recorded(History(database, names[123])), [frame(0, 10, 123)])
