"""The journal as CSV that a spreadsheet opens as text, whatever people typed."""

import csv
import io
import re
from collections.abc import Iterable
from functools import lru_cache

from cmr_agent.agent.hmi.wire import moment
from cmr_agent.domain.alarms import JournalEntry

# Excel reads UTF-8 only after a byte order mark.
HEADER = "time,gateway,stage,action,text,user,reason,id,alarm_id,source,kind,priority,state,message\r\n".encode(
    "utf-8-sig"
)
# Spreadsheets in some locales split at semicolons or tabs, so a formula could start after one of those too.
_BEFORE_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")


def csv_rows(entries: Iterable[JournalEntry]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_row, entries))
    return text.getvalue().encode()


def _row(entry: JournalEntry) -> list[str | None]:
    own = (entry.gateway, entry.stage, entry.action, entry.text, entry.user, entry.reason)
    alarm = entry.alarm
    about = (alarm.source, alarm.kind, alarm.priority, alarm.state, alarm.message) if alarm else (None,) * 5
    return [moment(entry.time), *map(_as_text, own), entry.id, alarm.id if alarm else "", *map(_as_text, about)]


@lru_cache(maxsize=4096)
def _as_text(cell: str | None) -> str:
    return _BEFORE_FORMULA.sub(r"\1'", cell or "")
