"""Model versions on disk: the files `models/STAGE/N.*` never change, and `state.json` says which is in use."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from cmr_agent.adapters.atomic import PARTIAL, locked, make_folder, write_atomically
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Nanos, iso

_KEPT_APPROVED = 3


class Superseded(Exception):
    """The stage's models were changed by someone else while a job ran."""


@dataclass(frozen=True)
class Version:
    """What is known of a model without loading it."""

    created: Nanos
    job: str = "calibrate"
    user: str | None = None
    parent: int | None = None  # the version whose weights it keeps and whose bank it extends
    periods: tuple[tuple[Nanos, Nanos], ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    number: int = 0
    sha256: str = ""


@dataclass(frozen=True)
class Request:
    since: Nanos
    user: str
    reason: str = ""


@dataclass(frozen=True)
class StageModels:
    latest: int = 0  # numbers are never used twice
    versions: tuple[int, ...] = ()
    activations: tuple[int, ...] = ()  # the way back for a rollback
    approvals: tuple[int, ...] = ()
    approved_at: Nanos = 0
    base: int | None = None  # what refits start from: the approved version, or a retrain since
    awaiting_approval: int | None = None
    baseline: Request | None = None  # declared, and no model approved since
    last_runs: dict[str, Nanos] = field(default_factory=dict)  # by job
    requests: dict[str, Request] = field(default_factory=dict)  # by job
    format: Literal[1] = 1

    @property
    def active(self) -> int | None:
        return self.activations[-1] if self.activations and not self.baseline else None

    @property
    def approved(self) -> int | None:
        """The reference that drift is measured from."""
        return self.approvals[-1] if self.approvals else None

    @property
    def why_inactive(self) -> str | None:
        """Words for the status of a stage whose baseline is being renewed."""
        if self.baseline is None:
            return None
        if self.awaiting_approval:
            return f"version {self.awaiting_approval}, fitted on the new baseline, awaits an engineer's approval"
        return f"collecting a new baseline since {iso(self.baseline.since)}: {self.baseline.reason}"

    @property
    def choice(self) -> tuple[object, ...]:
        """A job's result stands only while this stays the same."""
        return self.active, self.approved, self.approved_at, self.baseline

    @property
    def previous(self) -> int | None:
        """Where a rollback leads: the newest older version that was ever active."""
        return max((each for each in self.activations if each < (self.active or self.latest + 1)), default=None)

    def activating(self, version: int, *, as_base: bool) -> StageModels:
        activations = _ending_with(self.activations, version)
        return replace(self, activations=activations, base=version if as_base else self.base)

    def approving(self, version: int, time: Nanos) -> StageModels:
        state = replace(self, approvals=_ending_with(self.approvals, version), approved_at=time)
        return replace(state.activating(version, as_base=True), awaiting_approval=None, baseline=None)


_STATE = TypeAdapter(StageModels)
_VERSION = TypeAdapter(Version)
_parse_state: Callable[[bytes], StageModels] = lru_cache(maxsize=4096)(_STATE.validate_json)


class ModelStore:
    """Safe across threads and processes. Reading takes no lock and creates nothing."""

    def __init__(self, state_dir: Path, keep: int = 10) -> None:
        self._root = Path(state_dir) / "models"
        self.keep = keep

    def state(self, stage: str) -> StageModels:
        path = self._root.joinpath(stage, "state.json")
        try:
            return _parse_state(path.read_bytes())
        except FileNotFoundError:
            return StageModels()
        except ValidationError:
            raise UserError(
                f"{path} is damaged, or was written by a newer cmr-agent. "
                f"Choose a model with `cmr-agent models activate --stage {stage} VERSION`, or calibrate again."
            ) from None

    def active(self, stage: str) -> int | None:
        return self.state(stage).active

    def approved(self, stage: str) -> int | None:
        return self.state(stage).approved

    def path(self, stage: str, version: int) -> Path:
        return self._root / stage / f"{version}.model"

    def describe(self, stage: str, version: int) -> Version:
        try:
            return _VERSION.validate_json(self.path(stage, version).with_suffix(".json").read_bytes())
        except FileNotFoundError:
            kept = ", ".join(map(str, self._on_disk(stage))) or "none"
            raise UserError(f"Stage {stage} has no model version {version}. Its versions: {kept}.") from None
        except ValidationError:
            raise self.damaged(stage, version, "its description cannot be read") from None

    def versions(self, stage: str) -> list[Version]:
        """Oldest first, without any that cannot be described."""
        found = []
        for number in self.state(stage).versions:
            with suppress(UserError):
                found.append(self.describe(stage, number))
        return found

    def read(self, stage: str, version: int) -> bytes:
        expected = self.describe(stage, version).sha256
        try:
            data = self.path(stage, version).read_bytes()
        except FileNotFoundError:
            raise self.damaged(stage, version, "the file is missing") from None
        if hashlib.sha256(data).hexdigest() != expected:
            raise self.damaged(stage, version, "its checksum does not match")
        return data

    def read_sample(self, stage: str, version: int) -> bytes:
        """The healthy data that was stored with this version or its parent."""
        try:
            return self.path(stage, version).with_suffix(".sample").read_bytes()
        except FileNotFoundError:
            raise self.damaged(stage, version, "its sample of healthy data is missing") from None

    def damaged(self, stage: str, version: int, why: str) -> UserError:
        return UserError(
            f"The model {self.path(stage, version)} is damaged: {why}. Go back with "
            f"`cmr-agent models rollback --stage {stage}`, or run `cmr-agent calibrate --stage {stage}`."
        )

    def add(
        self,
        stage: str,
        model: bytes,
        about: Version,
        then: Literal["approve", "activate", "await_approval"] = "approve",
        *,
        sample: bytes | None = None,
        unchanged_since: StageModels | None = None,
    ) -> int:
        """Stores a new version. Raises Superseded if a person chose another model after `unchanged_since`."""
        with self._changing(stage) as state:
            if unchanged_since and state.choice != unchanged_since.choice:
                raise Superseded
            number = max([state.latest, *self._on_disk(stage)]) + 1
            about = replace(about, number=number, sha256=hashlib.sha256(model).hexdigest())
            self._write(stage, model, about, sample)
            state = replace(state, latest=number, versions=(*state.versions, number))
            if then == "await_approval":
                state = replace(state, awaiting_approval=number)
            elif then == "approve":
                state = state.approving(number, about.created)
            else:
                state = state.activating(number, as_base=about.parent is None)
            self._save(stage, state)
        return number

    def approve(self, stage: str, version: int, time: Nanos) -> None:
        """Makes a version both the active one and the reference."""
        with self._changing(stage) as state:
            self.read(stage, version)
            state = replace(state, versions=tuple(sorted({*state.versions, version})))
            self._save(stage, state.approving(version, time))

    def declare_baseline(self, stage: str, baseline: Request) -> None:
        """Leaves the stage with no active version until one is approved."""
        with self._changing(stage) as state:
            self._save(stage, replace(state, baseline=baseline, awaiting_approval=None))

    def request(self, stage: str, job: str, request: Request) -> None:
        """Asks for a job. The request outlasts a restart."""
        with self._changing(stage) as state:
            self._save(stage, replace(state, requests=state.requests | {job: request}))

    def note_run(self, stage: str, job: str, time: Nanos, answers: Request | None = None) -> None:
        with locked(self._root / stage):
            state = self.state(stage)
            waiting = {name: each for name, each in state.requests.items() if (name, each) != (job, answers)}
            self._save(stage, replace(state, last_runs=state.last_runs | {job: time}, requests=waiting))

    def _write(self, stage: str, model: bytes, about: Version, sample: bytes | None) -> None:
        path = self.path(stage, about.number)
        write_atomically(path, model)
        path.with_suffix(".sample").unlink(missing_ok=True)  # a crash may have left one
        if sample is not None:
            write_atomically(path.with_suffix(".sample"), sample)
        elif about.parent is not None:
            with suppress(FileNotFoundError):
                path.with_suffix(".sample").hardlink_to(self.path(stage, about.parent).with_suffix(".sample"))
        write_atomically(path.with_suffix(".json"), _VERSION.dump_json(about))

    @contextmanager
    def _changing(self, stage: str) -> Iterator[StageModels]:
        make_folder(self._root / stage)
        with locked(self._root / stage):
            try:
                state = self.state(stage)
            except UserError:
                state = StageModels()
            if not state.versions:
                on_disk = self._on_disk(stage)
                state = replace(state, versions=on_disk, latest=max(on_disk, default=0))
            yield state

    def _save(self, stage: str, state: StageModels) -> None:
        wanted = {*state.versions[-self.keep :], *state.activations[-2:], *state.approvals[-_KEPT_APPROVED:]}
        kept = wanted | {state.awaiting_approval, state.base}
        state = replace(
            state,
            versions=tuple(each for each in state.versions if each in kept),
            activations=tuple(each for each in state.activations if each in kept),
            approvals=tuple(each for each in state.approvals if each in kept),
        )
        write_atomically(self._root / stage / "state.json", _STATE.dump_json(state))
        for path in (self._root / stage).iterdir():
            ours = path.stem.isdecimal() and path.suffix in (".model", ".json", ".sample")
            if path.name.startswith(PARTIAL) or (ours and int(path.stem) not in state.versions):
                path.unlink()

    def _on_disk(self, stage: str) -> tuple[int, ...]:
        return tuple(sorted(int(path.stem) for path in (self._root / stage).glob("*.json") if path.stem.isdecimal()))


def _ending_with(numbers: tuple[int, ...], last: int) -> tuple[int, ...]:
    return (*(each for each in numbers if each != last), last)
