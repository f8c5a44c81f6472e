"""The `[publish]` table: the agent's own OPC UA server."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from cmr_agent.config.base import FilePath, Table
from cmr_agent.config.opcua import endpoint_address, require_pairs
from cmr_agent.config.secret import Secret


class PublishSettings(Table):
    endpoint: str = "opc.tcp://127.0.0.1:4841"
    security: Literal["encrypt", "none"] = "encrypt"
    certificate: FilePath | None = None
    key: FilePath | None = None
    key_password: Secret | None = None
    username: str | None = Field(None, min_length=1)
    password: Secret | None = None
    interval_s: float = Field(1.0, ge=0.05, le=60)

    _address = field_validator("endpoint")(endpoint_address)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_pairs(self, ("certificate", "key"), ("username", "password"))
        if self.security == "none" and (self.username or self.certificate):
            raise ValueError('a login or a certificate needs security = "encrypt"')
        return self
