"""Loading a stage's model, and fitting its first one."""

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.stage import Condition, StageSpec


def load_active(store: ModelStore, spec: StageSpec, device: str = "auto") -> tuple[int, Detector] | None:
    """None while the stage has no model. Raises UserError if it is damaged or was fitted under another spec."""
    version = store.active(spec.name)
    return None if version is None else (version, load_version(store, spec, version, device))


def load_version(store: ModelStore, spec: StageSpec, version: int, device: str = "auto") -> Detector:
    data = store.read(spec.name, version)
    from cmr_agent.models.detector import load

    try:
        detector: Detector = load(data, device)
    except UserError as error:
        raise UserError(f"{store.path(spec.name, version)}: {error}") from None
    if changes := spec_changes(detector.spec, spec):
        raise UserError(
            f"Model version {version} of stage {spec.name} was fitted under other settings: {'; '.join(changes)}. "
            f"Put them back, or run `cmr-agent calibrate --stage {spec.name}`."
        )
    return detector


def spec_changes(fitted: StageSpec, configured: StageSpec) -> list[str]:
    before, after = _settings(fitted), _settings(configured)
    return [f"{key} was {before[key]}, now {after[key]}" for key in before if before[key] != after[key]]


def _settings(spec: StageSpec) -> dict[str, str]:
    def condition(given: Condition | None) -> str:
        return f"{given.tag} above {float(given.above)}" if given else "not set"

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
