"""The agent's own OPC UA server, from which a plant's console can read states and alarms."""

import asyncio
import hmac
import itertools
import os
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import structlog
from asyncua import Node, Server, ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509

from cmr_agent.adapters.opcua.certificates import Identity, TrustFolder, Untrusted, thumbprint
from cmr_agent.adapters.opcua.published import Value, folders
from cmr_agent.adapters.opcua.transport import READ_ONLY_REQUESTS
from cmr_agent.config.publish import PublishSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus

NAMESPACE = "urn:cmr-agent"

_ROOT = "CmrAgent"
_MOST_REJECTED = 20
_MOST_CONNECTIONS = 50
_MOST_QUEUED = 100
_MOST_REQUEST_BYTES = 4 << 20
_ENCRYPTED = [
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
]
# Consoles also tune their own subscriptions.
_ALLOWED = {
    request().TypeId
    for request in (
        *READ_ONLY_REQUESTS,
        ua.ModifySubscriptionRequest,
        ua.TransferSubscriptionsRequest,
        ua.SetPublishingModeRequest,
        ua.ModifyMonitoredItemsRequest,
        ua.SetMonitoringModeRequest,
        ua.RegisterNodesRequest,
        ua.UnregisterNodesRequest,
    )
}

_log = structlog.get_logger()


async def publish(settings: PublishSettings, state_dir: Path, status: Callable[[], GatewayStatus]) -> None:
    """Runs until cancelled. Raises UserError if it cannot start."""
    server = await _prepare(settings, state_dir)
    tree = _Tree(server, await server.register_namespace(NAMESPACE))
    await tree.show(folders(status(), 0))
    try:
        await server.start()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(f"Cannot listen on {settings.endpoint}: {reason}. Change publish.endpoint.") from None
    _log.info("publishing over OPC UA", endpoint=settings.endpoint, security=settings.security)
    try:
        for heartbeat in itertools.count(1):
            await tree.show(folders(status(), heartbeat))
            await asyncio.sleep(settings.interval_s)
    finally:
        await server.stop()


async def _prepare(settings: PublishSettings, state_dir: Path) -> Server:
    gate = _Gate(settings, state_dir)
    server = Server(user_manager=gate)
    await server.init()
    server.set_endpoint(settings.endpoint)
    server.set_server_name("cmr-agent")
    server.product_uri, server.application_type = NAMESPACE, ua.ApplicationType.Server
    await server.set_build_info(NAMESPACE, "cmr-agent", "cmr-agent", version("cmr-agent"), "", datetime.now(UTC))
    server.set_identity_tokens([ua.UserNameIdentityToken if settings.username else ua.AnonymousIdentityToken])
    server.limits.max_message_size = _MOST_REQUEST_BYTES
    server.iserver.max_connections = server.iserver.max_subscriptions = _MOST_CONNECTIONS
    server.iserver.max_monitored_item_queue_size = server.iserver.max_unacked_messages_per_subscription = _MOST_QUEUED
    server.iserver.register_server = _refuse  # type: ignore[method-assign]  # it would need no session
    if settings.security == "none":
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity], gate)
        await server.set_application_uri(f"{NAMESPACE}:server")
        return server
    identity = await asyncio.to_thread(server_identity, settings, state_dir)
    if problem := identity.warning():
        _log.warning(problem)
    server.iserver.certificate, server.iserver.private_key = identity.certificate, identity.key
    await server.set_application_uri(identity.uri)
    server.set_security_policy(_ENCRYPTED, gate)
    server.set_certificate_validator(gate.verify_client)
    return server


def server_identity(settings: PublishSettings, state_dir: Path) -> Identity:
    if settings.certificate and settings.key:
        return Identity.from_files(settings.certificate, settings.key, settings.key_password)
    return Identity.own(state_dir, "server")


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise ServiceError(ua.StatusCodes.BadServiceUnsupported)


