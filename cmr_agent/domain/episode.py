"""When an anomaly is announced, announced again and over: one episode, however many windows or sensors."""

from collections.abc import Iterable
from enum import Enum, auto

from cmr_agent.domain.evidence import Evidence, Limits, weigh
from cmr_agent.domain.time import NEVER, Nanos

_MARKED_RISE = 2.0
_CLEAR_LEAD = 0.4  # the share of the score that makes a new tag news
_LEAD_WINDOWS = 3
_RAISED = 0.6  # of the threshold


class Turn(Enum):
    BEGAN = auto()
    CHANGED = auto()
    ENDED = auto()


class Episode:
    """Follows one stage's scores.

    A score climbs while a fault fills the window, so for `settling` after an announcement or a gap
    it is only observed: that neither announces again nor, after a gap, ends the episode.
    """

    def __init__(self, limits: Limits, settling: Nanos, standing_tags: Iterable[str] | None = None) -> None:
        self._limits = limits
        self._settling = settling
        self._evidence = Evidence(active=standing_tags is not None)
        self._announced = list(standing_tags or ())
        self._peak = 0.0
        self._settled_at = self._trusted_at = NEVER
        self._leader, self._lead = "", 0
        self.raised_since: Nanos | None = None  # a weak fault may hover for a while before it alarms

    @property
    def active(self) -> bool:
        return self._evidence.active

    @property
    def announced_tags(self) -> list[str]:
        return self._announced

    def name(self, tags: Iterable[str]) -> None:
        """These were part of an announcement too, so their taking the lead is no news."""
        self._announced = list(dict.fromkeys([*self._announced, *tags]))

    def restart(self, time: Nanos) -> None:
        """The next window, at this time, follows a gap."""
        self._evidence = self._evidence.after_gap()
        self._settled_at = self._trusted_at = time + self._settling
        self._lead, self.raised_since = 0, None

    def see(
        self, time: Nanos, score: float, leader: str, share: float, blind: bool = False, doubtful: bool = False
    ) -> Turn | None:
        """`blind` says that an announced tag is missing, so a low score proves nothing."""
        was_active, over = self.active, score > self._limits.threshold
        self.raised_since = (self.raised_since or time) if score > _RAISED * self._limits.threshold else None
        self._lead = (self._lead + 1 if leader == self._leader else 1) if over and share >= _CLEAR_LEAD else 0
        self._leader = leader
        if was_active and (blind or time < self._trusted_at):
            self._evidence = Evidence(active=True)
        else:
            self._evidence = weigh(self._evidence, time, score, self._limits, doubtful)
        if not self.active:
            return Turn.ENDED if was_active else None
        if not was_active:
            self._announced, self._trusted_at = [], time
            return self._announce(Turn.BEGAN, time, score, leader)
        if time <= self._settled_at:
            self._peak = max(self._peak, score)
            return None
        new_leader = self._lead >= _LEAD_WINDOWS and leader not in self._announced
        marked_rise = score >= _MARKED_RISE * max(self._peak, self._limits.threshold)
        return self._announce(Turn.CHANGED, time, score, leader) if new_leader or marked_rise else None

    def _announce(self, turn: Turn, time: Nanos, score: float, leader: str) -> Turn:
        self.name([leader])
        self._peak = score if turn is Turn.BEGAN else max(self._peak, score)
        self._settled_at = time + self._settling
        return turn
