"""This gateway's own certificates, and the folders of those that it trusts."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cmr_agent.adapters.atomic import locked, make_folder, write_atomically
from cmr_agent.config.secret import Secret
from cmr_agent.domain.errors import UserError

Role = Literal["client", "server"]

_LIFETIME = timedelta(days=5 * 365)
_WARN_BEFORE = timedelta(days=30)
_DER = serialization.Encoding.DER


def thumbprint(certificate: x509.Certificate) -> str:
    """SHA-1, as OPC UA defines it and as servers show it. Trust itself compares whole certificates."""
    return certificate.fingerprint(hashes.SHA1()).hex().upper()


def alternative_names(certificate: x509.Certificate, kind: type[x509.GeneralName]) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [str(name.value) for name in names if isinstance(name, kind)]


def describe(certificate: x509.Certificate) -> dict[str, str]:
    return {
        "Subject": certificate.subject.rfc4514_string(),
        "Issuer": "itself" if certificate.issuer == certificate.subject else certificate.issuer.rfc4514_string(),
        "Application": ", ".join(alternative_names(certificate, x509.UniformResourceIdentifier)),
        "Hosts": ", ".join(_hosts(certificate)),
        "Valid until": f"{certificate.not_valid_after_utc:%Y-%m-%d}",
        "Thumbprint": thumbprint(certificate),
    }


def _hosts(certificate: x509.Certificate) -> list[str]:
    return alternative_names(certificate, x509.DNSName) + alternative_names(certificate, x509.IPAddress)


def split_chain(der: bytes) -> list[x509.Certificate]:
    """A server sends its certificate with its issuers' behind it."""
    chain = []
    while der:
        size = 4 + int.from_bytes(der[2:4], "big")
        chain.append(x509.load_der_x509_certificate(der[:size]))
        der = der[size:]
    return chain


def read_certificate(path: Path) -> x509.Certificate:
    data = _read(path)
    try:
        return (x509.load_pem_x509_certificate if _is_pem(data) else x509.load_der_x509_certificate)(data)
    except ValueError:
        raise UserError(f"{path} is not a certificate in DER or PEM form.") from None


def invalid_now(certificate: x509.Certificate) -> str | None:
    if datetime.now(UTC) > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    if datetime.now(UTC) < certificate.not_valid_before_utc:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC (are the clocks right?)"
    return None


def expires_soon(certificate: x509.Certificate) -> str | None:
    last = certificate.not_valid_after_utc
    return f"expires on {last:%Y-%m-%d}" if last - datetime.now(UTC) < _WARN_BEFORE else None


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey
    path: Path
    renewal: str  # how to replace it, as a sentence

    @classmethod
    def from_files(cls, path: Path, key_path: Path, password: Secret | None, renewal: str = "") -> Identity:
        certificate, data = read_certificate(path), _read(key_path)
        load = serialization.load_pem_private_key if _is_pem(data) else serialization.load_der_private_key
        try:
            key = load(data, password.reveal().encode() if password else None)
        except ValueError, TypeError:
            raise UserError(f"{key_path} is not a private key, or its password is missing or wrong.") from None
        renewal = renewal or f"Renew it by replacing that file and {key_path}, then have its peers trust the new one."
        if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
            raise UserError(f"{key_path} is not the RSA key of the certificate {path}. {renewal}")
        return cls(certificate, key, path, renewal)

    @classmethod
    def own(cls, state_dir: Path, role: Role, renew: bool = False) -> Identity:
        """Made at first use and then kept, since every peer has to be told to trust a new one."""
        folder = state_dir / "opcua" / "own"
        path, key_path = folder / f"{role}.der", folder / f"{role}.key"
        make_folder(folder)
        with locked(folder):
            if renew or not path.exists():
                key = rsa.generate_private_key(65537, 2048)
                pem = key.private_bytes(
                    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
                )
                path.unlink(missing_ok=True)
                write_atomically(key_path, pem, 0o600)
                write_atomically(path, self_signed(key, role, datetime.now(UTC) + _LIFETIME).public_bytes(_DER))
            renewal = f"Renew it with `cmr-agent trust --renew {role}`, then have its peers trust the new one."
            return cls.from_files(path, key_path, None, renewal)

    @property
    def uri(self) -> str:
        uris = alternative_names(self.certificate, x509.UniformResourceIdentifier)
        if not uris:
            raise UserError(f"{self.path} has no application URI among its alternative names. {self.renewal}")
        return uris[0]

    def require_valid(self) -> None:
        if problem := invalid_now(self.certificate):
            raise UserError(f"The certificate {self.path} {problem}. {self.renewal}")

    def warning(self) -> str | None:
        soon = expires_soon(self.certificate)
        return soon and f"The certificate {self.path} {soon}. {self.renewal}"


