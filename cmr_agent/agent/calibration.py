"""Loading a stage's model, and fitting one on data that a person chose."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from importlib import import_module

lazy from tqdm import tqdm

from cmr_agent.adapters.model_store import ModelStore, Version
from cmr_agent.agent.ids import new_id
from cmr_agent.agent.refit.sampling import periods_of, reference_sample, require_enough, sample_frames
from cmr_agent.config.schema import Config
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import ModelAction, ModelEvent
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.stage import Condition, StageSpec, Trigger
from cmr_agent.domain.time import Clock
from cmr_agent.domain.windows import Run
lazy from cmr_agent.models.detector import load
lazy from cmr_agent.models.fit import fit
lazy from cmr_agent.models.model import read_model


@dataclass(frozen=True)
class Calibrated:
    version: int
    report: str
    event: ModelEvent  # for the caller to commit


def healthy_sample(config: Config, stage: str, frames: Iterable[Frame], origin: str = "the data") -> list[Run]:
    """What a calibration learns from. Raises UserError, saying why, if there is too little."""
    spec, learn_uncertain = config.spec(stage), config.stage(stage).uncertain == "learn"
    runs, tally = sample_frames(frames, spec, config.refit.calibration_max_values, learn_uncertain=learn_uncertain)
    require_enough(tally, spec, origin, learn_uncertain=learn_uncertain)
    return runs


def calibrate(
    config: Config,
    stage: str,
    runs: list[Run],
    executor: Executor | None = None,
    *,
    user: str | None = None,
    origin: str = "",
    show_progress: bool = False,
    clock: Clock = time.time_ns,
) -> Calibrated:
    """Fits a model, in this process if there is no executor, and makes it the active and approved one."""
    spec = config.spec(stage)
    work = (runs, spec, config.stage(stage).detector, show_progress)
    model = executor.submit(fit_model, *work).result() if executor else fit_model(*work)
    store = ModelStore(config.state_dir, config.refit.keep_versions)
    about = describe_model(model, Version(clock(), "calibrate", user, periods=periods_of(runs)))
    about = store.describe(stage, store.add(stage, model, about, sample=reference_sample(runs, spec)))
    reason = f"Fitted on {origin}" if origin else ""
    return Calibrated(about.number, report_text(model), version_event(stage, about, ModelAction.APPROVED, reason))


def warm_up() -> None:
    """Has a worker import torch while the data is still being read."""
    import_module("cmr_agent.models.fit")


def fit_model(runs: list[Run], spec: StageSpec, settings: DetectorSettings, show_progress: bool = False) -> bytes:
    """Runs in the executor."""
    layout = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leak
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None if show_progress else True) as bar:

        def progress(fraction: float, step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update(min(fraction, 1) - bar.n)

        return fit(runs, spec, settings, progress)


def describe_model(model: bytes, about: Version) -> Version:
    stored = read_model(model)
    details = {"threshold": stored.limits.threshold, "provisional": stored.limits.provisional}
    return replace(about, details=details | {"report": stored.report.as_dict()} | about.details)


def report_text(model: bytes) -> str:
    return read_model(model).report.text()


def version_event(stage: str, about: Version, action: ModelAction, reason: str) -> ModelEvent:
    return ModelEvent(
        new_id(),
        stage,
        about.created,
        action,
        about.number,
        about.job,
        reason,
        about.user,
        about.periods,
        about.details,
    )


def load_active(store: ModelStore, spec: StageSpec, device: str = "auto") -> tuple[int, Detector] | None:
    """None while the stage has no model. Raises UserError if it is damaged or was fitted under another spec."""
    version = store.active(spec.name)
    if version is None:
        return None
    model = read_version(store, spec, version)
    return version, load(model, device)


def read_version(store: ModelStore, spec: StageSpec, version: int) -> bytes:
    """A stored model that is whole and fits the stage as it is configured now."""
    model = store.read(spec.name, version)
    try:
        fitted = read_model(model).spec
    except UserError as error:
        raise UserError(f"{store.path(spec.name, version)}: {error}") from None
    if changes := spec_changes(fitted, spec):
        raise UserError(
            f"Model version {version} of stage {spec.name} was fitted under other settings: {'; '.join(changes)}. "
            f"Put them back, or run `cmr-agent calibrate --stage {spec.name}`."
        )
    return model


def spec_changes(fitted: StageSpec, configured: StageSpec) -> list[str]:
    before, after = _settings(fitted), _settings(configured)
    return [f"{key} was {before[key]}, now {after[key]}" for key in before if before[key] != after[key]]


def _settings(spec: StageSpec) -> dict[str, str]:
    def condition(given: Condition | Trigger | None) -> str:
        return str(asdict(given) | {"above": float(given.above)}) if given else "not set"

    return {
        "causes": str(list(spec.causes)),
        "effects": str(list(spec.effects)),
        "context": str(list(spec.context)),
        "period_s": str(spec.period),
        "window": str(spec.window),
        "stride": str(spec.stride),
        "quantity": str(dict(sorted(spec.quantities.items()))),
        "running": condition(spec.running),
        "trigger": condition(spec.trigger),
    }
