"""What a model expects of recorded samples, sample by sample, for charts."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cmr_agent.agent.console import Traces
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.windowing import Windower


def expected_traces(detector: Detector, frames: Iterable[Frame]) -> Traces | None:
    """Where windows overlap, a sample is given by the first to hold it, which knew the most about its past."""
    spec = detector.spec
    windower = Windower(replace(spec, stride=max(spec.stride, spec.window // 4)))
    times, expected, bands = [], [], []
    covered = -1
    for frame in frames:
        for windows in windower.push(frame):
            expectation = detector.expect(windows)
            for row, (start, end) in enumerate(zip(windows.start.tolist(), windows.end.tolist(), strict=True)):
                time = start + np.linspace(0, end - start, spec.window).round().astype(np.int64)
                new, covered = time > covered, end
                times.append(time[new])
                expected.append(expectation.expected[row][:, new])
                bands.append(expectation.band[row][:, new])
    if not times:
        return None
    return Traces(spec.scored, np.concatenate(times), np.hstack(expected), np.hstack(bands))
