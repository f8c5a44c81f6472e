"""The process behind `cmr-agent hmi`."""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from cmr_agent.adapters import systemd
from cmr_agent.adapters.storage import Database, History, Storage, StorageError
from cmr_agent.agent.daemon.courier import Courier, build_notifiers
from cmr_agent.agent.fleet.console import FleetConsole
from cmr_agent.agent.hmi.server import HmiServer
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarms import JournalEntry
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus

log = structlog.get_logger()


async def serve(config: Config) -> None:
    """Until SIGTERM or SIGINT."""
    if config.database is None:
        raise UserError(
            "`cmr-agent hmi` shows the gateways that share a database: set `database` to its URL. "
            "For one gateway, `cmr-agent run` serves the HMI itself."
        )
    stopping = asyncio.Event()
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, stopping.set)
    # The console's outbox has a folder of its own, as a daemon may use the same configuration.
    apart = config.model_copy(update={"state_dir": config.state_dir / "fleet"})
    with closing(Database.of(config)) as database, Storage(apart) as local:
        courier = Courier(local, time.time_ns, build_notifiers(config))

        def notify(entries: Sequence[JournalEntry]) -> None:
            try:
                local.journal.outbox.add([(target, entry) for entry in entries for target in courier.targets(entry)])
            except StorageError as error:
                log.error("a notification is lost", reason=str(error))

        console = FleetConsole(config, database, notify)
        server = HmiServer(
            config.hmi,
            config.state_dir,
            console,
            History(database).of,
            health=lambda: (console.fault is None, console.fault or f"{len(console.gateways())} gateways"),
            metrics=lambda: _metrics(console.gateways(), database_up=console.fault is None),
        )
        with closing(server):
            await console.refresh()
            async with asyncio.TaskGroup() as tasks:
                work = console.run(), courier.run(), server.serve(), _feed_watchdog()
                running = [tasks.create_task(each) for each in work]
                log.info("running", gateways=len(console.gateways()), hmi=server.url)
                systemd.notify("READY=1")
                await stopping.wait()
                for task in running:
                    task.cancel()


async def _feed_watchdog() -> None:
    """A lost database does not starve it, since a restart would not help."""
    while interval_s := systemd.watchdog_interval_s():
        systemd.notify("WATCHDOG=1")
        await asyncio.sleep(interval_s / 4)


def _metrics(gateways: Sequence[GatewayStatus], database_up: bool) -> bytes:
    """Each gateway serves its own detailed metrics. These are the ones that it cannot give when it is silent."""
    up = GaugeMetricFamily("cmr_fleet_database_up", "1 while the console reaches the database", float(database_up))
    silent = GaugeMetricFamily("cmr_fleet_silent_seconds", "Time since a gateway was heard", labels=["gateway"])
    alarms = GaugeMetricFamily("cmr_fleet_alarms", "Open alarms", labels=["gateway", "kind", "state"])
    for status in gateways:
        silent.add_metric([status.gateway], (time.time_ns() - status.time) / 1e9)
        for (kind, state), count in Counter((alarm.kind, alarm.state) for alarm in status.alarms).items():
            alarms.add_metric([status.gateway, kind.value, state.value], count)

    class Snapshot:
        def collect(self) -> Iterator[GaugeMetricFamily]:
            return iter((up, silent, alarms))

    registry = CollectorRegistry()
    registry.register(Snapshot())
    ProcessCollector(registry=registry)
    return generate_latest(registry)
