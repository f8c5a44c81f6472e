import time
from fractions import Fraction

import numpy as np
import pytest

from cmr_agent.adapters.opcua import history
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.grid import frames_of
from cmr_agent.domain.time import NEVER, SECOND
from tests.opcua.peer import settings_for

pytestmark = pytest.mark.asyncio(loop_scope="module")
PERIOD = Fraction(1)
START = (time.time_ns() // SECOND - 1000) * SECOND


async def record(peer, name, values):
    """`values` are by the second after START."""
    variable = await peer.add(name)
    await peer.server.historize_node_data_change(variable, period=None)
    peer.server.iserver.history_manager.storage._datachanges[variable.nodeid] = [
        peer.data_value(value, START + second * SECOND, "Good" if value is not None else "BadSensorFailure")
        for second, value in values.items()
    ]


async def read(peer, folder, names, seconds, effects=()):
    """A row for each tag and a column for each second."""
    settings, table = settings_for(peer.port, ["unwanted", *names]), np.full((len(names) + 1, seconds + 1), np.nan)
    periods = dict.fromkeys(names, PERIOD)
    async for batch in history.read_history("plc", settings, periods, folder, START, START + seconds * SECOND, effects):
        assert batch.backfill
        for frame in frames_of(batch, settings.tags, PERIOD, np.full(len(table), NEVER)):
            table[:, (frame.times() - START) // SECOND] = frame.values
    return table[1:]


@pytest.mark.parametrize("per_slice", [14, 60, 200_000])
async def test_history_is_read_in_pages_and_slices_and_silence_is_a_gap(peer, tmp_path, monkeypatch, per_slice):
    monkeypatch.setattr(history, "_SAMPLES_PER_SLICE", per_slice)
    monkeypatch.setattr(peer.server.iserver.history_manager.storage, "max_history_data_response_size", 5)
    flow = {second: float(second) for second in [*range(-5, 30), *range(70, 120)]} | {90: None}
    valve, sensor = f"valve{per_slice}", f"flow{per_slice}"
    await record(peer, valve, {-86400: 1.0, 20: 2.0, 50: 3.0})
    await record(peer, sensor, flow)
    valves, flows = await read(peer, tmp_path, [valve, sensor], 100, effects=[sensor])
    seconds = np.r_[0:30, 70:101]
    np.testing.assert_array_equal(flows[seconds], np.where(seconds == 90, np.nan, seconds))
    np.testing.assert_array_equal(valves[seconds], [1] * 20 + [2] * 10 + [3] * 31)
    assert np.isnan(flows[41:70]).all() and np.isnan(valves[41:70]).all()


async def test_a_tag_without_history_is_named(peer, tmp_path):
    await record(peer, "kept", {0: 1.0})
    await peer.add("forgotten")
    with pytest.raises(UserError, match="no history for forgotten: BadHistoryOperationUnsupported"):
        await read(peer, tmp_path, ["kept", "forgotten"], 10)
