import asyncio
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
import trustme
from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from structlog.testing import capture_logs

from cmr_agent.adapters.opcua.certificates import Identity, TrustFolder, Untrusted, self_signed, thumbprint
from cmr_agent.adapters.opcua.session import Session, connected
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.status import LinkState
from tests.opcua.peer import collecting, counts_exactly, eventually, runs, serving, settings_for
from tests.opcua.wire import requests_in
from tests.support.processes import cli

pytestmark = pytest.mark.asyncio(loop_scope="module")
PASSWORD = "correct horse"
PEM = serialization.Encoding.PEM


class Door:
    """The server's side: which clients it refuses and which users it knows."""

    refuse_clients = False
    user_certificate = None

    async def validate(self, certificate, description):
        if self.refuse_clients:
            raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)

    def get_user(self, iserver, username, password, certificate):
        known = (username, password) == ("cmr", PASSWORD) or certificate == (self.user_certificate or b"none")
        return User(role=UserRole.User) if known else None


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_peer(tmp_path_factory):
    door = Door()

    async def secure(peer):
        peer.door, peer.identity = door, Identity.own(tmp_path_factory.mktemp("server"), "server")
        peer.server.iserver.certificate, peer.server.iserver.private_key = peer.identity.certificate, peer.identity.key
        offered = ("NoSecurity", "Basic256Sha256_SignAndEncrypt", "Aes256Sha256RsaPss_SignAndEncrypt", "Basic256_Sign")
        peer.server.set_security_policy([ua.SecurityPolicyType[name] for name in offered])
        peer.server.set_identity_tokens([ua.UserNameIdentityToken, ua.X509IdentityToken])
        peer.server.set_certificate_validator(door.validate)

    async with serving(prepare=secure, user_manager=door) as peer:
        yield peer


@pytest.fixture
def login(tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    return {"security": "encrypt", "username": "cmr", "password": {"file": tmp_path / "password"}}


@pytest.fixture
def state(peer, tmp_path):
    """A state folder that trusts the server."""
    TrustFolder(tmp_path, "servers").add(peer.identity.certificate)
    return tmp_path


def write_identity(folder, days):
    key = rsa.generate_private_key(65537, 2048)
    certificate = self_signed(key, "client", datetime.now(UTC) + timedelta(days=days))
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "own.pem").write_bytes(certificate.public_bytes(PEM))
    (folder / "own.key").write_bytes(private)
    return certificate


async def refusal(settings, state_dir):
    with pytest.raises(UserError) as raised:
        async with connected(settings, state_dir):
            pass
    return str(raised.value)


async def test_an_unknown_server_gets_no_session_until_its_thumbprint_is_trusted(peer, proxy, login, tmp_path):
    await peer.add("A", 1.0)
    settings, actual = settings_for(proxy.port, ["A"], **login), thumbprint(peer.identity.certificate)

    def trust(*arguments):
        return asyncio.to_thread(cli, "trust", *arguments, cwd=tmp_path, check=False, input="")

    async with collecting(settings, tmp_path / "state", wait=False) as plc:
        await eventually(lambda: "is not trusted" in plc.status.detail)
        assert actual in plc.status.detail and f"cmr-agent trust {settings.endpoint}" in plc.status.detail
        unconfirmed, wrong = await trust(settings.endpoint), await trust(settings.endpoint, "--thumbprint", "00" * 20)
        assert unconfirmed.returncode == wrong.returncode == 1 and actual in unconfirmed.stdout
        assert requests_in(proxy) == {"GetEndpointsRequest"}
        assert (await trust(settings.endpoint, "--thumbprint", bytes.fromhex(actual).hex(":"))).returncode == 0
        await eventually(lambda: plc.last("A") == 1)
    assert not any(PASSWORD.encode() in each.requests for each in proxy.conversations)
    assert b"Aes256_Sha256_RsaPss" in proxy.conversations[-1].requests
    assert (await trust("--remove", actual)).returncode == 0
    assert "is not trusted" in await refusal(settings, tmp_path / "state")


async def test_a_refused_certificate_is_named_kept_and_never_given_up_for_a_plain_link(peer, login, state, monkeypatch):
    await peer.add("A", 1.0)
    settings = settings_for(peer.port, ["A"], **login)
    monkeypatch.setattr(peer.door, "refuse_clients", True)
    async with collecting(settings, state, wait=False) as plc:
        await eventually(lambda: plc.status.link is LinkState.LOST)
        own = Identity.own(state, "client")
        assert "refused our certificate" in plc.status.detail and not plc.live
        assert str(own.path) in plc.status.detail and thumbprint(own.certificate) in plc.status.detail
    peer.door.refuse_clients = False
    async with collecting(settings, state):
        sessions = [each for each in peer.server.iserver._external_sessions.values() if each.is_activated()]
        assert [each.channel_security.certificate for each in sessions] == [own.path.read_bytes()]
    assert own.path.with_suffix(".key").stat().st_mode & 0o077 == 0


