"""Decides which tags are causes, effects or context, and which are left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from cmr_agent.agent.proposal.naming import family, suggested_role
from cmr_agent.agent.proposal.profile import Profile

_LEAST_PRESENT = 0.5


@dataclass(frozen=True, slots=True)
class Choice:
    role: Literal["cause", "effect", "context"] | None  # None leaves the tag out
    reason: str
    guessed: bool = False


def by_name(tag: str, otherwise: Choice) -> Choice:
    match suggested_role(tag):
        case "bookkeeping":
            return Choice(None, "named like a label, a counter or a clock")
        case "cause":
            return Choice("cause", "named like an actuator or a set point")
        case "effect":
            return Choice("effect", "named like a measurement")
        case "context":
            return Choice("context", "named like an ambient condition")
    return otherwise


def choose(profiles: Mapping[str, Profile]) -> dict[str, Choice]:
    choices = {tag: _by_itself(tag, profile) for tag, profile in profiles.items()}
    switching = {family(tag) for tag, choice in choices.items() if choice.role == "cause" and profiles[tag].has_states}
    for tag, profile in profiles.items():
        is_actuator = suggested_role(tag) == "cause" or (family(tag) in switching and profile.whole)
        if profile.distinct == 1 and profile.present >= _LEAST_PRESENT and is_actuator:
            choices[tag] = Choice("cause", f"an actuator that stayed at {profile.low:g}; any change will alarm")
    return choices


def _by_itself(tag: str, profile: Profile) -> Choice:
    if profile.present < _LEAST_PRESENT:
        return Choice(None, f"has a value only {profile.present:.0%} of the time")
    if profile.distinct == 1:
        return Choice(None, f"never moves from {profile.low:g}")
    if profile.rising:
        return Choice(None, "only ever rises, like a counter or a clock")
    if profile.has_states:
        states = Choice("cause", f"switches between {profile.distinct} states")
        return states if suggested_role(tag) == "cause" else by_name(tag, states)
    if profile.steps:
        return by_name(tag, Choice("cause", "moves in rare steps, like a set point"))
    return by_name(tag, Choice("effect", "varies like a measurement", guessed=True))
