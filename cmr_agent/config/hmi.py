"""The `[hmi]` table."""

from ipaddress import ip_address
from typing import Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from cmr_agent.config.base import FilePath, Table


class HmiSettings(Table):
    listen: str = "127.0.0.1:8080"
    hosts: tuple[str, ...] = ()
    certificate: FilePath | None = None
    key: FilePath | None = None
    plain_http: bool = False
    require_login: bool = False
    public_metrics: bool = False
    session_idle_s: float = Field(12 * 3600, ge=60, le=366 * 86400)
    stale_after_s: PositiveFloat = 20

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        host, _, port = listen.rpartition(":")
        bare_ipv6 = ":" in host and not host.startswith("[")
        if not (host.strip("[]") and port.isdecimal() and int(port) < 2**16) or bare_ipv6 or "/" in host:
            raise ValueError('give an address and a port, such as "127.0.0.1:8080" or "[::1]:8080"')
        return listen

    @field_validator("hosts")
    @classmethod
    def _bare_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any(mark in host for host in hosts for mark in ":/*"):
            raise ValueError('list each name in full, with no scheme or port, such as "gateway1.plant.example"')
        return tuple(host.lower().rstrip(".") for host in hosts)

    @model_validator(mode="after")
    def _private_beyond_loopback(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("key needs certificate; add it")
        if not (self.on_loopback or self.certificate or self.plain_http):
            raise ValueError(
                f"passwords would cross the network unencrypted on {self.listen}. "
                "Set certificate and key for TLS, or plain_http = true to accept that"
            )
        return self

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def url(self) -> str:
        """Where a browser on this machine finds the HMI."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if self.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}/"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
