"""What the simulator can play: the plant or a recording, each with the stages that suit it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from cmr_agent.adapters.files.recording import Recording
from cmr_agent.adapters.plant.faults import Fault
from cmr_agent.adapters.plant.layout import INSTRUMENTS, TAGS
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.adapters.plant.playback import retimed
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.stage import StageSpec


@dataclass(frozen=True)
class Scene:
    tags: tuple[str, ...]
    units: Mapping[str, str]
    period: Fraction
    stages: Sequence[StageSpec]
    frames: Callable[[], Iterator[Frame]]
    length: Callable[[], int]  # in samples, of a scene that ends
    number_type: str = "float64"
    # What a cue starts. If there is nothing, the scene as a whole waits for it.
    on_cue: Callable[[], None] | None = None


def plant_scene(plant: Plant, faults: Sequence[Fault], period: Fraction, seconds: float, chunk_s: int) -> Scene:
    """The faults' times count from the cue."""

    def frames() -> Iterator[Frame]:
        while (left := seconds - plant.elapsed_s) > 0:
            yield Frame.of(TAGS, period, plant.elapsed_s, plant.sample(math.ceil(min(chunk_s, left))))

    def start_faults() -> None:
        now = plant.elapsed_s
        plant.faults = [replace(fault, start_s=now + fault.start_s, end_s=now + fault.end_s) for fault in faults]

    units = {tag: instrument.unit for tag, instrument in INSTRUMENTS.items()}
    return Scene(
        TAGS, units, period, list(plant.specs.values()), frames, lambda: math.ceil(seconds), "float32", start_faults
    )


def recorded_scene(recording: Recording, period: Fraction, stages: Sequence[StageSpec], repeat: bool) -> Scene:
    def frames() -> Iterator[Frame]:
        yield from recording.frames(recording.tags, recording.step)
        while repeat:
            yield from recording.frames(recording.tags, recording.step)

    def length() -> int:
        return max(frame.end_slot for frame in retimed(frames(), period))

    return Scene(recording.tags, recording.units, period, stages, frames, length)
