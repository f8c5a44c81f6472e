import copy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import trustme

from benchmarks.seasons import Simulation, simulation
from cmr_agent.adapters import executor
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.config.compute import ComputeSettings
from tests.support.processes import free_port

QUICK = {
    "detector": {"steps": 60},
    "compute": {"nice": 0},
    "refit": {"quarantine_s": 1800, "margin_s": 300, "lookback_s": 14400, "drift_over_s": 7200, "baseline_s": 7200},
}


@pytest.fixture(scope="session")
def calibrated():
    with simulation(Plant(), **QUICK) as original:
        original.advance(4 * 3600)
        original.calibrate()
        yield original


@pytest.fixture
def gateway(calibrated, tmp_path):
    """A simulated gateway whose stage P3 has just been calibrated."""
    shutil.copytree(calibrated.config.state_dir / "models", tmp_path / "state" / "models")
    made = Simulation(tmp_path, copy.deepcopy(calibrated.plant), **QUICK)
    with made.storage:
        made.follow_store()
        yield made


@pytest.fixture
def without_workers(monkeypatch):
    """Jobs run in a thread, which spares each of them the seconds that a new process needs to import torch."""
    monkeypatch.setattr(executor, "_local", lambda settings: ThreadPoolExecutor(1))


SCHEDULER = """
import asyncio, sys
from distributed import Scheduler, Security
async def main(port, ca, pem):
    security = Security(require_encryption=True, tls_ca_file=ca, tls_scheduler_cert=pem)
    async with Scheduler(host="127.0.0.1", port=int(port), protocol="tls", security=security,
                         dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
        await scheduler.finished()
asyncio.run(main(*sys.argv[1:]))
"""


@dataclass
class Cluster:
    settings: ComputeSettings
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]


@pytest.fixture
def cluster(tmp_path):
    """A Dask scheduler and two workers on loopback, with TLS."""
    authority, port = trustme.CA(), free_port()
    ca, pem = tmp_path / "ca.pem", tmp_path / "node.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    address = f"tls://127.0.0.1:{port}"
    worker = ["-m", "dask", "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]
    worker += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
    worker += ["--tls-ca-file", ca, "--tls-cert", pem]
    with started("-c", SCHEDULER, port, ca, pem) as scheduler, started(*worker) as one, started(*worker) as two:
        yield Cluster(
            ComputeSettings(cluster=address, ca_file=ca, cert_file=pem, connect_timeout_s=120), scheduler, [one, two]
        )


@contextmanager
def started(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()
