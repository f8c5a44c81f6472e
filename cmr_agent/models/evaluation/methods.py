"""What can be compared. A method gets healthy runs and unlabelled test runs, and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

from cmr_agent.domain.detector_settings import PUBLISHED_SCORES, DetectorSettings, Preset
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Progress
from cmr_agent.models.detector import load
from cmr_agent.models.evaluation.deep import BASELINES, deep_scores
from cmr_agent.models.evaluation.judge import Verdicts
from cmr_agent.models.fit import fit
from cmr_agent.models.replay import replay
lazy from cmr_agent.models.evaluation.classic import classic_scores


@dataclass(frozen=True)
class Task:
    healthy: Sequence[Run]
    tested: Sequence[Run]
    spec: StageSpec
    seed: int
    progress: Progress


@dataclass(frozen=True)
class Method:
    """One fit, which may give several named results."""

    name: str
    group: str
    run: Callable[[Task], dict[str, Verdicts]]
    seeded: bool = True


def methods_of(group: str, settings: DetectorSettings, preset: Preset | None) -> list[Method]:
    """`preset` holds the paper's settings for the data, if it has any."""
    match group:
        case "detector":
            variants = [("detector", settings)]
        case "paper":
            presets: list[Preset] = [preset] if preset else ["paderborn", "zema", "swat"]
            variants = [(f"preset {each}", replace(settings, preset=each)) for each in presets]
        case "ablations":
            variants = list(ablations(settings))
        case "deep":
            return [Method(name, group, partial(_deep, name, settings)) for name in BASELINES]
        case "classic" if find_spec("sklearn"):
            return [Method("classic baselines", group, _classic, seeded=False)]
        case "classic":
            raise UserError("The classic baselines need scikit-learn: pip install scikit-learn")
        case _:
            raise ValueError(f"Unknown group {group!r}")
    return [Method(name, group, partial(_detector, name, variant)) for name, variant in variants]


def ablations(settings: DetectorSettings) -> Iterator[tuple[str, DetectorSettings]]:
    """The same settings with one part taken away at a time."""
    recipe = settings.recipe
    for score in recipe.scores if len(recipe.scores) > 1 else ():
        yield f"without {score}", replace(settings, scores=tuple(each for each in recipe.scores if each != score))
    if recipe.memory:
        yield "without memory", replace(settings, memory=0.0)
    yield "without Mamba", replace(settings, mamba=False)
    if set(recipe.scores) - set(PUBLISHED_SCORES):
        yield "without causes", replace(settings, causal=False)
    if set(recipe.scores) & set(PUBLISHED_SCORES) and recipe.gamma and recipe.alpha_x + recipe.alpha_y:
        yield "without mechanism loss", replace(settings, gamma=0.0)


def _detector(name: str, settings: DetectorSettings, task: Task) -> dict[str, Verdicts]:
    model = fit(task.healthy, task.spec, replace(settings, seed=task.seed), task.progress)
    result = replay(load(model), task.tested)
    return {name: Verdicts(result.score, result.alarm)}


def _deep(name: str, settings: DetectorSettings, task: Task) -> dict[str, Verdicts]:
    scores = deep_scores(name, task.healthy, task.tested, task.spec, replace(settings, seed=task.seed), task.progress)
    return {each: Verdicts(score) for each, score in scores.items()}


def _classic(task: Task) -> dict[str, Verdicts]:
    return {name: Verdicts(score) for name, score in classic_scores(task.healthy, task.tested, task.spec).items()}
