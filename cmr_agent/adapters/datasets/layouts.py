"""Tells from a folder's files which data set it holds."""

from collections.abc import Callable
from pathlib import Path

from cmr_agent.adapters.datasets import case, paderborn, swat, zema
from cmr_agent.domain.benchmark import Benchmark
from cmr_agent.domain.errors import UserError


def find_loader(folder: Path, match: str = "*") -> Callable[[], Benchmark]:
    """Quick, so that a wrong folder is refused before any long work. `match` narrows Paderborn's files."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder that holds the data set.")
    if (folder / "case.json").exists():
        return lambda: case.load(folder)
    if (folder / "profile.txt").exists():
        return lambda: zema.load(folder)
    if swat.find(folder, "normal") or swat.find(folder, "attack"):
        return lambda: swat.load(folder)
    if paderborn.find(folder):
        return lambda: paderborn.load(folder, match)
    raise UserError(
        f"{folder} holds no known data set. Expected case.json (a case), profile.txt (ZeMA), "
        "SWaT_Dataset_Normal_v1.xlsx or .csv (SWaT), or K001/N15_M07_F10_K001_1.mat (Paderborn)."
    )
