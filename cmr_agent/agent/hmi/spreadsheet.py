"""The journal as CSV that a spreadsheet opens as text, whatever people typed."""

import csv
import io
import re
from collections.abc import Iterable

from cmr_agent.agent.hmi.wire import journal_row
from cmr_agent.domain.alarms import JournalEntry

_COLUMNS = (
    "time",
    "gateway",
    "stage",
    "source",
    "action",
    "kind",
    "priority",
    "text",
    "user",
    "reason",
    "message",
    "state",
    "alarm_id",
    "id",
)
# Spreadsheets in some locales split at semicolons or tabs, so a formula could start after one of those too.
_BEFORE_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")

# Excel reads UTF-8 only after a byte order mark.
HEADER = (",".join(_COLUMNS) + "\r\n").encode("utf-8-sig")


def csv_rows(entries: Iterable[JournalEntry]) -> bytes:
    text = io.StringIO()
    rows = map(journal_row, entries)
    csv.writer(text).writerows([_BEFORE_FORMULA.sub(r"\1'", row[name] or "") for name in _COLUMNS] for row in rows)
    return text.getvalue().encode()