class _Gate:
    """Who may connect, and what they may ask."""

    def __init__(self, settings: PublishSettings, state_dir: Path) -> None:
        self._username = settings.username
        self._password = settings.password.reveal() if settings.password else ""
        self._trusted, self._rejected = TrustFolder(state_dir, "clients"), TrustFolder(state_dir, "rejected")
        self._last_logged = ""

    async def verify_client(self, certificate: x509.Certificate, _: ua.ApplicationDescription) -> None:
        try:
            await asyncio.to_thread(self._trusted.verify, [certificate])
        except Untrusted:
            await asyncio.to_thread(self._keep_for_review, certificate)
            why = f"is not trusted; if it is yours, run `cmr-agent trust --client {thumbprint(certificate)}`"
        except (ValueError, UserError) as problem:
            why = str(problem)
        else:
            return
        if why != self._last_logged:
            self._last_logged = why
            _log.warning("refused an OPC UA client", subject=certificate.subject.rfc4514_string(), certificate=why)
        raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)

    def _keep_for_review(self, certificate: x509.Certificate) -> None:
        self._rejected.add(certificate)
        for path in sorted(self._rejected.certificates(), key=lambda path: path.stat().st_mtime)[:-_MOST_REJECTED]:
            path.unlink(missing_ok=True)

    def get_user(self, iserver: Any, username: str | None, password: str | None, certificate: Any) -> User | None:
        known = username == self._username and hmac.compare_digest((password or "").encode(), self._password.encode())
        return User(role=UserRole.User) if known else None

    def check_validity(self, user: User, request: ua.NodeId, body: Any) -> bool:
        return user.role is UserRole.User and request in _ALLOWED


class _Tree:
    """Keeps the address space like the latest status, writing only what has changed."""

    def __init__(self, server: Server, namespace: int) -> None:
        self._server = server
        self._namespace = namespace
        self._shown: dict[str, dict[str, Value]] = {}

    async def show(self, wanted: dict[str, dict[str, Value]]) -> None:
        for path in self._shown.keys() - wanted.keys():
            await self._remove(path)
        for path, values in wanted.items():
            if path not in self._shown:
                await self._add(path, values)
            changed = {name: value for name, value in values.items() if self._shown[path].get(name) != value}
            for name, (kind, content, status) in changed.items():
                variant, now = ua.Variant(None) if content is None else ua.Variant(content, kind), datetime.now(UTC)
                data = ua.DataValue(variant, ua.StatusCode(status), SourceTimestamp=now, ServerTimestamp=now)
                await self._server.write_attribute_value(self._node(path, name).nodeid, data)
            self._shown[path] = values
            if changed:
                await asyncio.sleep(0)  # hundreds of stages must not hold up the sources

    async def _add(self, path: str, values: dict[str, Value]) -> None:
        above, _, title = path.rpartition("/")
        parent = self._node(above) if path else self._server.nodes.objects
        folder = await parent.add_folder_with_id(self._node(path).nodeid, self._name(title or _ROOT))
        for name, value in values.items():
            blank = ua.Variant(ua.get_default_value(value.kind), value.kind)
            await folder.add_variable_with_id(self._node(path, name).nodeid, self._name(name), blank)
        self._shown[path] = {}

    async def _remove(self, path: str) -> None:
        """Left to find the references itself, asyncua would search every node for each one that is deleted."""
        await self._node(path.rpartition("/")[0]).delete_reference(self._node(path).nodeid, ua.NodeIds.Organizes)
        gone = [self._node(path, name).nodeid for name in ("", *self._shown.pop(path))]
        items = [ua.DeleteNodesItem(node, DeleteTargetReferences=False) for node in gone]
        await self._server.iserver.isession.delete_nodes(ua.DeleteNodesParameters(items))
        await asyncio.sleep(0)

    def _node(self, *steps: str) -> Node:
        return self._server.get_node(ua.NodeId("/".join(filter(None, steps)) or _ROOT, self._namespace))

    def _name(self, name: str) -> ua.QualifiedName:
        return ua.QualifiedName(name, self._namespace)
