"""From frames to scores and alarms, for every stage. Synchronous, and it reads no clock.

`feed` does it all in one call, for files and simulations. The daemon takes the same three steps
apart, so that the middle one runs off the event loop: `accept`, `Job.run`, `conclude`.
"""

from dataclasses import dataclass, field, replace

from cmr_agent.agent.ids import new_id
from cmr_agent.agent.monitor import Assessment, StageMonitor
from cmr_agent.config.schema import Config
from cmr_agent.config.stages import StageSettings
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarms import AlarmKind, Priority
from cmr_agent.domain.records import Record, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.stage_watch import StageWatch
from cmr_agent.domain.time import Nanos, iso, nanos, spoken
from cmr_agent.domain.windowing import without_uncertain
from cmr_agent.domain.windows import Windows

_SHADOW = "The stage runs in shadow"
_NOT_SCORING_AFTER_S = 300
_NOT_SCORING_AFTER_WINDOWS = 4


@dataclass(eq=False)
class Stage:
    settings: StageSettings
    watch: StageWatch
    units: dict[str, str] = field(default_factory=dict)
    monitor: StageMonitor | None = None
    model_problem: str = ""  # why a stored model cannot be used
    source_problem: str = ""  # why a source that it needs is silent
    idle_since: Nanos | None = None  # since when it should have been scoring
    broken: bool = False  # windows were left out since the last job
    episodes: int = 0


@dataclass(frozen=True, slots=True)
class Job:
    stage: Stage
    monitor: StageMonitor
    windows: Windows
    out_of_service: frozenset[str]

    def run(self) -> Assessment:
        return self.monitor.assess(self.windows, self.out_of_service)


class Pipeline:
    def __init__(self, config: Config, book: AlarmBook | None = None) -> None:
        self.book = book or AlarmBook(config.gateway, new_id)
        self.stages: dict[str, Stage] = {}
        self.configure(config, now=0)

    def configure(self, config: Config, now: Nanos) -> None:
        """A stage whose spec is unchanged carries on; any other starts afresh, with no model."""
        before, self.stages = self.stages, {}
        for name, settings in config.stages.items():
            spec, stage = config.spec(name), before.get(name)
            if stage is None or stage.watch.spec != spec:
                stage = Stage(settings, StageWatch(spec))
            self.stages[name] = stage
            stage.units |= {tag: config.tags[tag].unit for tag in spec.tags if tag in config.tags}
            if stage.settings != settings:
                stage.settings = settings
                if stage.monitor:
                    self.set_model(name, stage.monitor.version, stage.monitor.detector)
            if now:
                for kind in (AlarmKind.ANOMALY, AlarmKind.DRIFT, AlarmKind.NOT_SCORING):
                    self.book.suppress(Point(kind, name), _SHADOW if settings.shadow else None, now)

    def set_model(self, name: str, version: int, detector: Detector) -> None:
        stage = self.stages[name]
        standing = self.book.active(Point(AlarmKind.ANOMALY, name))
        stage.monitor = StageMonitor(detector, version, stage.settings, stage.units, standing)
        stage.model_problem = ""

    def drop_model(self, name: str, problem: str = "") -> None:
        stage = self.stages[name]
        stage.monitor, stage.model_problem = None, problem
        stage.watch.forget_scores()

    def feed(self, name: str, frame: Frame) -> list[Record]:
        """The scores and journal entries that a frame gives. It has the rows of the stage's `spec.tags`."""
        scores = [self.conclude(job, job.run()) for job in self.accept(name, frame)]
        self.book.expire(frame.end)
        return [*filter(None, scores), *self.book.drain()]

    def accept(self, name: str, frame: Frame) -> list[Job]:
        stage = self.stages[name]
        hidden = frozenset(outage.tag for outage in self.book.outages if outage.stage == name and outage.tag)
        cut = stage.watch.push(without_uncertain(frame) if stage.settings.uncertain == "drop" else frame, hidden)
        if stage.monitor is None or self.book.outage(name):
            stage.broken = True
            stage.watch.last = None
            return []
        if cut and stage.broken:
            cut[0], stage.broken = replace(cut[0], after_gap=True), False
        return [Job(stage, stage.monitor, windows, hidden) for windows in cut]

    def conclude(self, job: Job, assessment: Assessment, now: Nanos | None = None) -> StageScores | None:
        """Alarms are stamped `now`, or else with their window's time."""
        stage, name = job.stage, assessment.record.stage
        if self.stages.get(name) is not stage or stage.monitor is None:
            return None
        stage.watch.scored(assessment.record)
        if stage.monitor is job.monitor:  # otherwise the new model decides, from its next window
            point = Point(AlarmKind.ANOMALY, name)
            for time, news in assessment.news:
                if news is None:
                    self.book.clear(point, now or time)
                else:
                    stage.episodes += not self.book.active(point)
                    self.book.announce(point, stage.settings.priority, news, now or time, self.suppression(name))
        return assessment.record

    def suppression(self, name: str) -> str | None:
        return _SHADOW if self.stages[name].settings.shadow else None

    def state(self, name: str) -> tuple[StageState, str]:
        stage = self.stages[name]
        if outage := self.book.outage(name):
            hold = outage.hold
            return StageState.OUT_OF_SERVICE, f"By {hold.user} until {iso(hold.until)}: {hold.reason}"
        state, detail = stage.watch.state(stage.monitor is not None)
        if stage.source_problem:
            return StageState.NO_DATA, stage.source_problem
        return state, stage.model_problem if state is StageState.COLLECTING and stage.model_problem else detail

    def tick(self, now: Nanos) -> None:
        """Applies the rules that need only time to pass."""
        self.book.expire(now)
        for name, stage in self.stages.items():
            self._watch_for_idling(name, stage, now)

    def _watch_for_idling(self, name: str, stage: Stage, now: Nanos) -> None:
        point, (state, detail) = Point(AlarmKind.NOT_SCORING, name), self.state(name)
        idle = state in (StageState.NO_DATA, StageState.WARMING_UP) and stage.monitor is not None
        if not (idle or stage.model_problem):
            stage.idle_since = None
            self.book.clear(point, now)
        elif stage.idle_since is None or stage.source_problem:  # a silent source has its own alarm
            stage.idle_since = now
        elif not self.book.active(point):
            usual = max(_NOT_SCORING_AFTER_S, _NOT_SCORING_AFTER_WINDOWS * stage.watch.spec.window_s)
            patience = stage.settings.not_scoring_after_s or (_NOT_SCORING_AFTER_S if stage.model_problem else usual)
            if now - stage.idle_since >= nanos(patience):
                problem = f"{name} has scored nothing for {spoken(patience)}. {detail}"
                self.book.follow(point, Priority.MEDIUM, problem, now, self.suppression(name))
