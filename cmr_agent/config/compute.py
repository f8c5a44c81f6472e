"""The `[compute]` table: where calibrations, refits, backtests and evaluations run."""

from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from cmr_agent.config.base import FilePath, Table


class ComputeSettings(Table):
    workers: int = Field(1, ge=1, le=256)
    nice: int = Field(10, ge=0, le=19)
    cluster: str | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    connect_timeout_s: PositiveFloat = 10

    @model_validator(mode="after")
    def _secured(self) -> Self:
        scheme = self.cluster and self.cluster.partition("://")[0]
        if scheme not in (None, "tls", "tcp"):
            raise ValueError('write cluster as "tls://HOST:8786", or "tcp://HOST:8786" to ask for an unsecured link')
        if scheme == "tls" and not (self.ca_file and self.cert_file):
            raise ValueError("a tls:// cluster needs ca_file and cert_file, and key_file if the key is separate")
        if scheme != "tls" and (self.ca_file or self.cert_file or self.key_file):
            raise ValueError('ca_file, cert_file and key_file need cluster = "tls://HOST:8786"')
        return self
