"""What a person can say about a file that the file does not say itself."""

import codecs
from dataclasses import dataclass
from typing import Literal, get_args
from zoneinfo import available_timezones

from cmr_agent.domain.errors import UserError

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal["point", "comma"]
Rows = Literal["regular", "changes"]
RepeatedHour = Literal["first", "second", "skip"]

CHOICES: dict[str, tuple[str, ...]] = {
    "date_order": get_args(DateOrder),
    "decimal": get_args(DecimalMark),
    "rows": get_args(Rows),
    "repeated_hour": get_args(RepeatedHour),
}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """None leaves a matter to the file, which is refused if it does not settle it."""

    timezone: str | None = None
    encoding: str = "utf-8-sig"
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    rows: Rows | None = None
    repeated_hour: RepeatedHour | None = None
    good_quality: int | None = None
    time_column: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.timezone not in (None, "UTC") and self.timezone not in available_timezones():
            raise UserError(f"{self.timezone!r} is not a time zone. Write it like Europe/Helsinki or UTC.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"{self.encoding!r} is not an encoding. Common ones: utf-8, utf-16, cp1252.") from None
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise UserError(f"{name} must be one of {', '.join(choices)}.")
