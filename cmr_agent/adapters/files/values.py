"""Cells as numbers: decimal commas, grouped thousands, states such as ON, and words that stand for no value."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.adapters.files.names import folded
from cmr_agent.adapters.files.options import DecimalMark
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Quality

_STATES = dict.fromkeys(["on", "open", "opened", "true", "yes", "run", "running", "start", "started", "active"], 1.0)
_STATES |= dict.fromkeys(["off", "closed", "close", "false", "no", "stop", "stopped", "inactive"], 0.0)
_EXPONENT = r"(?:[eE][-+]?\d+)?$"
_SPELLINGS: dict[DecimalMark, str] = {
    "point": r"^[-+]?(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+)(?:\.\d*)?" + _EXPONENT,
    "comma": r"^[-+]?(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?" + _EXPONENT,
}
_MOST_WORDS = 50


class Numbers:
    """Reads the values of one table. Only the likes of 1,234 need the decimal mark, which other cells show."""

    def __init__(self, place: str, stated: DecimalMark | None, sample: list[str], separator: str) -> None:
        self._place = place
        cells = _tidy(pl.Series(sample, dtype=pl.String))
        self.mark = stated or _mark_shown(cells)
        # With no semicolons and no comma in any number, nobody writes a thousand as 1.000.
        self._points_are_plain = separator != ";" and not cells.str.contains(r"^[-+\d.]+,\d+$").any()
        if self.mark is None and self._points_are_plain and cells.str.contains(r"\d\.\d").any():
            self.mark = "point"
        self._mixed = self.mark is None and any(_evidence(cells))
        self.words: Counter[str] = Counter()

    def read(
        self, cells: pl.Series, lines: pl.Series, states: Mapping[str, float]
    ) -> tuple[NDArray[np.float64], NDArray[np.uint8] | None]:
        """Values and their quality: MISSING for an empty cell, BAD for one with no number. None if all are good."""
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            numbers = cells.cast(pl.Float64)
            empty = numbers.is_null()
        else:
            numbers, empty = self._from_text(cells.cast(pl.String), lines, states)
        values = numbers.to_numpy()
        known = np.isfinite(values)
        if known.all():
            return values, None
        quality = np.where(known, Quality.GOOD, np.where(empty.to_numpy(), Quality.MISSING, Quality.BAD))
        return np.where(known, values, np.nan), quality.astype(np.uint8)

    def _from_text(self, text: pl.Series, lines: pl.Series, states: Mapping[str, float]) -> tuple[pl.Series, pl.Series]:
        if self.mark == "point":
            numbers = text.cast(pl.Float64, strict=False)
        elif self.mark == "comma" and not text.str.contains(".", literal=True).any():
            numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        else:
            numbers = text.cast(pl.Int64, strict=False).cast(pl.Float64)
        empty = text.is_null()
        rest = (numbers.is_null() & ~empty).arg_true()
        if len(rest):
            cells = text.gather(rest).str.strip_chars().str.strip_chars('"')
            numbers = numbers.scatter(rest, self._spelled(cells, lines.gather(rest), states))
            empty = empty.scatter(rest, cells == "")
        return numbers, empty

    def _spelled(self, cells: pl.Series, lines: pl.Series, states: Mapping[str, float]) -> pl.Series:
        distinct = cells.unique(maintain_order=True)
        if distinct.str.contains(r"\d").any():
            numbers = self._figures(distinct, cells, lines)
        else:
            numbers = pl.Series(dtype=pl.Float64).extend_constant(None, len(distinct))
        known = _STATES | {folded(word): value for word, value in states.items()}
        if len(words := numbers.is_null().arg_true()):
            meanings = [known.get(folded(word)) for word in distinct.gather(words)]
            numbers = numbers.scatter(words, pl.Series(meanings, dtype=pl.Float64))
        result = cells.replace_strict(distinct, numbers, return_dtype=pl.Float64)
        if result.null_count():
            unread = Counter(cells.filter(result.is_null()).to_list())
            self.words.update({word[:40]: count for word, count in unread.most_common(_MOST_WORDS) if word})
        return result

    def _figures(self, distinct: pl.Series, cells: pl.Series, lines: pl.Series) -> pl.Series:
        tidy = _tidy(distinct)
        if self.mark is None and not self._mixed:
            self.mark = _mark_shown(tidy)
        point, comma = _as_number(tidy, "point"), _as_number(tidy, "comma")
        unclear = (point != comma).fill_null(False)
        if self._points_are_plain:
            unclear &= tidy.str.contains(",", literal=True)
        if self.mark is None and unclear.any():
            cell = distinct.filter(unclear)[0]
            raise UserError(
                f"{self._place} line {lines.filter(cells == cell)[0]}: {cell} could have decimals or be thousands. "
                "Say which mark the decimals follow with --decimal point or --decimal comma."
            )
        return comma.fill_null(point) if self.mark == "comma" else point.fill_null(comma)


def _tidy(cells: pl.Series) -> pl.Series:
    """Takes off what spreadsheets put around and inside a number."""
    return (
        cells.str.normalize("NFKC")
        .str.replace_all("[−–]", "-")
        .str.replace(r"""^(?:'|="?)|\s*%$""", "")
        .str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
        .str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
        .str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-$1$2")
    )


def _as_number(cells: pl.Series, mark: DecimalMark) -> pl.Series:
    grouping = "," if mark == "point" else "."
    plain = cells.str.replace_all(grouping, "", literal=True).str.replace(",", ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~cells.str.contains(_SPELLINGS[mark]), None)


def _evidence(cells: pl.Series) -> tuple[int, int]:
    """How many cells make sense only with a decimal point, and only with a decimal comma."""
    point, comma = _as_number(cells, "point").is_not_null(), _as_number(cells, "comma").is_not_null()
    return int((point & ~comma).sum()), int((comma & ~point).sum())


def _mark_shown(cells: pl.Series) -> DecimalMark | None:
    points, commas = _evidence(cells)
    return "point" if points > 10 * commas else "comma" if commas > 10 * points else None
