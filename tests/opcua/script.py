"""Drives a Timeline with made-up cycles, on a clock of its own."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np

from cmr_agent.adapters.opcua.decode import RECORD, SCALAR, Values
from cmr_agent.adapters.opcua.items import plan_items
from cmr_agent.adapters.opcua.source import OpcUaSource
from cmr_agent.adapters.opcua.subscriptions import Cycle
from cmr_agent.adapters.opcua.timeline import Timeline
from cmr_agent.domain.time import SECOND, nanos
from tests.opcua.peer import Collector, settings_for

START = 1_700_000_000 * SECOND


def at(seconds):
    return START + nanos(Fraction(str(seconds)))


class Script(Collector):
    def __init__(self, tags, period, folder, queue=100):
        settings = settings_for(4840, tags)
        periods = dict.fromkeys(settings.tags, period)
        super().__init__(OpcUaSource("plc", settings, periods, folder), period)
        items = plan_items(settings, periods)
        granted = SimpleNamespace(RevisedQueueSize=queue, RevisedSamplingInterval=0)
        self.timeline = Timeline(settings, items)
        self.timeline.adopt(SimpleNamespace(granted=dict.fromkeys(range(len(items)), granted), interval_s=0.1))
        self.timeline.begin(START)
        self._previous = START

    def publish(self, seconds, *changes):
        """Each change is a handle, a value, a source time in seconds, and perhaps a status code."""
        records, arrays = np.zeros(len(changes), RECORD), {}
        for row, (handle, value, stamp, *status) in enumerate(changes):
            length = SCALAR
            if isinstance(value, np.ndarray):
                arrays[row], length, value = value, len(value), np.nan
            records[row] = value, 0 if stamp is None else at(stamp), 0, handle, sum(status), length, 0, 11
        cycle = Cycle(Values(records, arrays), at(seconds), self._previous, at(seconds))
        self.take(self.timeline.batch(cycle, 0))
        self._previous = at(seconds)
