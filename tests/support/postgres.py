"""A PostgreSQL server of the test run's own."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import lacking
from tests.support.processes import free_port, until


def binaries():
    """Debian keeps the server's programs off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: int(path.parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb") or lacking("PostgreSQL is not installed")
    return Path(initdb).resolve().parent


class Postgres:
    """A private cluster on a free loopback port. As a context manager it is started, and removed afterwards.

    Only a role named `guarded` is asked for its password.
    """

    def __init__(self, **settings):
        self.port = free_port()
        self.url = f"postgresql://cmr@127.0.0.1:{self.port}/postgres"
        self._programs = binaries()
        self._settings = {"fsync": "off", "shared_buffers": "32MB", "max_connections": 100} | settings
        self._folder = Path(tempfile.mkdtemp(prefix="cmr-postgres-"))
        self._process = None
        self._identity = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["-D", "data", "-U", "cmr", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        command = [self._programs / "initdb", *options]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **self._identity)
        rules = self._folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all guarded 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        if self._process:
            return
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | self._settings
        command = [self._programs / "postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._identity)
        until(self._is_ready, timeout=120, interval=0.05)

    def stop(self, crash=False):
        """After a crash, the next start has to recover from the write-ahead log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(120)
            self._process = None

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url, autocommit=True, connect_timeout=30)

    def new_database(self):
        """Returns its URL. It is a schema, which takes far fewer files than a database and looks the same."""
        name = f"test_{secrets.token_hex(6)}"
        with self.connect() as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def remove(self):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.remove()

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def postgres():
    """Shared by the tests of one process, so never stop it."""
    with Postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    """For a test that stops and starts the server."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'test.db'}"
    return request.getfixturevalue("postgres_url")
