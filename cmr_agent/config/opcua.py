"""The settings of an OPC UA source."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cmr_agent.config.base import FilePath, Table, exact_period
from cmr_agent.config.secret import Secret
from cmr_agent.config.tag_csv import TAGS_ENCODING, with_tag_file

Security = Literal["encrypt", "sign", "none"]
Policy = Literal["Aes256_Sha256_RsaPss", "Aes128_Sha256_RsaOaep", "Basic256Sha256"]  # strongest first

_STANDARD_PORT = 4840
_NODE = re.compile(r"(nsu=[^;]+;|ns=\d{1,5};)?(i=\d{1,10}|s=.+|g=[0-9a-fA-F-]{36}|b=\S+)|/.+", re.DOTALL)


def _node(text: str) -> str:
    if not _NODE.fullmatch(text):
        raise ValueError(
            'give a node id such as "nsu=urn:plant;s=LIT301" or a browse path such as "/Plant/P3/LIT301"; '
            "`cmr-agent browse` prints them"
        )
    return text


def endpoint_address(endpoint: str) -> str:
    try:
        url = urlsplit(endpoint)
        usable = url.scheme == "opc.tcp" and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError('give an address such as "opc.tcp://192.0.2.10:4840"')
    if "@" in url.netloc:
        raise ValueError("keep the login out of the address: set username and password")
    return endpoint if url.port else url._replace(netloc=f"{url.netloc.rstrip(':')}:{_STANDARD_PORT}").geturl()


def require_pairs(table: Table, *pairs: tuple[str, str]) -> None:
    for one, other in pairs:
        if (getattr(table, one) is None) != (getattr(table, other) is None):
            raise ValueError(f"{one} and {other} go together; set both or neither")


Node = Annotated[str, AfterValidator(_node)]


class OpcUaTag(Table):
    node: Node
    element: int | None = Field(None, ge=0, lt=2**31)
    rate_hz: float | None = Field(None, ge=0.001, le=64000)
    counter: Node | None = None
    stamp: Literal["first", "last"] = "last"

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.rate_hz is None and (self.counter or "stamp" in self.model_fields_set):
            raise ValueError("counter and stamp describe blocks of samples; add rate_hz")
        if self.rate_hz is not None and self.element is not None:
            raise ValueError("give element for one value of an array, or rate_hz for blocks of samples, not both")
        return self

    @property
    def sample_period(self) -> Fraction | None:
        """Of the samples in a block. None for a tag that holds one value."""
        return exact_period(1 / Fraction(str(self.rate_hz))) if self.rate_hz else None


def _node_alone(value: Any) -> Any:
    return {"node": value} if isinstance(value, str) else value


class OpcUaSettings(Table):
    protocol: Literal["opcua"]
    endpoint: str
    security: Security = "encrypt"
    policy: Policy | None = None
    certificate: FilePath | None = None
    key: FilePath | None = None
    key_password: Secret | None = None
    username: str | None = Field(None, min_length=1)
    password: Secret | None = None
    plain_password: bool = False
    user_certificate: FilePath | None = None
    user_key: FilePath | None = None
    user_key_password: Secret | None = None
    timeout_s: float = Field(8.0, ge=0.5, le=3600)
    lateness_s: NonNegativeFloat = 0.25
    publish_interval_s: float | None = Field(None, ge=0.005)
    sampling_interval_s: NonNegativeFloat | None = None
    queue_size: int | None = Field(None, ge=1, le=1_000_000)
    backfill_s: NonNegativeFloat = 86400
    tags: dict[str, Annotated[OpcUaTag, BeforeValidator(_node_alone)]] = {}
    tags_file: FilePath | None = None
    tags_encoding: str = TAGS_ENCODING

    @model_validator(mode="before")
    @classmethod
    def _with_tag_file(cls, data: Any, info: ValidationInfo) -> Any:
        return with_tag_file(data, info)

    _address = field_validator("endpoint")(endpoint_address)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_pairs(self, ("certificate", "key"), ("username", "password"), ("user_certificate", "user_key"))
        if self.username and self.user_certificate:
            raise ValueError("log in with username or with user_certificate, not both")
        if self.security == "none" and (self.policy or self.certificate):
            raise ValueError('policy and certificate have no effect with security = "none"; remove one or the other')
        if self.lateness_s + (self.publish_interval_s or 0) > self.timeout_s / 2:
            raise ValueError("timeout_s must be at least twice lateness_s and publish_interval_s together; raise it")
        return self
