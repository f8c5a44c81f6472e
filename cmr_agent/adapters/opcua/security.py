"""Chooses a server's endpoint, verifies its certificate and prepares the login. It never settles for less."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.crypto import security_policies
from cryptography import x509

from cmr_agent.adapters.opcua.certificates import (
    Identity,
    TrustFolder,
    Untrusted,
    expires_soon,
    split_chain,
    thumbprint,
)
from cmr_agent.config.opcua import OpcUaSettings, Policy
from cmr_agent.domain.errors import UserError

MODES = {
    "encrypt": ua.MessageSecurityMode.SignAndEncrypt,
    "sign": ua.MessageSecurityMode.Sign,
    "none": ua.MessageSecurityMode.None_,
}
_LOGINS = {
    ua.UserTokenType.Anonymous: "no login",
    ua.UserTokenType.UserName: "username and password",
    ua.UserTokenType.Certificate: "user_certificate and user_key",
}


class LoginRefused(UserError):
    """Retried slowly, since servers lock an account after a few wrong passwords."""


@dataclass(frozen=True)
class Credentials:
    """Read afresh for every session, so that a replaced file needs no restart."""

    application: Identity | None
    user: Identity | None

    @classmethod
    def load(cls, settings: OpcUaSettings, state_dir: Path) -> Credentials:
        application = user = None
        if settings.certificate and settings.key:
            application = Identity.from_files(settings.certificate, settings.key, settings.key_password)
        elif settings.security != "none":
            application = Identity.own(state_dir, "client")
        if settings.user_certificate and settings.user_key:
            user = Identity.from_files(settings.user_certificate, settings.user_key, settings.user_key_password)
        return cls(application, user)

    @property
    def identities(self) -> list[Identity]:
        return [each for each in (self.application, self.user) if each]


def choose_endpoint(endpoints: list[ua.EndpointDescription], settings: OpcUaSettings) -> ua.EndpointDescription:
    """The strongest current policy in the configured mode."""
    policies = ("None",) if settings.security == "none" else (settings.policy,) if settings.policy else get_args(Policy)
    for policy in policies:
        for endpoint in endpoints:
            binary = (endpoint.EndpointUrl or "").startswith("opc.tcp")
            if binary and _policy_name(endpoint) == policy and endpoint.SecurityMode == MODES[settings.security]:
                return endpoint
    names = {mode: name for name, mode in MODES.items()}
    offers = {f'"{names.get(each.SecurityMode)}" ({_policy_name(each)})' for each in endpoints}
    raise UserError(
        f'{settings.endpoint} does not offer security = "{settings.security}" with {" or ".join(policies)}. '
        f"It offers {', '.join(sorted(offers)).replace(' (None)', '') or 'nothing'}. "
        "Enable a current policy on the server, or set security to one that it offers."
    )


def server_chain(endpoint: ua.EndpointDescription, settings: OpcUaSettings) -> list[x509.Certificate]:
    try:
        if chain := split_chain(endpoint.ServerCertificate or b""):
            return chain
    except ValueError:
        pass
    raise UserError(f"{settings.endpoint} sent no readable certificate. Install one on the server.")


def verify_server(chain: list[x509.Certificate], settings: OpcUaSettings, state_dir: Path) -> None:
    described = f"The certificate of {settings.endpoint} (thumbprint {thumbprint(chain[0])})"
    try:
        TrustFolder(state_dir, "servers").verify(chain, urlsplit(settings.endpoint).hostname)
    except Untrusted:
        raise UserError(
            f"{described} is not trusted. Compare that thumbprint with the one the server shows, "
            f"then run `cmr-agent trust {shlex.quote(settings.endpoint)}`."
        ) from None
    except ValueError as problem:
        raise UserError(f"{described} {problem}. Correct it on the server.") from None


def server_warning(certificate: x509.Certificate) -> str | None:
    soon = expires_soon(certificate)
    return soon and f"The server's certificate {soon}. Renew it there, then run `cmr-agent trust`."


def channel_policy(endpoint: ua.EndpointDescription, server: x509.Certificate, own: Identity) -> Any:
    policy = getattr(security_policies, "SecurityPolicy" + _policy_name(endpoint).replace("_", ""))
    return policy(server, own.certificate, own.key, endpoint.SecurityMode)


def check_login(endpoint: ua.EndpointDescription, settings: OpcUaSettings) -> None:
    """`endpoint` is as the new session describes it, so on a secured link nobody else can have altered it."""
    kind = ua.UserTokenType.UserName if settings.username else ua.UserTokenType.Anonymous
    kind = ua.UserTokenType.Certificate if settings.user_certificate else kind
    tokens = endpoint.UserIdentityTokens or []
    token = next((each for each in tokens if each.TokenType == kind), None)
    if token is None and (tokens or kind != ua.UserTokenType.Anonymous):
        offered = sorted({_LOGINS[each.TokenType] for each in tokens if each.TokenType in _LOGINS})
        raise UserError(
            f"{settings.endpoint} does not accept {_LOGINS[kind]}. "
            f"Configure {' or '.join(offered) or 'a login that it accepts'}."
        )
    # Without a secured link, the key that would encrypt the password is not verified either.
    in_the_clear = token is not None and (token.SecurityPolicyUri or "").endswith("#None")
    exposed = settings.security == "none" or (settings.security == "sign" and in_the_clear)
    if settings.username and exposed and not settings.plain_password:
        raise UserError(
            f'With security = "{settings.security}" the password for {settings.endpoint} could be read on the way. '
            'Set security = "encrypt", or plain_password = true to accept that.'
        )


def _policy_name(endpoint: ua.EndpointDescription) -> str:
    return str(endpoint.SecurityPolicyUri).rpartition("#")[2]
