"""Quality columns: words, OPC codes, and the codes of AVEVA and Siemens logs."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.adapters.files.names import folded
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Quality

_GOOD = re.compile(r"good|ok$|valid|true$|normal$|$")
_UNCERTAIN = re.compile(r"uncertain|doubtful|questionable|suspect|substituted")
_OPC_GOOD = range(192, 220)
_OPC_UNCERTAIN = range(64, 128)
_UA_UNCERTAIN = range(0x40000000, 0x80000000)
_AVEVA_DOUBTFUL = 16
_AVEVA_INITIAL = 133  # the value in force when the query's period began


def is_quality_word(cell: str) -> bool:
    return cell.lower().startswith(("good", "bad", "uncertain"))


class QualityColumn:
    """Historians disagree on whether 0 is good or bad, so the first codes seen must show which it is."""

    def __init__(self, place: str, good: int | None) -> None:
        self._place, self._good, self._stated = place, good, good is not None

    def read(self, cells: pl.Series) -> NDArray[np.uint8]:
        text = cells.cast(pl.String).fill_null("")
        words = {cell: folded(cell).strip('"') for cell in text.unique()}
        codes = {cell: code for cell, word in words.items() if (code := _code(word)) is not None}
        if codes:
            self._settle(set(codes.values()))
        table = {cell: int(self._of_code(codes[cell]) if cell in codes else _of_word(words[cell])) for cell in words}
        return text.replace_strict(table, return_dtype=pl.UInt8).to_numpy()

    def _settle(self, codes: Collection[int]) -> None:
        if self._stated:
            return
        opc = any(code in _OPC_GOOD for code in codes)
        if self._good is None:
            if opc:
                self._good = _OPC_GOOD[0]
            elif 0 in codes and all(code == 0 or code >= _UA_UNCERTAIN[0] for code in codes):
                self._good = 0
            elif set(codes) == {1}:
                self._good = 1
        if self._good is None or (self._good == 0 and (opc or 1 in codes)):
            listed = ", ".join(map(str, sorted(codes)[:8]))
            raise UserError(f"{self._place} holds the codes {listed}. Say which is good with --good-quality CODE.")

    def _of_code(self, code: int) -> Quality:
        if self._good in _OPC_GOOD:
            return Quality.GOOD if code in _OPC_GOOD else Quality.UNCERTAIN if code in _OPC_UNCERTAIN else Quality.BAD
        if code == self._good or (self._good == 0 and code == _AVEVA_INITIAL):
            return Quality.GOOD
        doubtful = self._good == 0 and (code == _AVEVA_DOUBTFUL or code in _UA_UNCERTAIN)
        return Quality.UNCERTAIN if doubtful else Quality.BAD


def _code(word: str) -> int | None:
    if re.fullmatch(r"0x[0-9a-f]{1,8}", word):
        return int(word, 16)
    match = re.fullmatch(r"\+?(-?\d{1,10})(?:[.,]0*)?", word)
    return int(match[1]) if match else None


def _of_word(word: str) -> Quality:
    return Quality.GOOD if _GOOD.match(word) else Quality.UNCERTAIN if _UNCERTAIN.match(word) else Quality.BAD
