"""SWaT, December 2015: trained on the normal recording, tested on the one with attacks."""

import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cmr_agent.adapters.datasets.common import stealthy_faults
from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.reader import read_files
from cmr_agent.config.tags import TagSettings
from cmr_agent.domain.benchmark import Benchmark, Split, Trial
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windowing import healthy_runs
from cmr_agent.domain.windows import Run

_TAGS = """
    FIT101 LIT101 MV101 P101 P102
    AIT201 AIT202 AIT203 FIT201 MV201 P201 P202 P203 P204 P205 P206
    DPIT301 FIT301 LIT301 MV301 MV302 MV303 MV304 P301 P302
    AIT401 AIT402 FIT401 LIT401 P401 P402 P403 P404 UV401
    AIT501 AIT502 AIT503 AIT504 FIT501 FIT502 FIT503 FIT504 P501 P502 PIT501 PIT502 PIT503
    FIT601 P601 P602 P603
"""
_SENSORS = {tag: tag[:-3] for tag in _TAGS.split() if tag[:-3].endswith("IT")}
_ACTUATORS = tuple(tag for tag in _TAGS.split() if tag not in _SENSORS)
SPEC = StageSpec("SWaT", _ACTUATORS, tuple(_SENSORS), Fraction(1), window=256, stride=128, quantities=_SENSORS)

_LABEL = "Normal/Attack"
_STATES = {"Normal": 0, "Attack": 1, "A ttack": 1}  # the last is a typing error in the published file


def find(folder: Path, kind: str) -> Path | None:
    """The newest version, as CSV if there is one, which reads faster."""
    name = re.compile(rf"swat.*{kind}.*\.(csv|xlsx)", re.IGNORECASE)
    paths = [path for path in sorted(folder.iterdir()) if name.fullmatch(path.name)]
    return max(paths, key=lambda path: (path.stem.lower(), path.suffix.lower() == ".csv"), default=None)


def load(folder: Path) -> Benchmark:
    normal, attack = find(folder, "normal"), find(folder, "attack")
    if not (normal and attack):
        raise UserError(f"{folder} needs both SWaT_Dataset_Normal_v1 and SWaT_Dataset_Attack_v0, as .xlsx or .csv.")
    notes = [f"Trained on {normal.name} and tested on {attack.name}."]
    healthy, trials, attacks = _runs(normal, SPEC, notes), [], 0
    for run in _runs(attack, replace(SPEC, context=(_LABEL,)), notes):
        attacked = run.values[-1] > 0
        numbers = attacks + np.cumsum(np.diff(attacked.astype(np.int8), prepend=0) > 0)
        trials.append(Trial(replace(run, values=run.values[:-1]), (numbers * attacked).astype(np.int32)))
        attacks = numbers[-1]
    split = Split(healthy, trials)
    stealthy = stealthy_faults(split, SPEC)
    notes.append(f"Stealthy attacks: {len(stealthy)} of {attacks}.")
    return Benchmark(SPEC.name, SPEC, [split], "window", {"stealthy": stealthy}, True, "swat", notes)


def _runs(path: Path, spec: StageSpec, notes: list[str]) -> list[Run]:
    options = ReadOptions(timezone="UTC", date_order="dmy", rows="regular")
    with (
        tqdm(desc="Reading", total=path.stat().st_size, unit="B", unit_scale=True, leave=False, disable=None) as bar,
        read_files([path], spec.tags, options, {_LABEL: TagSettings(states=_STATES)}, advance=bar.update) as recording,
    ):
        notes += recording.notes
        if runs := healthy_runs(recording.frames(spec.tags, spec.period), spec):
            return runs
    raise UserError(f"{path} has no unbroken {spec.window} rows a second apart with a value for every tag.")
