"""From the bytes of replies to numbers, for all tags at once."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from cmr_agent.config.modbus import ModbusTag, OrderName


def byte_positions(tag: ModbusTag) -> list[int]:
    """Where a tag's bytes lie among its registers, least significant first, padded to eight."""
    words = range(tag.width) if tag.byte_order in ("CDAB", "DCBA") else reversed(range(tag.width))
    within = (0, 1) if tag.byte_order in ("BADC", "DCBA") else (1, 0)
    return [2 * word + byte for word in words for byte in within] + [0] * (8 - 2 * tag.width)


def as_index(rows: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """A slice where the rows are consecutive, as they mostly are, because that is much quicker."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows


class Decoder:
    """`raw` has a row of eight bytes per tag, as `byte_positions` orders them. A coil is the first byte."""

    def __init__(self, tags: Sequence[ModbusTag]) -> None:
        self._tags = tags
        self.raw = np.zeros((len(tags), 8), np.uint8)
        self._masks = np.array([2 ** (16 * tag.width) - 1 for tag in tags], np.uint64)
        kinds = np.array(["bit" if tag.bit is not None else tag.type for tag in tags])
        self._kinds = [
            (kind == "bit", as_index(np.flatnonzero(kinds == kind)), self._seen_as("uint64" if kind == "bit" else kind))
            for kind in sorted(set(kinds.tolist()))
        ]
        self._scaled = any(tag.scale != 1 or tag.offset for tag in tags)
        self._shifts = np.array([tag.bit for tag in tags if tag.bit is not None], np.uint64)
        self._scale = np.array([tag.scale for tag in tags])
        self._offset = np.array([tag.offset for tag in tags])
        largest = np.finfo(np.float32).max  # windows are single precision
        self._min = np.array([-largest if tag.min is None else tag.min for tag in tags], np.float64)
        self._max = np.array([largest if tag.max is None else tag.max for tag in tags], np.float64)
        # Rounding must not push a reading that is exactly at a limit beyond it.
        slack = np.array([1e-7 if tag.type == "float32" else 1e-15 for tag in tags])
        self._min -= slack * np.abs(self._min)
        self._max += slack * np.abs(self._max)
        coded = [(row, pattern) for row, tag in enumerate(tags) for pattern in tag.no_value_patterns()]
        self._coded_rows = np.array([row for row, _ in coded], np.intp)
        self._codes = np.array([pattern for _, pattern in coded], np.uint64)

    def decode(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each tag's value, and whether it is a valid one."""
        values = np.empty(len(self.raw))
        with np.errstate(all="ignore"):
            for one_bit, rows, numbers in self._kinds:
                values[rows] = numbers[rows] >> self._shifts & 1 if one_bit else numbers[rows]
            if self._scaled:
                values = values * self._scale + self._offset
        valid = (values >= self._min) & (values <= self._max)
        if len(self._codes):
            valid[self._coded_rows[self._patterns(self._coded_rows) == self._codes]] = False
        return values, valid

    def why_invalid(self, row: int, value: float) -> str:
        tag = self._tags[row]
        words = f"raw words {self.words(row)}"
        if int(self._patterns(np.array([row]))[0]) in tag.no_value_patterns():
            return f'the device sends its "no value" code ({words})'
        if tag.min is not None and value < tag.min:
            fault = f"{value:.6g} is below min = {tag.min:g}"
        elif tag.max is not None and value > tag.max:
            fault = f"{value:.6g} is above max = {tag.max:g}"
        else:
            fault = f"{value:.6g} is not a usable number"
        return f'{fault} ({words} as {tag.type}, byte_order = "{tag.byte_order}")'

    def words(self, row: int) -> str:
        """The tag's registers as they came, in hexadecimal."""
        return self._wire_bytes(row).tobytes().hex(" ", 2).upper()

    def under_every_order(self, row: int) -> dict[str, float]:
        tag = self._tags[row]
        orders = get_args(OrderName)
        variants = [tag.model_copy(update={"byte_order": order}) for order in orders]
        decoder = Decoder(variants)
        decoder.raw[:] = self._wire_bytes(row)[[byte_positions(variant) for variant in variants]]
        return dict(zip(orders, decoder.decode()[0].tolist(), strict=True))

    def _seen_as(self, kind: str) -> NDArray[Any]:
        return self.raw.view(np.dtype(kind).newbyteorder("<"))[:, 0]

    def _wire_bytes(self, row: int) -> NDArray[np.uint8]:
        tag = self._tags[row]
        in_order: NDArray[np.uint8] = self.raw[row, np.argsort(byte_positions(tag)[: 2 * tag.width])]
        return in_order

    def _patterns(self, rows: NDArray[np.intp]) -> NDArray[np.uint64]:
        patterns: NDArray[np.uint64] = self._seen_as("uint64")[rows] & self._masks[rows]
        return patterns
