"""A backtest as one HTML page that needs no other file, and as a few lines for the terminal."""

import base64
import hashlib
import math
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import jinja2
import numpy as np

from cmr_agent.agent.backtest.charts import MOST_ALARM_CHARTS
from cmr_agent.agent.backtest.result import WEEK, Backtest, Episode, StageResult, Verdict
from cmr_agent.agent.hmi.assets import chart_assets
from cmr_agent.domain.figures import figure
from cmr_agent.domain.time import DAY, HOUR, SECOND, Nanos, iso, spoken, to_datetime

_FOLDER = Path(__file__).parent


def render(result: Backtest) -> str:
    zone = ZoneInfo(result.timezone)
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "time": lambda time: f"{to_datetime(time).astimezone(zone):%Y-%m-%d %H:%M:%S}",
        "spoken": spoken,
        "number": _number,
        "percent": _percent,
    }
    script, stylesheet = chart_assets()
    script += (_FOLDER / "report.js").read_text(encoding="utf-8")
    return pages.get_template("report.html").render(
        result=result,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        stylesheet=stylesheet + (_FOLDER / "report.css").read_text(encoding="utf-8"),
        version=version("cmr-agent"),
        most_charts=MOST_ALARM_CHARTS,
        alarm_counts=_alarm_counts,
        timing=timing,
        second=SECOND,
    )


def summary(result: Backtest) -> str:
    lines = []
    for stage in result.stages:
        agent, report = stage.agent, stage.report
        lines += [
            f"{stage.spec.name}: calibrated on {iso(report.start)} to {iso(report.end)}, "
            f"replayed {spoken(agent.seconds_watched)}",
            f"  Alarms: {len(agent.episodes):,} ({_number(agent.per_week)} a week, {_percent(agent.share_in_alarm)} "
            f"of the time). A limit check: {len(stage.limit_check.episodes):,}.",
        ]
    lines += [f"{name}: not tested. {reason}" for name, reason in result.refused.items()]
    if result.verdicts:
        replayed = [each for each in result.verdicts if each.replayed]
        outside = len(result.verdicts) - len(replayed)
        lines.append(
            f"Events caught: {sum(bool(each.agent) for each in replayed)} of {len(replayed)}. "
            f"A limit check: {sum(bool(each.limit_check) for each in replayed)}."
            + (f" Outside the replayed data: {outside}." if outside else "")
        )
    return "\n".join(lines)


def timing(verdict: Verdict, episode: Episode | None) -> str:
    if episode is None:
        return "Missed" if verdict.replayed else "Not replayed"
    event = verdict.event
    if episode.start <= event.start:
        return (
            f"{spoken((event.start - episode.start) / SECOND)} before it" if episode.start < event.start else "At once"
        )
    late = f"{spoken((episode.start - event.start) / SECOND)} after its start"
    return (
        f"{late}, {spoken((event.end - episode.start) / SECOND)} before its end" if episode.start < event.end else late
    )


def _alarm_counts(stage: StageResult) -> dict[str, Any]:
    """By the week, or by the day or the hour where that would give too few bars."""
    length: Nanos = stage.end - stage.start
    units = (("week", WEEK), ("day", DAY), ("hour", HOUR))
    name, width = next((unit for unit in units if length >= 3 * unit[1]), units[-1])
    starts = np.array([episode.start for episode in stage.agent.episodes], np.int64)
    counts = np.bincount((starts - stage.start) // width, minlength=length // width + 1)
    return {
        "time": [(stage.start + bar * width) / SECOND for bar in range(len(counts))],
        "width_s": width / SECOND,
        "count": counts.tolist(),
        "label": f"Alarms per {name}",
    }


def _number(value: float | None) -> str:
    return "–" if value is None or not math.isfinite(value) else figure(value)


def _percent(share: float) -> str:
    """A share that is not none or all never reads as such."""
    if share <= 0 or share >= 1 - 1e-9:
        return f"{max(share, 0):.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
