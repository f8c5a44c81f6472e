"""Against a server that we did not write: encrypted, with a login, and with tight limits."""

import shutil
import time
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from cmr_agent.adapters.opcua.browse import find_variables
from cmr_agent.adapters.opcua.certificates import Identity, TrustFolder, read_certificate, thumbprint
from cmr_agent.adapters.opcua.history import read_history
from cmr_agent.adapters.opcua.session import connected
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.status import LinkState
from cmr_agent.domain.time import SECOND
from tests.opcua.peer import collecting, counts_exactly, eventually, node, runs, settings_for
from tests.peers import node as node_opcua
from tests.support.processes import free_port, until
from tests.support.proxy import Proxy

PERIOD = Fraction(1, 100)
LIMITS = {
    "maxMonitoredItemsPerSubscription": 12,
    "operationLimits": {"maxMonitoredItemsPerCall": 5, "maxNodesPerRead": 7},
}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    node_opcua.require()
    folder, port = tmp_path_factory.mktemp("node"), free_port()
    (folder / "password").write_text("correct horse")
    trusted = folder / "pki" / "trusted" / "certs"
    trusted.mkdir(parents=True)
    shutil.copy(Identity.own(folder, "client").path, trusted)
    options = {"port": port, "folder": folder, "users": {"cmr": "correct horse"}, "channels": 3, "limits": LIMITS}
    with node_opcua.running("server.js", **options) as server:
        until(lambda: node_opcua.is_ready(server), 180)
        certificate = read_certificate(folder / "pki" / "own" / "certs" / "certificate.pem")
        TrustFolder(folder, "servers").add(certificate)
        login = {"security": "encrypt", "username": "cmr", "password": {"file": folder / "password"}}

        def settings(tags=(), port=port, **options):
            return settings_for(port, tags, **login | {"timeout_s": 40, "lateness_s": 1.5} | options)

        yield SimpleNamespace(state=folder, port=port, settings=settings, certificate=certificate)


@pytest.mark.parametrize(
    ("security", "policy"), [("encrypt", None), ("encrypt", "Aes128_Sha256_RsaOaep"), ("sign", "Basic256Sha256")]
)
async def test_values_and_units_arrive_under_each_policy(plant, security, policy):
    tags = {"Running": node("Running"), "Speed": node("Speed"), "Level": "/Plant/Level"}
    async with collecting(plant.settings(tags, security=security, policy=policy, lateness_s=0), plant.state) as plc:
        await eventually(lambda: [plc.last(tag) for tag in tags] == [1, -1450, 812.5])
        await eventually(lambda: plc.status.units == {"Level": "mm"})


async def test_a_client_that_it_does_not_know_is_told_so(plant, tmp_path):
    TrustFolder(tmp_path, "servers").add(plant.certificate)
    with pytest.raises(UserError, match=f"refused.*{thumbprint(Identity.own(tmp_path, 'client').certificate)}"):
        async with connected(plant.settings(), tmp_path):
            pass


async def test_more_tags_than_one_subscription_takes_lose_nothing_over_a_cut(plant):
    names = [f"T{at}" for at in range(30)]
    with Proxy(plant.port) as proxy:
        async with collecting(plant.settings([*names, "Count"], proxy.port), plant.state, PERIOD) as plc:
            start, cut = plc.complete_until + SECOND // 10, time.monotonic()
            proxy.stall()
            await eventually(lambda: time.monotonic() > cut + 0.5)
            proxy.cut()
            await eventually(lambda: time.monotonic() > cut + 2.5 and plc.status.link is LinkState.LOST)
            proxy.restore()
            await plc.until_now()
            assert not plc.status.tag_problems and plc.status.reconnects == 1
    frame = plc.frame(start)
    assert (np.arange(30) == frame.values[:30].T).all()
    assert runs(frame, 30) == [Quality.GOOD]
    assert (np.diff(plc.samples("Count").value) == 1).all()
    assert plc.status.clock_offset_s != 0 or counts_exactly(frame, 30)


async def test_three_channels_at_64_khz_arrive_whole_and_in_phase(plant):
    tags = {f"V{at}": {"node": node(f"V{at}"), "rate_hz": 64000, "counter": node("Blocks")} for at in range(3)}
    async with collecting(plant.settings(tags), plant.state, Fraction(1, 64000)) as plc:
        await eventually(lambda: plc.last("V2") is not None)
        start = max(int(plc.samples(tag).time[0]) for tag in tags)
        await eventually(lambda: plc.complete_until > start + SECOND)
    frame = plc.frame(start)
    assert (frame.quality == Quality.GOOD).all() and (frame.values == frame.values[0]).all()
    assert set(np.diff(frame.values[0])) <= {1, -639_999}


async def test_its_history_and_its_folders_can_be_read(plant):
    end = time.time_ns() - SECOND // 2
    slices = read_history("plc", plant.settings(["Count"]), {"Count": PERIOD}, plant.state, end - SECOND // 2, end)
    stored = Batch.concatenate([batch async for batch in slices])
    assert len(stored) > 45 and (np.diff(stored.value) == 1).all()
    found = {each.name: each for each in await find_variables(plant.settings(), plant.state, under="/Plant")}
    assert (found["Level"].unit, found["V0"].data_type, found["T29"].value) == ("mm", "Float[6400]", 29)
