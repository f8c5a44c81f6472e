"""Settles whether 01/02/2024 is in January or February."""

import re
from collections.abc import Sequence
from datetime import date, timedelta

from cmr_agent.adapters.files.layout import Layout
from cmr_agent.adapters.files.options import DateOrder
from cmr_agent.adapters.files.stamps import order_shown
from cmr_agent.adapters.files.tables import Table
from cmr_agent.domain.errors import UserError

_DAY_ZERO = date(1899, 12, 30)


class DateOrderOf:
    """Files given together are taken to agree, so a date in any of them settles it."""

    def __init__(self, tables: Sequence[tuple[Table, Layout]], stated: DateOrder | None) -> None:
        self._tables, self._order = tables, stated

    def __call__(self, example: str) -> DateOrder:
        self._order = self._order or self._search(example)
        return self._order

    def _search(self, example: str) -> DateOrder:
        for table, layout in self._tables:
            if order := _from_serial_column(table, layout):
                return order
            for chunk in table.chunks(layout.first_row, layout.time[:1]):
                if order := order_shown(chunk.to_series()):
                    return order
        if re.match(r"\d\d?\.\s?\d\d?\.", example):  # no country puts the month first between dots
            return "dmy"
        raise UserError(
            f"{self._tables[0][0].name}: no date shows whether the day or the month comes first in {example}. "
            "Say so with --date-order dmy or --date-order mdy."
        )


def _from_serial_column(table: Table, layout: Layout) -> DateOrder | None:
    """Siemens logs repeat each stamp as millionths of a day."""
    column = layout.column("timems")
    if column is None:
        return None
    for row in table.head[layout.first_row :]:
        serial = re.fullmatch(r"(\d{5})\d{6}(?:[.,]\d*)?", row[column]) if column < len(row) else None
        written = serial and re.match(r"(\d\d?)\D(\d\d?)\D", row[layout.time[0]])
        if serial and written:
            day, pair = _DAY_ZERO + timedelta(int(serial[1])), (int(written[1]), int(written[2]))
            if pair[0] != pair[1] and pair in ((day.day, day.month), (day.month, day.day)):
                return "dmy" if pair[0] == day.day else "mdy"
    return None
