"""The people and scripts that may use the HMI. They live in `state_dir`, so signing in needs no database."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Literal

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from pydantic import TypeAdapter, ValidationError

from cmr_agent.adapters.atomic import locked, make_folder, write_atomically
from cmr_agent.config.suggest import closest
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import NEVER, Nanos

SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 256
_NAME = re.compile(r"\w([\w .@\-]{0,62}\w)?")
# One lane, so that signing in never takes every core from scoring.
_HASHER = PasswordHasher(parallelism=1)


class Role(StrEnum):
    """Each may do all that the ones before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ENGINEER = "engineer"

    def covers(self, needed: Role) -> bool:
        return list(Role).index(self) >= list(Role).index(needed)


@dataclass(frozen=True, slots=True)
class Token:
    digest: str
    expires: Nanos = NEVER


@dataclass(frozen=True, slots=True)
class User:
    name: str
    role: Role
    password_hash: str | None = field(default=None, repr=False)
    tokens: tuple[Token, ...] = field(default=(), repr=False)
    # Sessions carry this and end when it changes.
    stamp: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True, slots=True)
class _Stored:
    version: Literal[1]
    users: tuple[User, ...]


_FORMAT = TypeAdapter(_Stored)


class Users:
    """Names ignore case. Changes made by another process are seen at once."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "hmi" / "users.json"
        self._cached: tuple[object, dict[str, User]] = (None, {})

    def all(self) -> list[User]:
        return sorted(self._read().values(), key=lambda user: _key(user.name))

    def find(self, name: str) -> User | None:
        return self._read().get(_key(name))

    def by_password(self, name: str, password: str) -> User | None:
        """Slow on purpose, and just as slow for a name that does not exist."""
        user = self.find(name)
        try:
            _HASHER.verify((user and user.password_hash) or _decoy_hash(), password)
        except VerificationError, InvalidHashError:
            return None
        return user

    def by_token(self, secret: str, now: Nanos) -> tuple[User, Token] | None:
        wanted = digest(secret)
        for user in self._read().values():
            for token in user.tokens:
                if secrets.compare_digest(token.digest, wanted) and now < token.expires:
                    return user, token
        return None

    def add(self, name: str, role: Role, password: str | None) -> None:
        """Without a password the user can sign in only with a token."""
        if not _NAME.fullmatch(name):
            raise UserError(f"{name!r} cannot be a user name. Use up to 64 letters, digits, spaces and . @ - _")
        user = User(name, role, None if password is None else _hashed(password))
        with self._editing() as users:
            if _key(name) in users:
                raise UserError(f"There is already a user {name}. Change it with `cmr-agent users password` or `role`.")
            users[_key(name)] = user

    def remove(self, name: str) -> None:
        with self._editing() as users:
            del users[_known(name, users)]

    def set_role(self, name: str, role: Role) -> None:
        with self._editing() as users:
            key = _known(name, users)
            users[key] = replace(users[key], role=role)

    def set_password(self, name: str, password: str) -> None:
        """Signs the user out everywhere."""
        hashed = _hashed(password)
        with self._editing() as users:
            key = _known(name, users)
            users[key] = User(users[key].name, users[key].role, hashed, users[key].tokens)

    def issue_token(self, name: str, now: Nanos, expires: Nanos = NEVER) -> str:
        """Only a digest is stored, so the token cannot be shown again."""
        secret = f"cmr_{secrets.token_urlsafe(32)}"
        with self._editing() as users:
            key = _known(name, users)
            kept = [token for token in users[key].tokens if now < token.expires]
            users[key] = replace(users[key], tokens=(*kept, Token(digest(secret), expires)))
        return secret

    def revoke(self, name: str) -> None:
        """Ends all of a user's tokens and sessions."""
        with self._editing() as users:
            key = _known(name, users)
            users[key] = User(users[key].name, users[key].role, users[key].password_hash)

    def _read(self) -> dict[str, User]:
        try:
            stat = self._path.stat()
            seen = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
            if seen != self._cached[0]:
                stored = _FORMAT.validate_json(self._path.read_bytes())
                self._cached = (seen, {_key(user.name): user for user in stored.users})
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise UserError(f"Cannot read {self._path}: {error.strerror}. Run this as the service's user.") from None
        except ValidationError:
            raise UserError(
                f"{self._path} is damaged or from a newer version. Restore it, or delete it and add the users again."
            ) from None
        return self._cached[1]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, User]]:
        make_folder(self._path.parent)
        with locked(self._path.parent):
            self._cached = (None, {})
            users = dict(self._read())
            yield users
            write_atomically(self._path, _FORMAT.dump_json(_Stored(1, tuple(users.values())), indent=2), 0o600)
            self._cached = (None, {})


def digest(secret: str) -> str:
    """For long random secrets, which need no slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _key(name: str) -> str:
    return name.strip().casefold()


def _known(name: str, users: dict[str, User]) -> str:
    if _key(name) not in users:
        raise UserError(f"There is no user {name!r}. {closest(name, [user.name for user in users.values()])}")
    return _key(name)


def _hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise UserError(f"Choose a password of {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
    return _HASHER.hash(password)


@cache
def _decoy_hash() -> str:
    return _HASHER.hash(secrets.token_urlsafe(32))
