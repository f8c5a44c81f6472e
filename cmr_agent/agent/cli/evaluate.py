"""`cmr-agent evaluate`."""

import json
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
lazy from tqdm import tqdm

from cmr_agent.agent.cli.options import json_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.tables import printable, table
lazy from cmr_agent.adapters.datasets.layouts import find_loader
lazy from cmr_agent.config.load import load_config, parse_config
lazy from cmr_agent.domain.benchmark import Benchmark
lazy from cmr_agent.domain.detector_settings import DetectorSettings
lazy from cmr_agent.models.evaluation.compare import Result, compare, error_ratios
lazy from cmr_agent.models.evaluation.methods import methods_of

_GROUPS = ("detector", "paper", "ablations", "classic", "deep")


@click.command("evaluate")
@click.argument("folders", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--methods",
    "groups",
    default="detector",
    show_default=True,
    metavar="LIST",
    help=f"Any of {', '.join(_GROUPS)}, with commas between, or all.",
)
@click.option("--seeds", type=click.IntRange(1, 100), help="Fits per split. Default: 3, or 1 with several splits.")
@click.option("--splits", type=click.IntRange(1), help="Run only this many of Paderborn's 15 splits.")
@click.option("--match", default="*", metavar="PATTERN", help="Read only these Paderborn files, like 'N15_M07_F10_*'.")
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="A [detector] setting. May be repeated.")
@click.option("--config", "config_path", type=click.Path(path_type=Path), help="Start from this file's [detector].")
@json_option
def command(
    folders: tuple[Path, ...],
    groups: str,
    seeds: int | None,
    splits: int | None,
    match: str,
    changes: tuple[str, ...],
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Measure the detector, and baselines, on labelled data.

    Each folder is a case (case.json and three Parquet files), or your own copy of Paderborn, ZeMA or SWaT as published.
    """
    chosen, settings = _groups(groups), _settings(config_path, changes)
    loaders = [find_loader(folder, match) for folder in folders]

    results: list[Result] = []
    names = Counter[str]()
    for load in loaders:
        benchmark = load()
        names[benchmark.name] += 1
        name = benchmark.name + (f" ({names[benchmark.name]})" if names[benchmark.name] > 1 else "")
        count = seeds or (3 if len(benchmark.splits) == 1 else 1)
        found = _run(replace(benchmark, name=name, splits=benchmark.splits[:splits]), chosen, settings, count)
        results += found
        if not as_json:
            click.echo(f"{printable(name)}\n{_table(found)}\n")
    _sum_up(results, as_json)


def _groups(text: str) -> Sequence[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in (*_GROUPS, "all")]:
        raise UserError(f"--methods has no {unknown[0]!r}. Choose from {', '.join(_GROUPS)}, or all.")
    return _GROUPS if "all" in names else names


def _settings(config_path: Path | None, changes: Sequence[str]) -> DetectorSettings:
    values = asdict(load_config(config_path).detector) if config_path else {}
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise UserError(f"--set {change} needs a value, like --set steps=100.")
        values[key.strip()] = _value(text)
    return parse_config({"detector": values}, Path(), "--set").detector


def _value(text: str) -> Any:
    """As in TOML, but a word needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def _run(benchmark: Benchmark, groups: Sequence[str], settings: DetectorSettings, seeds: int) -> list[Result]:
    methods = [method for group in groups for method in methods_of(group, settings, benchmark.preset)]
    for note in benchmark.notes:
        click.echo(printable(note), err=True)
    layout = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None, miniters=0) as bar:

        def progress(fraction: float, step: str) -> None:
            bar.set_description(printable(step), refresh=False)
            bar.update(min(fraction, 1) - bar.n)

        return compare(benchmark, methods, range(settings.seed, settings.seed + seeds), progress)


def _table(results: Sequence[Result]) -> str:
    keys = list(dict.fromkeys(key for result in results for key in result.mean))[1:]

    def cell(key: str, value: float | None) -> str | None:
        return None if value is None else f"{value:.1%}" if key.endswith("alarm") else f"{value:.4f}"

    header = ["method", "runs", "AUROC", "±", *(key.removeprefix("auroc_").replace("_", " ") for key in keys)]
    rows = (
        [each.method, len(each.runs), cell("", each.mean["auroc"]), cell("", each.deviation)]
        + [cell(key, each.mean.get(key)) for key in keys]
        for each in results
    )
    return table(header, rows)


def _sum_up(results: Sequence[Result], as_json: bool) -> None:
    ratios = error_ratios(results)
    if as_json:
        rows = [vars(each) | {"mean": each.mean, "deviation": each.deviation} for each in results]
        click.echo(json.dumps({"results": rows, "error_ratios": ratios}, indent=1))
    elif ratios:
        ranked = sorted(ratios.items(), key=lambda item: item[1])
        click.echo(table(["method", "error against the best classic"], ([name, f"{x:.2f}"] for name, x in ranked)))
