"""Groups tags into stages, and chooses each stage's period and window."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.files.recording import Recording
from cmr_agent.agent.proposal.naming import area
from cmr_agent.agent.proposal.profile import Profile, dependence, memory
from cmr_agent.agent.proposal.roles import Choice, by_name, choose
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.figures import figure
from cmr_agent.domain.time import iso, spoken
lazy from cmr_agent.adapters.opcua.browse import Variable

MAX_TAGS = 2000

_SAMPLE_CELLS = 8_000_000
_MOST_IN_A_STAGE = 64
_LINKED = 0.2
_WINDOWS_FOR_A_BACKTEST = 100
_ROUND_PERIODS = [Fraction(base, 1000) * 10**power for power in range(4) for base in (1, 2, 5)]
_ROUND_PERIODS += map(Fraction, (10, 30, 60, 300, 600, 900, 3600))

Links = Mapping[str, Mapping[str, float]]  # how strongly each effect follows each cause


@dataclass(frozen=True, slots=True)
class ProposedStage:
    name: str
    causes: list[str]
    effects: list[str]
    context: list[str]
    window: int = 128
    stride: int = 64
    why_window: str = "a first guess; make it a few times the slowest response"


@dataclass
class Proposal:
    origin: str
    period: Fraction
    stages: list[ProposedStage]
    remarks: dict[str, str]  # on every tag: why it has its role, or why it is left out
    units: Mapping[str, str]
    on_change: bool = False
    sources: str = ""  # as TOML
    used: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.used = {tag for stage in self.stages for tag in (*stage.causes, *stage.effects, *stage.context)}


def from_recording(recording: Recording) -> Proposal:
    _check_count(len(recording.tags), "Keep only the columns of one part of the plant.")
    period = min(max(recording.step, Fraction(1, 64000)), Fraction(7 * 86400))
    if not recording.regular and period > _ROUND_PERIODS[0]:
        period = max(each for each in _ROUND_PERIODS if each <= period * 1.05 or each == _ROUND_PERIODS[0])
    values, lengths = _sample(recording, period)
    slots = int(np.isfinite(values).any(axis=0).sum())
    rows = dict(zip(recording.tags, values, strict=True))
    profiles = {tag: Profile.of(row, slots) for tag, row in rows.items()}
    choices = dict.fromkeys(recording.names, Choice(None, "holds no numbers")) | choose(profiles)
    _drop_copies(choices, rows)
    links, following = _links(choices, rows, period)
    remarks = {tag: choice.reason for tag, choice in choices.items()}
    for tag, profile in profiles.items():
        if choices[tag].role and profile.distinct > 2:
            remarks[tag] += f"; {figure(profile.low, 4)} to {figure(profile.high, 4)}"
        if choices[tag].role and profile.present < 0.99:
            remarks[tag] += f"; {1 - profile.present:.0%} missing"
        remarks[tag] += following.get(tag, "")
    stages = [
        ProposedStage(each.name, each.causes, each.effects, each.context, *_window(each, rows, lengths, period))
        for each in _stages(choices, links, remarks)
    ]
    origin = f"{sum(lengths):,} samples from {iso(recording.start)} to {iso(recording.end)}"
    return Proposal(origin, period, stages, remarks, recording.units, on_change=not recording.regular)


def from_variables(variables: Sequence[Variable]) -> Proposal:
    _check_count(len(variables), "Narrow them down with --under.")

    def choice(variable: Variable) -> Choice:
        if variable.array:
            return Choice(None, "an array; map it by hand, with its sample rate")
        if not variable.numeric:
            return Choice(None, f"of type {variable.data_type}, not a number")
        if variable.data_type == "Boolean":
            return by_name(variable.name, Choice("cause", "a Boolean, like an actuator's state"))
        if variable.writable:
            return by_name(variable.name, Choice("cause", "writable, like a set point"))
        return by_name(variable.name, Choice("effect", "a read-only number, like a measurement"))

    choices = {each.name: choice(each) for each in variables}
    remarks = {tag: each.reason for tag, each in choices.items()}
    units = {each.name: each.unit for each in variables if each.unit}
    return Proposal(
        "the names and types of a server's variables", Fraction(1), _stages(choices, {}, remarks), remarks, units
    )


def _check_count(count: int, fix: str) -> None:
    if count > MAX_TAGS:
        raise UserError(f"There are {count:,} tags, and a proposal takes up to {MAX_TAGS:,}. {fix}")


def _sample(recording: Recording, period: Fraction) -> tuple[NDArray[np.float64], list[int]]:
    """Stretches from all through the recording, parted by NaN, and the length of every unbroken run."""
    tags, budget = recording.tags, _SAMPLE_CELLS // len(recording.tags)
    size, parting = max(budget // 16, 256), np.full((len(tags), 1), np.nan)
    kept: list[NDArray[np.float64]] = []
    lengths: list[int] = []
    every, number, held, end = 1, 0, 0, None
    for frame in recording.frames(tags, period):
        lengths.append(len(frame) + (lengths.pop() if frame.first_slot == end else 0))
        end = frame.end_slot
        for low in range(0, len(frame), size):
            if number % every == 0:
                kept.append(np.concatenate([frame.values[:, low : low + size], parting], axis=1))
                held += kept[-1].shape[1]
            if held > budget:
                kept, every = kept[::2], 2 * every
                held = sum(piece.shape[1] for piece in kept)
            number += 1
    return np.concatenate(kept, axis=1), lengths


def _with_role(choices: Mapping[str, Choice], role: str) -> list[str]:
    return [tag for tag, choice in choices.items() if choice.role == role]


def _drop_copies(choices: dict[str, Choice], rows: Mapping[str, NDArray[np.float64]]) -> None:
    first: dict[int, str] = {}
    for tag in _with_role(choices, "effect"):
        if (original := first.setdefault(hash(rows[tag].tobytes()), tag)) != tag:
            choices[tag] = Choice(None, f"a copy of {original}")


def _links(
    choices: dict[str, Choice], rows: Mapping[str, NDArray[np.float64]], period: Fraction
) -> tuple[Links, dict[str, str]]:
    """Also makes causes of the tags that lead the others, if nothing else is one."""
    tags = _with_role(choices, "cause") + _with_role(choices, "effect")
    if len(tags) < 2:
        return {}, {}
    found = dependence(np.array([rows[tag] for tag in tags]))
    ahead = found.lead.max(axis=1) - found.lead.max(axis=0)
    if not _with_role(choices, "cause"):
        order = sorted(range(len(tags)), key=lambda row: (not choices[tags[row]].guessed, -ahead[row]))
        for row in [order[0], *(each for each in order[1 : len(tags) // 2] if ahead[each] > _LINKED)]:
            reason = "others follow it" if ahead[row] > _LINKED / 4 else "no tag looks like an actuator"
            choices[tags[row]] = Choice("cause", f"a guess: {reason}")
    elif not _with_role(choices, "effect"):
        choices[tags[int(ahead.argmin())]] = Choice("effect", "a guess: no tag looks like a measurement")
    causes = [row for row, tag in enumerate(tags) if choices[tag].role == "cause"]
    links, remarks = {}, {}
    for column, effect in enumerate(tags):
        if choices[effect].role == "effect":
            links[effect] = {tags[row]: float(found.strength[row, column]) for row in causes}
            best = causes[int(found.strength[causes, column].argmax())]
            delay = f" after {spoken(float(int(lag) * period))}" if (lag := found.lag[best, column]) else ""
            linked = found.strength[best, column] >= _LINKED
            remarks[effect] = f"; follows {tags[best]}{delay}" if linked else "; no clear link to a cause"
    return links, remarks


def _stages(choices: Mapping[str, Choice], links: Links, remarks: dict[str, str]) -> list[ProposedStage]:
    causes, effects, context = (_with_role(choices, role) for role in ("cause", "effect", "context"))
    if not causes or not effects:
        left_out = "".join(f" {tag} {choice.reason}." for tag, choice in list(choices.items())[:6] if not choice.role)
        raise UserError(
            f"A stage needs a cause and an effect, and no tag here could be {'an effect' if causes else 'a cause'}."
            f"{left_out} Include actuators or set points, and the measurements that they move."
        )
    stages = []
    for name, members in _groups(causes, effects, links).items():
        own = [tag for tag in members if tag in effects]
        strongest = {tag: max(links.get(tag, {}).values(), default=0) for tag in own}
        driving = {
            cause
            for tag in own
            for cause, strength in links.get(tag, {}).items()
            if strength >= max(_LINKED, strongest[tag] / 2)
        }
        stages.append(ProposedStage(name, [tag for tag in causes if tag in members or tag in driving], own, context))
    for tag in set(causes + effects).difference(*(stage.causes + stage.effects for stage in stages)):
        remarks[tag] = "neither its name nor its movement ties it to a stage"
    return stages


def _groups(causes: list[str], effects: list[str], links: Links) -> dict[str, list[str]]:
    """By plant area where the names show it. Otherwise one stage, or one per leading cause if that is too large."""
    areas = {tag: area(tag) for tag in causes + effects}
    whole = {areas[tag] for tag in causes} & {areas[tag] for tag in effects}
    named = sorted(name for name in whole if name)
    home = {tag: name for tag, name in areas.items() if name in named}
    if len(named) < 2 or 2 * len(home) < len(areas):
        if len(areas) <= _MOST_IN_A_STAGE or not links:
            return {named[0] if len(home) == len(areas) else "plant": causes + effects}
        leaders = Counter(max(causes, key=links[tag].__getitem__) for tag in effects)
        count = -(-len(areas) // _MOST_IN_A_STAGE) * 2
        home = {cause: f"part{number}" for number, (cause, _) in enumerate(leaders.most_common(count), 1)}
    for tag in effects:
        if tag not in home and tag in links:
            home[tag] = home[max((cause for cause in causes if cause in home), key=links[tag].__getitem__)]
    return {name: [tag for tag in areas if home.get(tag) == name] for name in sorted(set(home.values()))}


def _window(
    stage: ProposedStage, rows: Mapping[str, NDArray[np.float64]], lengths: list[int], period: Fraction
) -> tuple[int, int, str]:
    shortest, longest = (int(each) for each in np.quantile(lengths, (0.1, 0.9), method="nearest"))
    if len(lengths) >= 30 and shortest >= 16 and longest <= min(1.1 * shortest, 8192):
        return shortest, shortest, "the length of each recording"
    low, high = (256, 4096) if period <= Fraction(1, 500) else (16, 32) if period >= 60 else (32, 256)
    window = min(max(4 * memory(np.array([rows[tag] for tag in stage.effects])), low), high)
    why = "a few times as long as the effects take to change"
    # The length of the run that a typical sample lies in.
    typical = np.sort(lengths)[np.cumsum(np.sort(lengths)).searchsorted(sum(lengths) / 2)]
    while window > 4 and window > min(sum(lengths) / _WINDOWS_FOR_A_BACKTEST, typical / 2):
        window, why = window // 2, "as long as this much unbroken data allows"
    return window, 1 if period >= 60 else window // 2, why
