import os
import subprocess
import sys
import threading
import time

import psutil
import pytest
import trustme

from cmr_agent.adapters import executor as executors
from cmr_agent.adapters.executor import open_executor, result_of
from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.agent.calibration import calibrate, healthy_sample, load_active
from cmr_agent.config.compute import ComputeSettings
from cmr_agent.config.load import parse_config
from cmr_agent.domain.errors import UserError
from tests.support.processes import free_port, until

AT_FULL_PRIORITY = ComputeSettings(nice=0)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_work_runs_in_another_process_at_low_priority_which_exits_when_idle(monkeypatch):
    monkeypatch.setattr(executors, "_IDLE_S", 0.2)
    with open_executor() as executor:
        pid, niceness = executor.submit(lambda: (os.getpid(), os.nice(0))).result()
        assert pid != os.getpid() and niceness == min(os.nice(0) + 10, 19)
        until(lambda: gone(pid))


def test_a_dead_worker_gives_one_clear_error():
    with pytest.raises(UserError, match="worker process died"), open_executor(AT_FULL_PRIORITY) as executor:
        executor.submit(os._exit, 9).result()


def test_a_job_that_takes_too_long_is_ended():
    with pytest.raises(UserError, match="timeout_s"), open_executor(AT_FULL_PRIORITY) as executor:
        pid = executor.submit(os.getpid).result()
        result_of(executor.submit(time.sleep, 600), 0.1)
    until(lambda: gone(pid))


PARENT = """
import os, time
from cmr_agent.adapters.executor import open_executor
with open_executor() as executor:
    executor.submit(lambda: (print(os.getpid(), flush=True), time.sleep(600))).result()
"""


def test_a_worker_dies_with_its_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    until(lambda: gone(worker))


def test_a_cluster_outlives_a_worker_calibrates_and_reports_its_own_loss(cluster, tmp_path):
    def survivor(marker=tmp_path / "taken by"):
        if not marker.exists():
            marker.write_text(str(os.getpid()))
            threading.Event().wait()
        return os.getpid()

    plant = Plant()
    spec = plant.specs["P2"]
    stage = {"causes": spec.causes, "effects": spec.effects, "window": 64}
    config = parse_config({"detector": {"steps": 5}, "stages": {"P2": stage}}, tmp_path)
    with pytest.raises(UserError, match="was lost"), open_executor(cluster.settings) as executor:
        job = executor.submit(survivor)
        first = int(until(lambda: (tmp_path / "taken by").exists() and (tmp_path / "taken by").read_text(), 120))
        killed, spared = sorted(cluster.workers, key=lambda worker: worker.pid != first)
        killed.kill()
        assert result_of(job, 120) == spared.pid

        calibrate(config, "P2", healthy_sample(config, "P2", [plant.advance(3000)["P2"]]), executor)
        assert load_active(ModelStore(config.state_dir), config.spec("P2"))[0] == 1

        stranger = tmp_path / "stranger.pem"
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(stranger)
        untrusted = cluster.settings.model_copy(update={"cert_file": stranger, "connect_timeout_s": 2})
        with pytest.raises(UserError, match="certificates"), open_executor(untrusted):
            pass

        job = executor.submit(time.sleep, 600)
        cluster.scheduler.kill()
        result_of(job, 300)
    assert cluster.scheduler.wait(10), "the link was lost before the scheduler was"


def test_an_unreachable_cluster_is_named():
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(UserError, match=address), open_executor(ComputeSettings(cluster=address, connect_timeout_s=1)):
        pass


@pytest.mark.parametrize("cluster_address", ["gpu-host:8786", "tls://gpu-host:8786"])
def test_a_cluster_is_secured_unless_the_file_says_otherwise(cluster_address, tmp_path):
    with pytest.raises(UserError, match="tls://"):
        parse_config({"compute": {"cluster": cluster_address}}, tmp_path)
