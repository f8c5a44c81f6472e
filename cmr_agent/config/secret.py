"""Passwords and tokens, which stay out of the configuration file and the logs."""

import os
from pathlib import Path
from typing import Self

from pydantic import model_validator

from cmr_agent.config.base import FilePath, Table
from cmr_agent.domain.errors import UserError


class Secret(Table):
    """`{ file = "..." }`, `{ env = "..." }` or `{ credential = "..." }`, the last being a systemd credential."""

    file: FilePath | None = None
    env: str | None = None
    credential: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_written_out(cls, value: object) -> object:
        if isinstance(value, str):
            raise ValueError('keep secrets out of this file: write { file = "PATH" } or { env = "NAME" }')
        return value

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give exactly one of file, env and credential")
        return self

    def reveal(self) -> str:
        if self.env is not None:
            return _variable(self.env, "set it to the secret")
        path = self.file or Path(
            _variable("CREDENTIALS_DIRECTORY", f"add LoadCredential={self.credential}:PATH to the service"),
            str(self.credential),
        )
        try:
            return path.read_text(encoding="utf-8").rstrip("\r\n")
        except OSError as error:
            raise UserError(f"Cannot read the secret in {path}: {error.strerror}.") from None


def _variable(name: str, fix: str) -> str:
    if name not in os.environ:
        raise UserError(f"The environment variable {name} is not set: {fix}.")
    return os.environ[name]
