"""The Paderborn KAt bearings: vibration from two phase currents at 64 kHz, tested on bearings never seen."""

import re
from collections import defaultdict
from fnmatch import fnmatch
from fractions import Fraction
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat
from tqdm import tqdm

from cmr_agent.adapters.datasets.common import run_at
from cmr_agent.domain.benchmark import HEALTHY, Benchmark, Split, Trial
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run

_CURRENTS = ("phase_current_1", "phase_current_2")
SPEC = StageSpec(
    "Paderborn",
    _CURRENTS,
    ("vibration_1",),
    Fraction(1, 64_000),
    window=32_768,
    stride=16_384,
    quantities=dict.fromkeys(_CURRENTS, "current"),
)

_FILE = re.compile(r"N\d\d_M\d\d_F\d\d_(K[0AIB]\d\d)_\d+\.mat")
_ARTIFICIAL = {"KA01", "KA03", "KA05", "KA06", "KA07", "KA08", "KA09", "KI01", "KI03", "KI05", "KI07", "KI08"}
_SLOTS_APART = 60 * 64_000


def find(folder: Path) -> dict[Path, str]:
    """Each recording's bearing."""
    paths = sorted([*folder.glob("*.mat"), *folder.glob("*/*.mat"), *folder.glob("*/*/*.mat")])
    return {path: name[1] for path in paths if (name := _FILE.fullmatch(path.name))}


def load(folder: Path, match: str = "*") -> Benchmark:
    files = {path: bearing for path, bearing in find(folder).items() if fnmatch(path.name, match)}
    runs: dict[str, list[Run]] = defaultdict(list)
    notes = []
    for number, (path, bearing) in enumerate(tqdm(files.items(), "Reading", unit="file", leave=False, disable=None)):
        try:
            runs[bearing] += [run_at(number * _SLOTS_APART, _channels(path), SPEC.period)]
        except UserError as error:
            notes.append(f"Skipped {path.name}: {error}")
    sound = sorted(bearing for bearing in runs if runs[bearing] and bearing.startswith("K0"))
    damaged = dict(enumerate(sorted(each for each in runs if runs[each] and each not in sound), HEALTHY + 1))
    if len(sound) < 3 or not damaged:
        raise UserError(
            f"{folder} has readable files matching {match} of {len(sound)} healthy bearings (K001 to K006) and "
            f"{len(damaged)} damaged ones; it needs at least 3 and 1. {' '.join(notes[:1])}".strip()
        )
    faulty = [Trial.throughout(run, fault) for fault, bearing in damaged.items() for run in runs[bearing]]
    splits = [
        Split(
            [run for bearing in sound if bearing not in held for run in runs[bearing]],
            [Trial.throughout(run, HEALTHY) for bearing in held for run in runs[bearing]] + faulty,
        )
        for held in combinations(sound, 2)
    ]
    subsets = {
        "artificial": [fault for fault, bearing in damaged.items() if bearing in _ARTIFICIAL],
        "real": [fault for fault, bearing in damaged.items() if bearing not in _ARTIFICIAL],
    }
    return Benchmark(SPEC.name, SPEC, splits, "window", subsets, preset="paderborn", notes=notes)


def _channels(path: Path) -> NDArray[np.float64]:
    try:
        (recording,) = (value for key, value in loadmat(path, simplify_cells=True).items() if not key.startswith("__"))
        signals = {channel["Name"]: channel["Data"] for channel in recording["Y"]}
        length = min(len(signals[tag]) for tag in SPEC.channels)
        values = np.array([signals[tag][:length] for tag in SPEC.channels], float)
    except KeyError as error:
        raise UserError(f"it has no {error}.") from None
    except Exception as error:  # scipy raises many kinds, and one of the published files is known to be damaged
        raise UserError(f"it cannot be read ({error}).") from None
    if length < SPEC.window or not np.isfinite(values).all():
        raise UserError("it is shorter than a window, or has missing values.")
    return values
