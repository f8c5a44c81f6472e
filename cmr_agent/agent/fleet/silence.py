"""The alarm for a gateway that has gone silent. It lives in the database, as that gateway cannot keep it."""

from collections.abc import Callable
from dataclasses import replace

from cmr_agent.adapters.storage.exchange import Exchange
from cmr_agent.agent.ids import new_id
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarms import Alarm, AlarmKind, JournalEntry
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, LinkState
from cmr_agent.domain.time import iso

SILENT = Point(AlarmKind.GATEWAY_SILENT)


def change[T](exchange: Exchange, gateway: str, action: Callable[[AlarmBook], T]) -> tuple[T, list[JournalEntry]]:
    """Runs the usual alarm rules on the stored alarm, and stores what they write down."""

    def apply(alarms: list[Alarm]) -> tuple[T, list[JournalEntry]]:
        book = AlarmBook(gateway, new_id, alarms)
        return action(book), book.drain()

    return exchange.change_silence_alarm(gateway, apply)


def reason(status: GatewayStatus) -> str:
    if status.running:
        return f"Nothing has been heard from {status.gateway} since {iso(status.time)}"
    return f"The agent on {status.gateway} has been stopped since {iso(status.time)}"


def blinded(status: GatewayStatus) -> GatewayStatus:
    """Its last word, with nothing left in it that looks normal."""
    why = reason(status)
    stages = {
        name: replace(stage, state=StageState.NO_DATA, detail=why, score=None) for name, stage in status.stages.items()
    }
    sources = {name: replace(source, link=LinkState.LOST, detail=why) for name, source in status.sources.items()}
    return replace(status, stages=stages, sources=sources)
