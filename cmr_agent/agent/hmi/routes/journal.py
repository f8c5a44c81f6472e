"""The journal, its export, and the alarm rates drawn from it."""

from collections import Counter
from collections.abc import AsyncIterator
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse

from cmr_agent.adapters.storage import EntryFilter, History
from cmr_agent.agent.hmi.parts import Hmi
from cmr_agent.agent.hmi.rates import alarm_rates
from cmr_agent.agent.hmi.spreadsheet import HEADER, csv_rows
from cmr_agent.agent.hmi.wire import Moment, Text, journal_row, span, span_until_now
from cmr_agent.domain.alarms import Action, Verdict
from cmr_agent.domain.time import DAY, to_datetime

_ROWS_AT_A_TIME = 2000

router = APIRouter()


async def _filter(
    stage: Text | None = None,
    action: Action | None = None,
    user: Text | None = None,
    alarm_id: Text | None = None,
    text: Text | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
) -> EntryFilter:
    return EntryFilter(stage, action, user, alarm_id, text and text.strip(), *span(start, end))


Wanted = Annotated[EntryFilter, Depends(_filter)]


@router.get("/journal")
async def journal(
    hmi: Hmi,
    wanted: Wanted,
    gateway: Text | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Text | None = None,
) -> Response:
    def page(history: History) -> dict[str, Any]:
        found = history.entries(wanted, limit, before)
        return {"entries": list(map(journal_row, found.entries)), "total": found.total, "next": found.cursor}

    return await hmi.archive.answer(gateway, page)


@router.get("/journal.csv")
async def export(hmi: Hmi, wanted: Wanted, gateway: Text | None = None) -> Response:
    """All or nothing: if the database goes down part-way, the download fails instead of ending early."""
    entries = await hmi.archive.read(gateway, lambda history: history.all_entries(wanted))

    async def next_rows() -> bytes:
        return await hmi.archive.read(gateway, lambda _: csv_rows(islice(entries, _ROWS_AT_A_TIME)))

    async def content(first: bytes) -> AsyncIterator[bytes]:
        yield HEADER + first
        while rows := await next_rows():
            yield rows

    name = f"journal-{to_datetime(hmi.clock()):%Y%m%dT%H%M%SZ}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(content(await next_rows()), media_type="text/csv", headers=headers)


@router.get("/statistics")
async def statistics(
    hmi: Hmi,
    gateway: Text | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    buckets: Annotated[int, Query(ge=1, le=1000)] = 24,
) -> Response:
    first, last = span_until_now(start, end, hmi.clock(), DAY)

    def rates(history: History) -> dict[str, Any]:
        latest: dict[str, Verdict | None] = {}
        for entry in history.all_entries(EntryFilter(action=Action.JUDGED, start=first)):
            if entry.alarm and first <= entry.alarm.raised_at <= last:
                latest.setdefault(entry.alarm.id, entry.alarm.verdict)
        verdicts = Counter(latest.values())
        counted = {verdict.value: verdicts[verdict] for verdict in Verdict}
        return alarm_rates(history.announcements(first, last), first, last, buckets) | counted

    return await hmi.archive.answer(gateway, rates)
