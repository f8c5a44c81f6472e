import asyncio
import signal
import time
from contextlib import closing

import numpy as np

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.agent.refit.sampling import unpack_sample
from cmr_agent.domain.time import SECOND, iso
from tests.daemon.rig import Rig
from tests.opcua.peer import node, serving
from tests.support.processes import cli, free_port, until

TABLES = "[detector]\nsteps = 10\n[refit]\nquarantine_s = 0\nmargin_s = 0\nbaseline_s = 1\n[compute]\nnice = 0\n"


def test_a_running_daemon_follows_calibration_refits_and_a_new_baseline(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        rig.configure(tables=TABLES)
        rig.start()
        until(lambda: rig.stage().data_needed_s == 0, 240)
        rig.cli("calibrate", "--stage", "A")
        assert rig.reach("monitoring").model_version == 1
        assert rig.status().refits.next_run.endswith(" UTC")

        rig.pumps.offsets["flowA"] = 30
        until(rig.alarm)
        rig.cli("models", "baseline", "--stage", "A", "--reason", "new flow meter")
        assert rig.alarm() is None and "new flow meter" in rig.reach("collecting").detail

        until(lambda: rig.status().refits.awaiting_approval == {"A": 2}, 240)
        assert rig.stage().state == "collecting"
        rig.cli("models", "activate", "--stage", "A", 2)
        assert rig.reach("monitoring").model_version == 2

        rig.configure(tables=TABLES + f'cluster = "tcp://127.0.0.1:{free_port()}"\nconnect_timeout_s = 2\n')
        rig.process.send_signal(signal.SIGHUP)
        until(lambda: "reloaded" in rig.log.read_text())
        before = rig.stage()
        assert "Dask cluster" in rig.cli("models", "refit", "--stage", "A", check=False).stderr
        after = rig.stage()
        assert after.windows_scored > before.windows_scored and after.windows_skipped == before.windows_skipped
        rig.stop()


async def test_calibration_can_read_the_history_of_an_opc_ua_server(tmp_path):
    start, speeds = (time.time_ns() // SECOND - 1000) * SECOND, np.random.default_rng(0).uniform(40, 80, 400).tolist()
    async with serving() as peer:
        for name, gain in (("flow", 0.5), ("unused", 1), ("pump", 1)):
            variable = await peer.add(name)
            await peer.write(variable, 1.0, at=start - SECOND)
            await peer.server.historize_node_data_change(variable, period=None)
            for second, speed in enumerate(speeds):
                await peer.write(variable, gain * speed, at=start + second * SECOND)
        tags = "".join(f'{name} = "{node(name)}"\n' for name in ("flow", "unused", "pump"))
        (tmp_path / "cmr-agent.toml").write_text(
            f'{TABLES}[sources.plc]\nprotocol = "opcua"\nendpoint = "opc.tcp://127.0.0.1:{peer.port}"\n'
            f'security = "none"\n[sources.plc.tags]\n{tags}'
            '[stages.A]\ncauses = ["pump"]\neffects = ["flow"]\nwindow = 8\n'
        )
        await asyncio.to_thread(cli, "calibrate", "--stage", "A", "--history", "--start", iso(start), cwd=tmp_path)
    store = ModelStore(tmp_path / "state")
    (run,) = unpack_sample(store.read_sample("A", 1))
    assert run.start == start
    np.testing.assert_allclose(run.values, [speeds, np.multiply(speeds, 0.5)], rtol=1e-6)
