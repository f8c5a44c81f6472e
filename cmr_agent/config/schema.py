"""The configuration file as a whole."""

import socket
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from cmr_agent.config.base import FilePath, Table
from cmr_agent.config.compute import ComputeSettings
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.config.modbus import ModbusSettings
from cmr_agent.config.notify import NotifySettings
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.config.publish import PublishSettings
from cmr_agent.config.refit import RefitSettings
from cmr_agent.config.secret import Secret
from cmr_agent.config.stages import StageSettings
from cmr_agent.config.storage import StorageSettings
from cmr_agent.config.suggest import closest
from cmr_agent.config.tags import TagSettings
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec

# These become folder names and parts of URLs.
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w .\-]{0,63}$")]
SourceSettings = Annotated[OpcUaSettings | ModbusSettings, Field(discriminator="protocol")]


class Config(Table):
    gateway: Name = Field(default_factory=socket.gethostname)
    state_dir: FilePath = Field(Path("state"), validate_default=True)
    database: str | None = Field(None, repr=False)
    database_password: Secret | None = None
    sources: dict[Name, SourceSettings] = {}
    stages: dict[Name, StageSettings] = {}
    tags: dict[str, TagSettings] = {}
    detector: DetectorSettings = DetectorSettings()
    hmi: HmiSettings = HmiSettings()
    storage: StorageSettings = StorageSettings()
    refit: RefitSettings = RefitSettings()
    compute: ComputeSettings = ComputeSettings()
    publish: PublishSettings | None = None
    notify: dict[Name, NotifySettings] = {}

    @model_validator(mode="before")
    @classmethod
    def _stages_inherit_the_detector(cls, data: Any) -> Any:
        shared, stages = data.get("detector"), data.get("stages")
        if not (isinstance(shared, dict) and isinstance(stages, dict)):
            return data
        return data | {"stages": {name: _inherit(stage, shared) for name, stage in stages.items()}}

    @model_validator(mode="after")
    def _one_source_per_tag(self) -> Self:
        owners: dict[str, str] = {}
        for name, source in self.sources.items():
            for tag in source.tags:
                if owners.setdefault(tag, name) != name:
                    raise ValueError(f"tag {tag} is in both sources.{owners[tag]} and sources.{name}; rename one")
        return self

    def stage(self, name: str) -> StageSettings:
        if name not in self.stages:
            raise UserError(f"There is no stage {name!r} in the configuration. {closest(name, self.stages)}")
        return self.stages[name]

    def spec(self, name: str) -> StageSpec:
        stage = self.stage(name)
        described = {tag: self.tags[tag] for tag in stage.causes + stage.effects if tag in self.tags}
        return StageSpec(
            name=name,
            causes=stage.causes,
            effects=stage.effects,
            period=stage.period_s,
            window=stage.window,
            stride=stage.stride or stage.window // 2,
            context=stage.context,
            quantities={tag: settings.quantity for tag, settings in described.items() if settings.quantity},
            running=stage.running,
            trigger=stage.trigger,
        )

    def tag_periods(self) -> dict[str, Fraction]:
        """Each tag that a stage uses, with the period of the fastest such stage."""
        periods: dict[str, Fraction] = {}
        for spec in map(self.spec, self.stages):
            for tag in spec.tags:
                periods[tag] = min(spec.period, periods.get(tag, spec.period))
        return periods

    def require_sources(self) -> None:
        """Files need no sources, but live monitoring needs one for every tag."""
        if not self.stages:
            raise UserError("The configuration has no stages. Add a [stages.NAME] table, or run `cmr-agent init`.")
        mapped = {tag for source in self.sources.values() for tag in source.tags}
        for name in self.stages:
            for tag in self.spec(name).tags:
                if tag not in mapped:
                    raise UserError(
                        f"stages.{name} uses the tag {tag}, which no source maps. "
                        f"Add it under [sources.NAME.tags]. {closest(tag, mapped)}"
                    )


def _inherit(stage: Any, shared: dict[str, Any]) -> Any:
    if isinstance(stage, dict) and isinstance(own := stage.get("detector", {}), dict):
        return stage | {"detector": shared | own}
    return stage
