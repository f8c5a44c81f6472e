from itertools import count

import numpy as np

from cmr_agent.adapters.modbus.frozen import FrozenCheck
from cmr_agent.domain.samples import Quality
from tests.modbus.device import Device, holding, settings_of, watching


def qualities(tags, polls):
    """A letter per poll for each tag, polling once a second."""
    settings = settings_of(tags).tags
    check, seen = FrozenCheck(list(settings), list(settings.values()), 1.0), []
    for values in polls:
        quality = np.zeros(len(tags), np.uint8)
        check.apply(np.array(values, float), quality, 1.0)
        seen.append(quality)
    return ["".join(Quality(each).name[0] for each in row) for row in np.array(seen).T]


def test_a_freeze_is_doubted_early_so_that_it_is_not_learned():
    tags = {"noisy": holding(0, frozen_after_s=6), "setpoint": holding(1)}
    readings = [1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]
    assert qualities(tags, [(reading, 50) for reading in readings]) == ["UGGGGUUUBBGG", "G" * 12]


def test_a_heartbeat_speaks_for_its_own_unit_only():
    tags = {"beat": holding(0, heartbeat=True, frozen_after_s=3), "same": holding(1), "other": holding(1, unit=2)}
    assert qualities(tags, [(beat, 5, 5) for beat in (0, 1, 0, 0, 0, 0, 1)]) == ["UGGGUBG", "UGGGUBG", "G" * 7]


def test_a_slow_heartbeat_is_trusted_between_beats():
    assert qualities({"beat": holding(0, heartbeat=True)}, [[n // 4] for n in range(20)]) == ["UUUU" + "G" * 16]


async def test_a_device_that_answers_with_frozen_values_gives_no_data_and_names_the_tags():
    tags = {"BEAT": holding(0, heartbeat=True, frozen_after_s=0.3), "FLOW": holding(1), "SETPOINT": holding(2)}
    async with Device() as device, watching(device.endpoint, tags) as watch:
        ticks = count()

        def running(_, frame):
            device.words |= dict.fromkeys((0, 1), next(ticks))
            return frame

        device.tamper = running
        await watch.until(lambda values: values["SETPOINT"] == 2)
        device.tamper = lambda _, frame: frame
        await watch.until_equal(dict.fromkeys(tags, "BAD"))
        problems = watch.source.status.tag_problems
        assert problems.keys() == tags.keys() and "frozen: the heartbeat BEAT" in problems["FLOW"]
        device.tamper = running
        await watch.until(lambda values: values["SETPOINT"] == 2)
