"""The real HMI, storage and alarm rules behind gateways whose stages the test sets by hand."""

import asyncio
import threading
import time
from contextlib import suppress

import httpx

from cmr_agent.adapters.storage import Database, History, Storage
from cmr_agent.adapters.users import Role, Users
from cmr_agent.agent.hmi.server import HmiServer
from cmr_agent.agent.ids import new_id
from cmr_agent.agent.operating import operate
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.config.load import parse_config
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import AlarmKind, Priority
from cmr_agent.domain.commands import OperatorCommand
from cmr_agent.domain.explanation import Explanation, Finding, Pattern
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, LinkState, SourceStatus, StageStatus
from cmr_agent.domain.time import SECOND

PASSWORD = "correct horse battery"
CAUSES, EFFECTS = ("MV",), ("LIT", "FIT")
MONITORING = StageStatus(
    StageState.MONITORING,
    "",
    CAUSES,
    EFFECTS,
    period_s=1.0,
    window=20,
    stride=10,
    model_version=1,
    score=1.0,
    threshold=3.0,
    recent_scores=(0.5, 1.5, 1.0) * 20,
)


class Gateway:
    def __init__(self, folder, name="north", stages=("P3",), database=None):
        tables = {stage: {"causes": CAUSES, "effects": EFFECTS} for stage in stages}
        self.config = parse_config({"gateway": name, "state_dir": name, "database": database, "stages": tables}, folder)
        self.name = name
        self.storage = Storage(self.config)
        self.book = AlarmBook(name, new_id)
        self.stages = dict.fromkeys(stages, MONITORING)
        self.overrides = {}  # fields of the status
        self.engineering = []  # the engineers' commands that reached it, with who sent them

    def status(self):
        now = time.time_ns()
        source = SourceStatus("opcua", "opc.tcp://plc:4840", LinkState.CONNECTED, now - 3600 * SECOND, samples=9000)
        usual = {"time": now, "started_at": source.since, "running": True, "sources": {"plc": source}}
        current = {"stages": dict(self.stages), "alarms": self.book.alarms, "outages": self.book.outages}
        return GatewayStatus(self.name, **usual | current | self.overrides)

    def announce(self, stage="P3", message="LIT is 50% below what MV should give", priority=Priority.HIGH, at=None):
        now, point = at or time.time_ns(), Point(AlarmKind.ANOMALY, stage)
        finding = Finding("LIT", 0.9, Pattern.BELOW, 1.0, 2.0, 0.1, CAUSES, (1.0, 1.5), (2.0, 2.0), (0.1, 0.1))
        explanation = Explanation(now - 9 * SECOND, now - 19 * SECOND, now, (finding,))
        self.book.announce(point, priority, Announced(message, "LIT", 7.5, explanation), now)
        self.commit()
        return self.book.active(point)

    def clear(self, stage="P3", at=None):
        self.book.clear(Point(AlarmKind.ANOMALY, stage), at or time.time_ns())
        self.commit()

    def commit(self, *records):
        self.storage.journal.commit([*self.book.drain(), *records])

    def handle(self, command, user):
        if not isinstance(command, OperatorCommand):
            self.engineering.append((command, user))
            return "Done."
        outcome = operate(command, user, time.time_ns(), self.book, self.config)
        self.commit()
        return outcome


class Served:
    """One gateway is served as the daemon does it, and several as the fleet's HMI does."""

    def __init__(self, *gateways, clock=time.time_ns, **settings):
        self.gateway, self.by_name = gateways[0], {gateway.name: gateway for gateway in gateways}
        self.users = Users(self.gateway.config.state_dir)
        self.healthy = True
        self._settings, self._clock = HmiSettings(**{"listen": "127.0.0.1:0"} | settings), clock
        self._shared = Database.of(self.gateway.config) if len(gateways) > 1 else None
        self._clients = []
        self.start()

    def gateways(self):
        return [gateway.status() for gateway in self.by_name.values()]

    async def submit(self, gateway, command, user):
        return self.by_name[gateway].handle(command, user)

    async def traces(self, gateway, stage, start, end):
        return None

    def start(self):
        storage = self.gateway.storage
        server = HmiServer(
            self._settings,
            self.gateway.config.state_dir,
            self,
            (History(self._shared) if self._shared else storage.history).of,
            recent=None if self._shared else storage.lenient_history,
            health=lambda: (self.healthy, "P3 monitoring"),
            metrics=lambda: b"cmr_up 1\n",
            clock=self._clock,
        )
        self.url, self.port = server.url, httpx.URL(server.url).port
        listen = f"{self._settings.host}:{self.port}"
        self._settings = self._settings.model_copy(update={"listen": listen})
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(server.serve())
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()

    def stop(self):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def close(self):
        for client in self._clients:
            client.close()
        self.stop()
        for store in filter(None, [self._shared, *(gateway.storage for gateway in self.by_name.values())]):
            store.close()

    def token(self, role):
        """Of the user who is named after the role."""
        if not self.users.find(role):
            self.users.add(role, Role(role), None)
        return self.users.issue_token(role, time.time_ns())

    def client(self, role=None, verify=False, **headers):
        headers |= {"Authorization": f"Bearer {self.token(role)}"} if role else {}
        self._clients.append(
            httpx.Client(base_url=self.url, headers=headers, timeout=90, verify=verify, trust_env=False)
        )
        return self._clients[-1]