def self_signed(key: rsa.RSAPrivateKey, role: Role, until: datetime) -> x509.Certificate:
    host = socket.gethostname()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"cmr-agent {role} on {host}"[:64])])
    names = [
        x509.UniformResourceIdentifier(f"urn:{quote(host)}:cmr-agent:{role}"),
        x509.DNSName(host.encode("idna").decode()),
        x509.DNSName("localhost"),
        x509.IPAddress(ip_address("127.0.0.1")),
    ]
    usage = x509.KeyUsage(True, True, True, True, False, True, False, False, False)  # as OPC UA part 6 requires
    # Controllers' clocks are often far behind, and would refuse a certificate made today.
    since = min(until, datetime.now(UTC)) - timedelta(days=365)
    return (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), since, until)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )


class Untrusted(Exception):
    """Neither in the folder nor issued by an authority that is."""


class TrustFolder:
    """Certificates of peers, of authorities that issue them, and those authorities' revocation lists."""

    def __init__(self, state_dir: Path, name: Literal["servers", "clients", "rejected"]) -> None:
        self.path = state_dir / "opcua" / name

    def certificates(self) -> dict[Path, x509.Certificate]:
        return {path: read_certificate(path) for path in self._files(".der", ".pem", ".crt", ".cer")}

    def find(self, wanted: str) -> list[Path]:
        """By thumbprint."""
        return [path for path, certificate in self.certificates().items() if thumbprint(certificate) == wanted]

    def add(self, certificate: x509.Certificate) -> Path:
        make_folder(self.path)
        path = self.path / f"{thumbprint(certificate)}.der"
        write_atomically(path, certificate.public_bytes(_DER))
        return path

    def verify(self, chain: list[x509.Certificate], host: str | None = None) -> None:
        """Raises Untrusted, or ValueError with the end of a sentence on why it is refused all the same.

        A certificate that is itself in the folder is good at any address; one from an authority must name `host`.
        """
        leaf, known = chain[0], list(self.certificates().values())
        authorities = [each for each in known if _is_authority(each)]
        issuers = {each.issuer for each in chain}
        if leaf not in known and not any(each.subject in issuers for each in authorities):
            raise Untrusted
        if problem := invalid_now(leaf):
            raise ValueError(problem)
        path = chain if leaf in known else _path_to(authorities, chain, host)
        for revocations in self._revocation_lists():
            for each in path:
                listed = revocations.get_revoked_certificate_by_serial_number(each.serial_number)
                if listed is not None and revocations.issuer == each.issuer:
                    raise ValueError("has been revoked")

    def _revocation_lists(self) -> Iterator[x509.CertificateRevocationList]:
        for path in self._files(".crl"):
            data = _read(path)
            try:
                yield (x509.load_pem_x509_crl if _is_pem(data) else x509.load_der_x509_crl)(data)
            except ValueError:
                raise UserError(f"{path} is not a revocation list in DER or PEM form.") from None

    def _files(self, *suffixes: str) -> list[Path]:
        return sorted(path for path in self.path.glob("[!.]*") if path.suffix.lower() in suffixes)


def _is_authority(certificate: x509.Certificate) -> bool:
    """Many applications mark their own certificate as an authority. Trusting one must not trust what it signs."""
    if alternative_names(certificate, x509.UniformResourceIdentifier):
        return False
    with suppress(x509.ExtensionNotFound):
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    return False


def _path_to(
    authorities: list[x509.Certificate], chain: list[x509.Certificate], host: str | None
) -> list[x509.Certificate]:
    lenient = verification.ExtensionPolicy.permit_all()
    issuer_policy = lenient.require_present(x509.BasicConstraints, verification.Criticality.AGNOSTIC, None)
    policy = verification.PolicyBuilder().store(verification.Store(authorities))
    verifier = policy.extension_policies(ca_policy=issuer_policy, ee_policy=lenient).build_client_verifier()
    try:
        path = verifier.verify(chain[0], chain[1:]).chain
    except verification.VerificationError:
        raise ValueError("does not verify against the trusted authority that it names") from None
    hosts = _hosts(chain[0])
    if host and host.lower() not in map(str.lower, hosts):
        raise ValueError(f"is for {', '.join(hosts) or 'no host'}, not for {host}")
    return path


def _is_pem(data: bytes) -> bool:
    return b"-----BEGIN" in data


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
