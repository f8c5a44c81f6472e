"""Calibrates each stage on one period and feeds the rest to the daemon's own pipeline."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from cmr_agent.adapters.executor import open_executor
from cmr_agent.adapters.files.events import Event
from cmr_agent.adapters.files.recording import Recording
from cmr_agent.agent.backtest.charts import Charts
from cmr_agent.agent.backtest.result import Backtest, Episode, StageResult, Tally, Verdict
from cmr_agent.agent.backtest.watchers import LimitCheck, QualityCount, healthy_ranges
from cmr_agent.agent.calibration import fit_model, healthy_sample
from cmr_agent.agent.pipeline import Pipeline
from cmr_agent.agent.scoring import joined, nothing_to_score, score_table
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarms import Action, JournalEntry
from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Record, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.slots import slot_time
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import SECOND, Nanos, iso, nanos
lazy from cmr_agent.models.detector import load

Progress = Callable[[str, Recording], AbstractContextManager[Callable[[Frame], object]]]


@dataclass(frozen=True)
class Plan:
    stages: Sequence[str] = ()
    calibrate_start: Nanos | None = None
    calibrate_end: Nanos | None = None
    events: Sequence[Event] = ()
    lead_s: float = 0.0
    timezone: str = "UTC"
    title: str = ""


def tags_of(config: Config, plan: Plan) -> list[str]:
    """The tags to read. Refuses a plan that names an unknown stage."""
    if not config.stages:
        raise UserError("The configuration has no stages. Add a [stages.NAME] table, or run `cmr-agent init FILE`.")
    for name in {event.stage for event in plan.events if event.stage}:
        config.stage(name)
    return list(dict.fromkeys(tag for name in plan.stages or config.stages for tag in config.spec(name).tags))


def backtest(
    config: Config, plan: Plan, recording: Recording, healthy: Recording | None = None, progress: Progress | None = None
) -> Backtest:
    """With `healthy`, calibration reads that, and all of `recording` is replayed."""
    stages, refused = [], {}
    for name in dict.fromkeys(plan.stages or config.stages):
        try:
            stages.append(_stage(config, name, plan, recording, healthy, progress))
        except UserError as error:
            refused[name] = str(error)
    if not stages:
        raise UserError("\n".join(refused.values()))
    verdicts = [_verdict(event, stages, nanos(plan.lead_s)) for event in plan.events]
    return Backtest(plan.title, plan.timezone, stages, refused, verdicts, recording.notes)


def _stage(
    config: Config, name: str, plan: Plan, recording: Recording, healthy: Recording | None, progress: Progress | None
) -> StageResult:
    spec, start, end = config.spec(name), plan.calibrate_start, plan.calibrate_end
    if end is None and healthy is None:
        end = _default_split(recording, spec, start)
    if healthy is None and end and end > recording.end and (start is None or start <= recording.start):
        raise UserError(f"Nothing is left to replay: the data ends at {iso(recording.end)}. Calibrate on less.")
    origin = "the calibration period" + (f", which ends at {iso(end)}" if end else "")
    runs = healthy_sample(config, name, (healthy or recording).frames(spec.tags, spec.period, start, end), origin)
    work = runs, spec, config.stage(name).detector, progress is not None
    with open_executor(config.compute) if config.compute.cluster else nullcontext() as cluster:
        model = cluster.submit(fit_model, *work).result() if cluster else fit_model(*work)

    detector, pipeline = load(model), Pipeline(config)
    units = recording.units | {tag: settings.unit for tag, settings in config.tags.items() if settings.unit}
    pipeline.stages[name].units |= units
    pipeline.set_model(name, 1, detector)
    ranges = healthy_ranges(runs, detector.report)
    limits, quality = LimitCheck(spec, ranges), QualityCount(spec)
    records: list[Record] = []
    with progress(f"Replaying {name}", recording) if progress else nullcontext(len) as seen:
        for period in [(None, None)] if healthy else [(None, start), (end, None)][start is None :]:
            quality.resume()
            for frame in recording.frames(spec.tags, spec.period, *period):
                records += pipeline.feed(name, frame)
                for watch in (limits.see, quality.see, seen):
                    watch(frame)
    if not (parts := [record for record in records if isinstance(record, StageScores)]):
        raise nothing_to_score(spec, recording)
    scores = joined(parts)
    agent = _tally(scores, _episodes((each for each in records if isinstance(each, JournalEntry)), scores), spec)
    charts = Charts(recording, detector, scores, units, agent.episodes, _events_of(plan.events, name))
    charts.draw_alarms()
    return StageResult(
        spec=spec,
        report=detector.report,
        start=int(scores.scores.time[0]) - nanos((spec.window - 1) * spec.period),
        end=int(scores.scores.time[-1]),
        scores=score_table(scores, recording, spec),
        agent=agent,
        limit_check=limits.tally(),
        quality=quality.tags(ranges, units),
        gaps=quality.gaps,
        gap_seconds=float(quality.gap_slots * spec.period),
        stopped_seconds=float(quality.stopped * spec.period),
        chart=charts.overview(),
    )


def _default_split(recording: Recording, spec: StageSpec, start: Nanos | None) -> Nanos:
    """After a third of the samples, or up to two thirds if a third is too little. A short recording is not cut."""
    pieces = [(frame.first_slot, len(frame)) for frame in recording.frames(spec.tags, spec.period, start)]
    total = sum(count for _, count in pieces)
    left = min(max(total // 3, samples_needed(spec) * 5 // 4), total * 2 // 3)
    for first, count in pieces:
        if count >= left:
            return slot_time(first + (count if count < 2 * spec.window else left), spec.period)
        left -= count
    return recording.end


def _episodes(entries: Iterable[JournalEntry], record: StageScores) -> list[Episode]:
    episodes: list[Episode] = []
    times = record.scores.time
    for entry in entries:
        if entry.action is Action.RAISED and (alarm := entry.alarm):
            tag = alarm.leading_tag or ""
            episodes.append(Episode(entry.time, int(times[-1]), tag, alarm.message, alarm.explanation, returned=False))
        elif entry.action is Action.REANNOUNCED:
            episodes[-1].updates.append((entry.time, entry.text))
        elif entry.action is Action.RETURNED:
            episodes[-1].end, episodes[-1].returned = entry.time, True
    for episode in episodes:
        low, high = times.searchsorted((episode.start, episode.end))
        episode.peak = float(record.scores.score[low : high + 1].max())
    return episodes


def _tally(record: StageScores, episodes: list[Episode], spec: StageSpec) -> Tally:
    """Each window stands for the time since the one before, or for its own length after a gap."""
    covered = np.minimum(np.diff(record.scores.time, prepend=0) / SECOND, spec.window_s)
    return Tally(episodes, float(covered[record.alarm].sum()), float(covered.sum()))


def _events_of(events: Iterable[Event], stage: str) -> list[Event]:
    return [event for event in events if event.stage in (None, stage)]


def _verdict(event: Event, stages: Sequence[StageResult], lead: Nanos) -> Verdict:
    replayed, ours, theirs = False, list[Episode](), list[Episode]()
    for stage in stages:
        # A window that ends a little after the event still holds its last samples.
        first, last = event.start - lead, event.end + nanos((stage.spec.window - 1) * stage.spec.period)
        times = stage.scores["timestamp"].to_physical()
        if event.stage not in (None, stage.spec.name) or not times.is_between(first, last).any():
            continue
        replayed = True
        for tally, caught in ((stage.agent, ours), (stage.limit_check, theirs)):
            for episode in tally.episodes:
                if episode.start <= last and episode.end >= first:
                    episode.event = episode.event or event
                    caught.append(episode)
    agent, limit_check = (min(caught, key=lambda each: each.start, default=None) for caught in (ours, theirs))
    return Verdict(event, replayed, agent, limit_check)