async def test_a_certificate_warns_before_it_expires_and_says_how_to_renew_after(peer, login, state):
    await peer.add("A", 1.0)
    settings = settings_for(peer.port, ["A"], certificate=state / "own.pem", key=state / "own.key", **login)
    last_day = write_identity(state, days=10).not_valid_after_utc
    async with collecting(settings, state) as plc:
        assert f"own.pem expires on {last_day:%Y-%m-%d}" in plc.status.warnings[0]
    write_identity(state, days=-1)
    async with collecting(settings, state, wait=False) as plc:
        await eventually(lambda: "own.pem expired on" in plc.status.detail)
        assert "Renew it by" in plc.status.detail and not plc.live
        write_identity(state, days=100)
        await eventually(lambda: plc.last("A") == 1)


async def test_a_wrong_password_is_reported_without_being_shown(peer, login, state):
    (state / "password").write_text("wrong horse")
    with capture_logs() as logs:
        async with collecting(settings_for(peer.port, ["A"], **login), state, wait=False) as plc:
            await eventually(lambda: "refused the login of cmr" in plc.status.detail)
    assert logs and "horse" not in json.dumps(logs) + repr(plc.status)


async def test_a_user_can_log_in_by_certificate(peer, state, monkeypatch):
    await peer.add("A", 1.0)
    files = {"user_certificate": state / "own.pem", "user_key": state / "own.key"}
    settings, certificate = settings_for(peer.port, ["A"], security="encrypt", **files), write_identity(state, 100)
    assert "refused the login" in await refusal(settings, state)
    monkeypatch.setattr(peer.door, "user_certificate", certificate.public_bytes(serialization.Encoding.DER))
    async with collecting(settings, state) as plc:
        await eventually(lambda: plc.last("A") == 1)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"security": "sign"}, '"sign" (Basic256)'),
        ({"policy": "Aes128_Sha256_RsaOaep"}, "does not offer"),
        ({"security": "none"}, "plain_password = true"),
        ({"username": None, "password": None}, "Configure user_certificate and user_key or username and password"),
        ({"password": {"env": "NO_SUCH_VARIABLE"}}, "NO_SUCH_VARIABLE is not set"),
    ],
)
async def test_a_link_weaker_than_the_one_asked_for_is_never_made(peer, login, state, change, complaint):
    assert complaint in await refusal(settings_for(peer.port, **login | change), state)
    assert not peer.server.iserver._external_sessions


async def test_keys_are_renewed_and_a_cut_is_bridged_on_an_encrypted_link(peer, proxy, login, state, monkeypatch):
    def short_lived(self, original=Session._new_client):
        client = original(self)
        client.secure_channel_timeout = 400
        return client

    monkeypatch.setattr(Session, "_new_client", short_lived)
    peer.count(await peer.add("A"))
    async with collecting(settings_for(proxy.port, ["A"], timeout_s=60, **login), state) as plc:
        start = plc.complete_until
        await eventually(lambda: proxy.conversations[-1].replies.count(b"OPNF") > 3)
        proxy.cut()
        proxy.restore()
        await plc.until_now(0.2)
    assert runs(plc.frame(start)) == [Quality.GOOD] and counts_exactly(plc.frame(start))


async def test_a_certificate_from_a_trusted_authority_must_name_the_host_and_not_be_revoked(tmp_path):
    authority, folder = trustme.CA(), TrustFolder(tmp_path, "servers")
    chain = [x509.load_pem_x509_certificate(authority.issue_cert("plc.example").cert_chain_pems[0].bytes())]
    with pytest.raises(Untrusted):
        folder.verify(chain, "plc.example")
    root = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    folder.add(root)
    folder.verify(chain, "PLC.example")
    with pytest.raises(ValueError, match="not for 192"):
        folder.verify(chain, "192.0.2.1")
    now = datetime.now(UTC)
    revoked = x509.RevokedCertificateBuilder(chain[0].serial_number, now).build()
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    listing = x509.CertificateRevocationListBuilder(root.subject, now, now + timedelta(1), [], [revoked])
    (folder.path / "plant.crl").write_bytes(listing.sign(key, hashes.SHA256()).public_bytes(PEM))
    with pytest.raises(ValueError, match="revoked"):
        folder.verify(chain, "plc.example")


async def test_a_certificate_that_only_has_the_name_of_a_trusted_one_is_not_trusted(tmp_path):
    folder = TrustFolder(tmp_path, "servers")
    folder.add(Identity.own(tmp_path, "server").certificate)
    shutil.rmtree(tmp_path / "opcua" / "own")
    with pytest.raises(Untrusted):
        folder.verify([Identity.own(tmp_path, "server").certificate])
