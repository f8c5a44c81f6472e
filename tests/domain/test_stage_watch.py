from fractions import Fraction

import numpy as np
import pytest

from cmr_agent.domain.evidence import Evidence, Limits, weigh
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.stage import Condition, StageSpec, StageState, Trigger
from cmr_agent.domain.stage_watch import StageWatch
from cmr_agent.domain.time import SECOND


def watch_of(**keys):
    return StageWatch(StageSpec("P", ("pump",), ("flow",), Fraction(1), window=8, stride=4, **keys))


def ones(watch, length):
    return Frame.of(watch.spec.tags, watch.spec.period, 0, np.ones((len(watch.spec.tags), length)))


@pytest.mark.parametrize("step", [1, 5, 40])
@pytest.mark.parametrize(("held", "doubted"), [([17], [19, 23]), (slice(1, None, 2), [])])
def test_a_missed_poll_puts_its_windows_in_doubt_and_slow_polling_does_not(step, held, doubted):
    watch = watch_of()
    frame = ones(watch, 40)
    frame.quality[0, held] = Quality.HELD
    cut = [windows for low in range(0, 40, step) for windows in watch.push(frame.between(low, low + step))]
    ends = [end // SECOND for windows in cut for end in windows.end[windows.doubtful]]
    assert [end for end in ends if end > 15] == doubted


def test_a_doubtful_window_waits_for_the_on_delay():
    limits = Limits(threshold=5, deadband=1, immediate=9, on_delay_s=8, off_delay_s=0)
    pending = weigh(Evidence(), 0, 99, limits, doubtful=True)
    assert not pending.active
    assert weigh(pending, 8 * SECOND, 99, limits, doubtful=True).active


def test_a_stopped_machine_says_so_but_a_lost_run_command_is_no_data():
    watch = watch_of(running=Condition("on"))
    frame = ones(watch, 3)
    frame.values[2, 1:], frame.quality[2, 2] = [0, np.nan], Quality.MISSING
    states = [watch.push(frame.between(slot, slot + 1)) or watch.state(has_model=True)[0] for slot in range(3)]
    assert states == [StageState.WARMING_UP, StageState.STOPPED, StageState.NO_DATA]


def test_a_trigger_that_never_fires_is_not_taken_for_monitoring():
    watch = watch_of(trigger=Trigger("busy"))
    frame = ones(watch, 100)
    watch.push(frame.between(0, 1))
    watch.push(frame.between(1, 100))
    assert watch.state(has_model=True) == (StageState.STOPPED, "busy has begun no cycle for 99 s")
