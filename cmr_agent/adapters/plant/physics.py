"""The plant and its controller, a second at a time."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cmr_agent.adapters.plant.faults import FaultKind
from cmr_agent.adapters.plant.layout import TAGS
from cmr_agent.domain.compiled import compiled

type State = Any  # one record of `initial_state()`

# The rows of `damage`.
DAMAGE = (
    (FaultKind.WORN_PUMP, "P101"),
    (FaultKind.WORN_PUMP, "P201"),
    (FaultKind.WORN_PUMP, "P301"),
    (FaultKind.STICKING_VALVE, "MV101"),
    (FaultKind.STICKING_VALVE, "MV301"),
    (FaultKind.LEAK, "LIT101"),
    (FaultKind.LEAK, "LIT301"),
)
_WEAR_P101, _WEAR_P201, _WEAR_P301, _STICK_MV101, _STICK_MV301, _LEAK_T101, _LEAK_T301 = range(len(DAMAGE))

USUAL_AMBIENT = 15.0
_MM_PER_FLOW = 1.0  # level change in a second, per m³/h
_FLOW_SPAN = 6.0
_CHLORINE_SETPOINT = 2.0

# Commands and sensor readings go by their tags' names; the rest is hidden from the agent.
_HIDDEN = (
    *("inlet", "supply", "raw_level", "transfer_speed", "transfer_flow", "transfer_timer"),
    *("dosed", "chlorine", "demand", "integral", "last_error"),
    *("feed_level", "feed_speed", "feed_valve", "feed_timer", "valve_timer", "weather"),
)


def initial_state() -> NDArray[Any]:
    state = np.zeros(1, [(name, np.float64) for name in TAGS + _HIDDEN])
    for name in ("raw_level", "LIT101", "feed_level", "LIT301"):
        state[name] = 650
    for name in ("dosed", "chlorine", "AIT201"):
        state[name] = _CHLORINE_SETPOINT
    return state


@compiled
def _drift(value: float, spread: float, seconds: float, random: Generator) -> float:
    """Wanders around zero by about `spread`, and forgets its past in about `seconds`."""
    return value - value / seconds + spread * math.sqrt(2 / seconds) * random.standard_normal()


@compiled
def _travel(position: float, command: float, stiction: float) -> float:
    """A motorised valve, which takes 8 s from shut to open."""
    distance = command - position
    return position + math.copysign(min(max(abs(distance) - stiction, 0.0), 0.125), distance)


@compiled
def _metered(flow: float, random: Generator) -> float:
    """A flow meter, with the usual cut-off near zero."""
    reading = flow + (0.008 + 0.004 * flow) * random.standard_normal()
    return reading if reading > 0.05 else 0.0


@compiled
def _control_tanks(s: State, random: Generator) -> None:
    """Level switches, and duties that change every minute or so as orders for water come in."""
    if s.LIT101 < 500 or s.LIT101 > 800:
        s.MV101 = 1.0 if s.LIT101 < 500 else 0.0
    s.transfer_timer -= 1
    if s.transfer_timer <= 0:
        s.transfer_timer = random.uniform(25, 90)
        wanted = random.triangular(35, 60, 100) + (650 - s.LIT301) / 25
        s.P101 = min(max(round(wanted), 35), 100)
    s.feed_timer -= 1
    if s.feed_timer <= 0:
        resting = s.P301 > 0 and random.random() < 0.15  # the membrane is relaxed now and then
        s.feed_timer = random.uniform(15, 25) if resting else random.uniform(25, 90)
        s.P301 = 0 if resting else round(random.uniform(50, 95))
    s.valve_timer -= 1
    if s.valve_timer <= 0:
        s.valve_timer = random.uniform(20, 70)
        s.MV301 = 5 * round(random.uniform(8, 20))
    if s.LIT301 > 850 and s.P101 > 0:
        s.P101, s.transfer_timer = 0.0, random.uniform(25, 50)
    if s.LIT301 < 450 and s.P301 > 0:
        s.P301, s.feed_timer = 0.0, random.uniform(15, 25)


@compiled
def _control_dosing(s: State) -> None:
    """Doses in proportion to the flow; a PID loop on the chlorine analyser trims the ratio."""
    error = (_CHLORINE_SETPOINT - s.AIT201) / _CHLORINE_SETPOINT
    if s.FIT201 > 1:
        s.integral = min(max(s.integral + 0.015 * error, -0.5), 1.0)
    trim = 0.3 * error + s.integral + 0.2 * (error - s.last_error)
    s.last_error = error
    s.P201 = min(max(18 * s.FIT201 * (1 + trim), 0.0), 100.0)


@compiled
def _raw_water(s: State, damage: NDArray[np.float64], random: Generator) -> None:
    s.inlet = _travel(s.inlet, s.MV101, damage[_STICK_MV101])
    s.supply = _drift(s.supply, 0.006, 40, random)
    inflow = 5.2 * s.inlet * (1 + s.supply)
    s.transfer_speed += (s.P101 / 100 - s.transfer_speed) / 2.5
    delivery = s.transfer_speed * (1 - damage[_WEAR_P101])
    s.transfer_flow = 4.0 * delivery * (1 + (s.raw_level - 650) / 12000) * min(s.raw_level / 50, 1.0)
    change = inflow - s.transfer_flow - _FLOW_SPAN * damage[_LEAK_T101]
    s.raw_level = min(max(s.raw_level + _MM_PER_FLOW * change, 0.0), 1200.0)
    s.FIT101 = _metered(inflow, random)
    s.LIT101 = s.raw_level + 0.8 * random.standard_normal()
    s.PIT101 = 0.0098 * s.raw_level + 240 * delivery**2 + 0.7 * random.standard_normal()


@compiled
def _dosing(s: State, damage: NDArray[np.float64], warmth: float, random: Generator) -> None:
    s.demand = _drift(s.demand, 0.008, 60, random)
    if s.transfer_flow > 0.3:
        strength = (1 - damage[_WEAR_P201]) * (1 - 0.006 * warmth - s.demand)  # warm water uses up more chlorine
        entering = _CHLORINE_SETPOINT * strength * s.P201 / (18 * s.transfer_flow)
        mixing = s.transfer_flow / 16
        s.dosed += mixing * (entering - s.dosed)
        s.chlorine += mixing * (s.dosed - s.chlorine)
    s.FIT201 = _metered(s.transfer_flow, random)
    s.AIT201 = s.chlorine + 0.008 * random.standard_normal()


@compiled
def _filtration(s: State, damage: NDArray[np.float64], warmth: float, random: Generator) -> None:
    s.feed_speed += (s.P301 / 100 - s.feed_speed) / 2.5
    s.feed_valve = _travel(s.feed_valve, s.MV301 / 100, damage[_STICK_MV301])
    viscosity = math.exp(-0.015 * warmth)
    conductance = s.feed_valve / math.sqrt(0.6 + 0.4 * viscosity * s.feed_valve**2)
    suction = (1 + (s.feed_level - 650) / 12000) * min(s.feed_level / 50, 1.0)
    flow = 4.6 * s.feed_speed * (1 - damage[_WEAR_P301]) * conductance * suction
    change = s.transfer_flow - flow - _FLOW_SPAN * damage[_LEAK_T301]
    s.feed_level = min(max(s.feed_level + _MM_PER_FLOW * change, 0.0), 1200.0)
    s.FIT301 = _metered(flow, random)
    s.LIT301 = s.feed_level + 0.8 * random.standard_normal()
    s.DPIT301 = viscosity * flow * (11 + flow) + 0.3 * random.standard_normal()


@compiled
def simulate(
    state: NDArray[Any],
    numbers: NDArray[np.float64],
    ambient: NDArray[np.float64],
    damage: NDArray[np.float64],
    random: Generator,
    out: NDArray[np.float64],
) -> None:
    """Fills `out` (tag, second). `numbers` is `state` seen as a plain row; `damage` is (second, DAMAGE)."""
    s = state[0]
    for second in range(len(ambient)):
        s.weather = _drift(s.weather, 0.15, 300, random)
        warmth = ambient[second] + s.weather - USUAL_AMBIENT
        _control_tanks(s, random)
        _control_dosing(s)
        _raw_water(s, damage[second], random)
        _dosing(s, damage[second], warmth, random)
        _filtration(s, damage[second], warmth, random)
        s.TIT001 = USUAL_AMBIENT + warmth + 0.03 * random.standard_normal()
        for tag in range(len(out)):
            out[tag, second] = numbers[tag]
