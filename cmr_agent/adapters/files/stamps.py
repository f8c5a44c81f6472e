"""Time stamps as files spell them, turned into nanoseconds."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.adapters.files.options import DateOrder
from cmr_agent.domain.time import DAY, SECOND

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d{1,12}))?)?"
    r"\s*(?:(?P<half>[ap])\.?\s?m\.?)?"
)
_ZONE = r"\s*(?P<utc>z|utc|gmt)?\s*(?:(?P<sign>[-+−])(?P<zone_h>\d\d?):?(?P<zone_m>\d\d)?)?(?:\s*[a-z]{3,5})?"
_STAMP = (
    r"(?i)^'?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    rf"(?P<a>\d{{4}}|\d\d?|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/.\s–])\s*"
    rf"(?P<b>\d\d?|{_MONTH})(?:st|nd|rd|th)?[-/.,\s–]+(?P<c>\d{{4}}|\d\d?)"
    rf"(?:(?:t|[-_,\s]+(?:at\s)?){_CLOCK}{_ZONE})?$"
)
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[Tt _]?([0-2]\d)([0-5]\d)([0-5]\d)"
_NUMBER = re.compile(r"\d{5,19}(?:[.,]\d+)?(?:[eE]\+?\d+)?|\d\.\d+[eE]\+?\d+")
_QUICK_FORMATS = [
    f"{date}{clock}{fraction}{zone}"
    for date in ("%Y-%m-%dT", "%Y-%m-%d ")
    for clock in ("%H:%M:%S",)
    for fraction in ("", "%.3f", "%.6f", "%.9f", "%.f")
    for zone in ("", "Z", "%#z")
]
_SERIAL_DAYS = (25_569, 73_051)  # a spreadsheet's days for 1970 to 2100
_EPOCH_SECONDS = (3e8, 4.1e9)
_LAST_YEAR = 2099


@dataclass(frozen=True, slots=True)
class Stamps:
    time: NDArray[np.int64]  # UTC where `zoned`, else the wall clock's reading
    zoned: NDArray[np.bool_]
    known: NDArray[np.bool_]


def is_date(text: str) -> bool:
    return bool(re.match(_STAMP, text) or re.match(_COMPACT + r"(?:\.\d+)?Z?$", text))


def is_clock(text: str) -> bool:
    # Spreadsheets give a time of day on their day zero.
    return ":" in text and bool(re.fullmatch(rf"(?i)(?:1899-12-3[01] )?{_CLOCK}{_ZONE}", text))


def has_clock(text: str) -> bool:
    match = re.match(_STAMP, text)
    return bool(match and match["hour"] and re.search("[1-9]", text[match.start("hour") :]))


def has_zone(text: str) -> bool:
    match = re.match(_STAMP, text)
    return bool(match and (match["utc"] or match["sign"]))


def looks_like_time(text: str) -> bool:
    return is_date(text) or bool(_NUMBER.fullmatch(text) and _unit(float(text.replace(",", "."))))


def order_shown(cells: pl.Series) -> DateOrder | None:
    """The order of day and month, if any of these dates shows it."""
    if cells.dtype != pl.String:
        return None
    parts = cells.str.extract_groups(r"(?:^|[^-/.:\d])(\d\d?)[-/.]\s?(\d\d?)[-/.]\s?\d\d").struct.unnest().cast(pl.Int8)
    telling = parts.filter((pl.nth(0) > 12) != (pl.nth(1) > 12))
    return None if telling.is_empty() else "dmy" if telling.item(0, 0) > 12 else "mdy"


def parse_stamps(cells: pl.Series, order: Callable[[str], DateOrder]) -> Stamps:
    """`order` is asked, with an example, only if a date needs it."""
    if cells.dtype == pl.Date or cells.dtype == pl.Datetime:
        zoned = getattr(cells.dtype, "time_zone", None) is not None
        in_range = cells.dt.year().is_between(1970, _LAST_YEAR)
        return _stamps(cells.set(~in_range.fill_null(False), None).dt.epoch("ns"), zoned)
    text = cells.cast(pl.String)
    sample = text.drop_nulls().head(50).str.strip_chars(' "')
    if len(sample) and not any(map(is_date, sample)) and any(map(looks_like_time, sample)):
        return _from_numbers(text.str.strip_chars(' "'))
    quick = _quickly(text)
    rest = np.flatnonzero(~quick.known & text.is_not_null().to_numpy())
    if len(rest):
        slow = _by_parts(text.gather(rest), order)
        quick.time[rest], quick.zoned[rest], quick.known[rest] = slow.time, slow.zoned, slow.known
    return quick


def _stamps(time: pl.Series, zoned: bool | pl.Series) -> Stamps:
    flags = np.full(len(time), zoned) if isinstance(zoned, bool) else zoned.fill_null(False).to_numpy(writable=True)
    return Stamps(time.fill_null(0).to_numpy(writable=True), flags, time.is_not_null().to_numpy(writable=True))


def _quickly(text: pl.Series) -> Stamps:
    """ISO 8601 in the first cell's spelling. Other spellings are left unknown."""
    first = text.drop_nulls().head(1)
    if len(first) and re.match(r"(19[7-9]|20\d)\d-", first[0]):
        for form in _QUICK_FORMATS:
            if first.str.to_datetime(form, time_unit="ns", strict=False).null_count() == 0:
                time = text.str.to_datetime(form, time_unit="ns", strict=False, cache=False).dt.epoch("ns")
                stamps = _stamps(time, form[-1] in "Zz")
                stamps.known[(stamps.time < 0) | (stamps.time > _EPOCH_SECONDS[1] * SECOND)] = False
                return stamps
    return _stamps(pl.Series(dtype=pl.Int64).extend_constant(None, len(text)), False)


