"""A proposal as a commented configuration, and as a few lines for the terminal."""

import re

import tomlkit

from cmr_agent.agent.proposal.proposal import Proposal, ProposedStage
from cmr_agent.domain.time import spoken

_MOST_LISTED = 8
_ON_CHANGE = [
    "# The data is logged on change, and each value is held until the next. For a tag that the",
    "# historian compressed by swinging door, draw lines between the readings instead:",
    "# [tags.NAME]",
    '# interpolation = "lines"',
    "# max_gap_s = 3600",
    "",
]


def configuration(proposal: Proposal) -> str:
    lines = [
        f"# Proposed by `cmr-agent init` from {proposal.origin}.",
        "# Causes are what the controller or an operator sets; effects are measurements that should follow.",
        "# These are guesses: move any tag that is in the wrong list.",
        "",
        'state_dir = "state"',
        "",
    ]
    if proposal.sources:
        lines += [proposal.sources.rstrip(), ""]
    for stage in proposal.stages:
        lines += _stage(stage, proposal)
    for tag, unit in proposal.units.items():
        if tag in proposal.used:
            lines += [f"[tags.{_key(tag)}]", f"unit = {_quoted(unit)}", ""]
    if proposal.on_change:
        lines += _ON_CHANGE
    if left_out := _left_out(proposal):
        lines += ["# Left out:", *(f"#   {each}" for each in left_out)]
    return "\n".join(lines).rstrip() + "\n"


def summary(proposal: Proposal) -> str:
    lines = []
    for stage in proposal.stages:
        lines += [
            f"Stage {stage.name}: windows of {stage.window} samples, {spoken(float(proposal.period))} apart",
            f"  Causes ({len(stage.causes)}): {_listed(stage.causes)}",
            f"  Effects ({len(stage.effects)}): {_listed(stage.effects)}",
        ]
    if left_out := _left_out(proposal):
        more = [f"  and {len(left_out) - _MOST_LISTED} more"] if len(left_out) > _MOST_LISTED else []
        lines += ["Left out:", *(f"  {each}" for each in left_out[:_MOST_LISTED]), *more]
    return "\n".join(lines)


def _stage(stage: ProposedStage, proposal: Proposal) -> list[str]:
    lines, period = [f"[stages.{_key(stage.name)}]"], proposal.period
    for key, tags in (("causes", stage.causes), ("effects", stage.effects), ("context", stage.context)):
        if tags:
            width = min(max(len(_quoted(tag)) for tag in tags), 40) + 1
            entries = (f"    {_quoted(tag) + ',':{width}}  # {_one_line(proposal.remarks[tag])}" for tag in tags)
            lines += [f"{key} = [", *entries, "]"]
    return [
        *lines,
        f"period_s = {float(period):.10g}" if (period * 10_000).denominator == 1 else f'period_s = "{period}"',
        f"window = {stage.window}  # samples, or {spoken(float(stage.window * period))}: {stage.why_window}",
        f"stride = {stage.stride}  # a score every {spoken(float(stage.stride * period))}",
        "",
    ]


def _left_out(proposal: Proposal) -> list[str]:
    return [_one_line(f"{tag}: {why}") for tag, why in proposal.remarks.items() if tag not in proposal.used]


def _listed(tags: list[str]) -> str:
    return _one_line(", ".join(tags[: 2 * _MOST_LISTED])) + (" and more" if len(tags) > 2 * _MOST_LISTED else "")


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()
