"""The simulated plant's tags and stages.

MV101 -> tank (LIT101) -> P101 -> chlorine dosing (P201) -> tank (LIT301) -> P301 -> MV301 -> membrane
"""

from dataclasses import dataclass
from fractions import Fraction

from cmr_agent.domain.stage import StageSpec


@dataclass(frozen=True, slots=True)
class Instrument:
    description: str
    unit: str
    span: float


ACTUATORS = {
    "MV101": Instrument("Raw water inlet valve, open or shut", "", 1),
    "P101": Instrument("Transfer pump speed", "%", 100),
    "P201": Instrument("Chlorine dosing pump speed, set by a PID loop", "%", 100),
    "P301": Instrument("Membrane feed pump speed", "%", 100),
    "MV301": Instrument("Membrane feed valve opening", "%", 100),
}
SENSORS = {
    "FIT101": Instrument("Raw water inflow", "m³/h", 6),
    "LIT101": Instrument("Raw water tank level", "mm", 1200),
    "PIT101": Instrument("Transfer pump discharge pressure", "kPa", 300),
    "FIT201": Instrument("Flow through the dosing line", "m³/h", 6),
    "AIT201": Instrument("Free chlorine", "mg/L", 4),
    "LIT301": Instrument("Membrane feed tank level", "mm", 1200),
    "FIT301": Instrument("Membrane feed flow", "m³/h", 6),
    "DPIT301": Instrument("Pressure across the membrane", "kPa", 100),
    "TIT001": Instrument("Ambient temperature", "°C", 50),
}
INSTRUMENTS = ACTUATORS | SENSORS
TAGS = tuple(INSTRUMENTS)
AMBIENT = "TIT001"

_STAGES = {
    "P1": (("MV101", "P101"), ("FIT101", "LIT101", "PIT101")),
    "P2": (("P101", "P201"), ("FIT201", "AIT201")),
    "P3": (("P301", "MV301", "P101"), ("FIT301", "LIT301", "DPIT301")),
}


def stage_specs(
    period: Fraction = Fraction(1), window: int = 64, stride: int = 32, ambient: bool = False
) -> dict[str, StageSpec]:
    """With `ambient`, every stage has the ambient temperature as context."""
    context = (AMBIENT,) if ambient else ()
    return {
        name: StageSpec(name, causes, effects, period, window, stride, context)
        for name, (causes, effects) in _STAGES.items()
    }