def _by_parts(text: pl.Series, order: Callable[[str], DateOrder]) -> Stamps:
    runs = text.rle().struct.unnest()  # long files repeat each stamp
    cells = runs["value"].str.strip_chars().str.strip_chars('"').str.replace(_COMPACT, "$1-$2-$3 $4:$5:$6")
    parts = cells.str.extract_groups(_STAMP).struct.unnest().with_columns(pl.col("a", "b", "half").str.to_lowercase())
    a, b, c = (pl.col(name).cast(pl.Int64, strict=False) for name in "abc")
    year_first = pl.col("a").str.contains(r"^\d{4}$")
    open_question = parts.select(~year_first & a.is_not_null() & b.is_not_null()).to_series()
    month_first = open_question.any() and order(cells.filter(open_question)[0]) == "mdy"
    swapped = ~year_first & (a.is_null() | (b.is_not_null() & month_first))
    year = pl.when(year_first).then(a).when(c >= 100).then(c).when(c >= 70).then(c + 1900).otherwise(c + 2000)
    month = pl.when(swapped).then(_month("a")).otherwise(_month("b"))
    day = pl.when(year_first).then(c).when(swapped).then(b).otherwise(a)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    hour, minute, second, zone_h, zone_m = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second", "zone_h", "zone_m")
    )
    hour = (
        pl.when(pl.col("half").is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    )
    offset = (zone_h * 3600 + zone_m * 60) * pl.when(pl.col("sign") == "+").then(1).otherwise(-1)
    fraction = pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Int64).fill_null(0)
    seconds = hour * 3600 + minute * 60 + second
    sound = year.is_between(1970, _LAST_YEAR) & (seconds <= 86400) & (minute < 60) & (second <= 60) & (zone_h <= 14)
    parsed = parts.select(
        time=pl.when(sound).then(date.cast(pl.Int64) * DAY + (seconds - offset) * SECOND + fraction),
        zoned=pl.col("utc").is_not_null() | pl.col("sign").is_not_null(),
    )[np.repeat(np.arange(len(runs)), runs["len"].to_numpy())]
    return _stamps(parsed["time"], parsed["zoned"])


def _month(name: str) -> pl.Expr:
    numbers = {month: number for number, month in enumerate(_MONTHS, 1)}
    named = pl.col(name).str.head(3).replace_strict(numbers, default=None, return_dtype=pl.Int64)
    return pl.coalesce(pl.col(name).cast(pl.Int64, strict=False), named)


def _unit(number: float) -> int | None:
    """Nanoseconds per unit, for a number that is a plausible date in exactly one unit."""
    if _SERIAL_DAYS[0] <= number <= _SERIAL_DAYS[1]:
        return DAY
    units = (SECOND, 10**6, 10**3, 1)
    return next((unit for unit in units if _EPOCH_SECONDS[0] <= number * unit / SECOND <= _EPOCH_SECONDS[1]), None)


def _from_numbers(text: pl.Series) -> Stamps:
    text = text.str.replace(",", ".", literal=True)
    number = text.cast(pl.Float64, strict=False)
    unit = next(filter(None, map(_unit, number.drop_nulls().head(50))))
    low, high = _SERIAL_DAYS if unit == DAY else (bound * SECOND / unit for bound in _EPOCH_SECONDS)
    value = pl.col("number")
    if unit == DAY:
        time = _serial_time(value, decimals=int(text.str.extract(r"\.(\d+)$").str.len_bytes().max() or 0))  # type: ignore[arg-type]
    else:
        # A float holds today's date to a quarter of a microsecond.
        rounded = (value * (unit / 1000)).round().cast(pl.Int64, strict=False) * 1000
        time = pl.coalesce(pl.col("text").cast(pl.Int64, strict=False) * unit, rounded)
    cells = pl.DataFrame({"text": text, "number": number})
    return _stamps(cells.select(pl.when(value.is_between(low, high)).then(time)).to_series(), unit != DAY)


def _serial_time(days: pl.Expr, decimals: int) -> pl.Expr:
    tick = SECOND if decimals < 9 else SECOND // 1000
    return ((days - _SERIAL_DAYS[0]) * (DAY // tick)).round().cast(pl.Int64, strict=False) * tick
