"""A case folder: case.json, healthy.parquet, test.parquet and labels.parquet."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import ValidationError

from cmr_agent.adapters.datasets.common import run_at, stealthy_faults
from cmr_agent.adapters.files.tables import library_errors
from cmr_agent.config.stages import StageSettings
from cmr_agent.domain.benchmark import Benchmark, Split, Trial
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.slots import slot_for
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import nanos
from cmr_agent.domain.windows import Run

_KEYS = {"causes", "effects", "context", "period_s", "window", "stride", "unit", "hard"}


class _Case(StageSettings):
    unit: Literal["row", "segment"]
    hard: tuple[str, ...] = ()


def load(folder: Path) -> Benchmark:
    case = _read_case(folder / "case.json")
    stride = case.stride or case.window // 2
    spec = StageSpec(folder.resolve().name, case.causes, case.effects, case.period_s, case.window, stride, case.context)
    trials, names = _trials(folder, spec)
    if unknown := set(case.hard) - set(names[1:]):
        raise UserError(f"{folder / 'case.json'} lists {min(unknown)} as hard, but labels.parquet has no such fault.")
    split = Split(_healthy(folder / "healthy.parquet", spec), trials)
    subsets = {"hard": [names.index(name) for name in case.hard], "stealthy": stealthy_faults(split, spec)}
    return Benchmark(spec.name, spec, [split], case.unit, subsets)


def _read_case(path: Path) -> _Case:
    try:
        case = _Case.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, problem['loc']))} {problem['msg']}.") from None
    if extra := case.model_fields_set - _KEYS:
        raise UserError(f"{path}: {min(extra)} does not apply to a case; remove it.")
    return case


def _healthy(path: Path, spec: StageSpec) -> list[Run]:
    time, values = _samples(path, spec)
    whole = np.isfinite(values).all(axis=0)
    time, values = time[whole], values[:, whole]
    spans = _spans(_jumps(time, spec), spec, path)
    return [run_at(slot_for(time[first], spec.period), values[:, first:end], spec.period) for first, end in spans]


def _trials(folder: Path, spec: StageSpec) -> tuple[list[Trial], list[str]]:
    """With the faults' names by number."""
    path = folder / "test.parquet"
    time, values = _samples(path, spec)
    label_time, labels = _table(folder / "labels.parquet", ["segment", "fault"])
    if not np.array_equal(time, label_time):
        raise UserError(f"{folder}: labels.parquet must have one row for each row of test.parquet, at the same time.")
    if not (whole := np.isfinite(values).all(axis=1)).all():
        raise UserError(f"{path} has missing values for {spec.channels[whole.argmin()]}. Drop or fill those rows.")
    new_segment = np.diff(labels["segment"].rle_id().to_numpy()) > 0
    if (_jumps(time, spec) & ~new_segment).any():
        raise UserError(f"{path} has a jump in time inside a segment. Start a new segment at each jump.")
    text = labels["fault"].cast(pl.String).fill_null("")
    names = sorted({"", *text.unique()})
    faults = text.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
    trials = [
        Trial(run_at(slot_for(time[first], spec.period), values[:, first:end], spec.period), faults[first:end])
        for first, end in _spans(new_segment, spec, path)
    ]
    return trials, names


def _jumps(time: NDArray[np.int64], spec: StageSpec) -> NDArray[np.bool_]:
    return np.diff(time) > 1.5 * nanos(spec.period)


def _spans(cuts: NDArray[np.bool_], spec: StageSpec, path: Path) -> list[tuple[int, int]]:
    edges = [0, *(np.flatnonzero(cuts) + 1).tolist(), len(cuts) + 1]
    if spans := [(first, end) for first, end in pairwise(edges) if end - first >= spec.window]:
        return spans
    raise UserError(f"{path} has no unbroken window of {spec.window} rows. Check period_s and window in case.json.")


def _samples(path: Path, spec: StageSpec) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    time, table = _table(path, spec.channels)
    with library_errors(str(path)):
        return time, np.ascontiguousarray(table.cast(pl.Float32).to_numpy().T)


def _table(path: Path, columns: Sequence[str]) -> tuple[NDArray[np.int64], pl.DataFrame]:
    with library_errors(str(path)), path.open("rb") as file:
        table = pl.read_parquet(file)
    for column in ("timestamp", *columns):
        if column not in table:
            raise UserError(f"{path} has no column {column}.")
    if table["timestamp"].dtype != pl.Datetime or table["timestamp"].has_nulls():
        raise UserError(f"{path}: timestamp must be a column of dates and times with none missing.")
    table = table.sort("timestamp", maintain_order=True)
    return table["timestamp"].dt.epoch("ns").to_numpy(), table[list(columns)]
