"""What a gateway has in the database."""

from typing import NamedTuple

from sqlalchemy import func, select

from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.tables import blocks
from cmr_agent.domain.records import Origin
from cmr_agent.domain.time import Nanos


class Holding(NamedTuple):
    stage: str
    kind: str
    origin: str
    start: Nanos
    end: Nanos
    rows: int  # slots or windows
    bytes: int


def holdings(database: Database, gateway: str) -> list[Holding]:
    row = blocks.c
    series = row.stage, row.kind, row.origin
    query = select(*series, func.min(row.start_ns), func.max(row.end_ns), func.sum(row.length), func.sum(row.size))
    with database.reading() as connection:
        rows = connection.execute(query.where(row.gateway == gateway).group_by(*series))
        return sorted(Holding(*each) for each in rows)


def drop_imports(database: Database, gateway: str, stage: str) -> bool:
    """Whether there were any."""
    imported = blocks.c.gateway == gateway, blocks.c.stage == stage, blocks.c.origin == Origin.IMPORT
    with database.writing() as connection:
        return bool(connection.execute(blocks.delete().where(*imported)).rowcount)
