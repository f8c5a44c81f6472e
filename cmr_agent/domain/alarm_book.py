"""A gateway's open alarms and outages. Every change comes out as a journal entry."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from cmr_agent.domain import alarm_machine as machine
from cmr_agent.domain.alarms import Action, Alarm, AlarmKind, AlarmState, Hold, JournalEntry, Outage, Priority, Verdict
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Nanos, iso


class Point(NamedTuple):
    """What an alarm is about. A point has at most one open alarm."""

    kind: AlarmKind
    stage: str | None = None
    source: str | None = None

    @classmethod
    def of(cls, alarm: Alarm) -> Point:
        return cls(alarm.kind, alarm.stage, alarm.source)


class AlarmBook:
    def __init__(
        self, gateway: str, new_id: Callable[[], str], alarms: Iterable[Alarm] = (), outages: Iterable[Outage] = ()
    ) -> None:
        self.gateway = gateway
        self._new_id = new_id
        self._open = {Point.of(alarm): alarm for alarm in alarms}
        self._outages = {(outage.stage, outage.tag): outage for outage in outages}
        self._entries: list[JournalEntry] = []

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        return tuple(self._open.values())

    @property
    def outages(self) -> tuple[Outage, ...]:
        return tuple(self._outages.values())

    def outage(self, stage: str | None, tag: str | None = None) -> Outage | None:
        return self._outages.get((stage, tag)) if stage else None

    def active(self, point: Point) -> Alarm | None:
        alarm = self._open.get(point)
        return alarm if alarm and alarm.active else None

    def find(self, alarm_id: str) -> Alarm | None:
        return next((alarm for alarm in self._open.values() if alarm.id == alarm_id), None)

    def drain(self) -> list[JournalEntry]:
        """The entries made since the last call."""
        entries, self._entries = self._entries, []
        return entries

    def announce(
        self, point: Point, priority: Priority, news: machine.Announced, now: Nanos, suppressed: str | None = None
    ) -> None:
        """Begins an episode, or announces the running one again."""
        if standing := self.active(point):
            self._step(standing, news, now, Action.REANNOUNCED, news.message)
            return
        earlier = self._open.get(point)
        if earlier:
            self._step(earlier, machine.Closed(), now, Action.CLOSED, "Followed by a new alarm")
        blank = Alarm(
            id=self._new_id(),
            gateway=self.gateway,
            kind=point.kind,
            stage=point.stage,
            source=point.source,
            priority=priority,
            state=AlarmState.NORMAL,
            active=False,
            acknowledged=True,
            event_id="",
            message="",
            raised_at=now,
            announced_at=now,
            shelf=earlier.shelf if earlier else None,
            suppressed=suppressed,
            out_of_service=self.outage(point.stage) is not None,
        )
        self._step(blank, news, now, Action.RAISED, news.message)

    def clear(self, point: Point, now: Nanos) -> None:
        if alarm := self.active(point):
            self._step(alarm, machine.Returned(), now, Action.RETURNED, "Returned to normal")

    def follow(
        self, point: Point, priority: Priority, problem: str | None, now: Nanos, suppressed: str | None = None
    ) -> None:
        """Keeps an alarm active for as long as there is a problem."""
        if problem is None:
            self.clear(point, now)
        elif not self.active(point):
            self.announce(point, priority, machine.Announced(problem), now, suppressed)

    def suppress(self, point: Point, reason: str | None, now: Nanos) -> None:
        if alarm := self.active(point):
            action = Action.SUPPRESSED if reason else Action.UNSUPPRESSED
            self._step(alarm, machine.SuppressionSet(reason), now, action, reason or "No longer suppressed")

    def close(self, which: Callable[[Alarm], bool], reason: str, user: str | None, now: Nanos) -> None:
        for alarm in filter(which, self.alarms):
            self._step(alarm, machine.Closed(), now, Action.CLOSED, "Closed", user, reason)

    def acknowledge(self, event_id: str, user: str, now: Nanos) -> Alarm:
        alarm = next((alarm for alarm in self._open.values() if alarm.event_id == event_id), None)
        if alarm is None:
            raise UserError(
                f"Event {event_id} is not the latest of any open alarm: it has closed or been announced again. "
                "Look at the current alarms."
            )
        return self._step(alarm, machine.Acknowledged(), now, Action.ACKNOWLEDGED, "Acknowledged", user)

    def shelve(self, alarm: Alarm, shelf: Hold, now: Nanos) -> None:
        text = f"Shelved until {iso(shelf.until)}"
        self._step(alarm, machine.ShelfSet(shelf), now, Action.SHELVED, text, shelf.user, shelf.reason)

    def unshelve(self, alarm: Alarm, user: str | None, now: Nanos) -> None:
        text = "Unshelved" if user else "Shelf expired"
        self._step(alarm, machine.ShelfSet(None), now, Action.UNSHELVED, text, user)

    def judge(self, alarm: Alarm, verdict: Verdict, comment: str, user: str, now: Nanos) -> None:
        """Takes closed alarms too. The same verdict again still records the comment."""
        undecided = replace(alarm, verdict=None)
        self._step(undecided, machine.Judged(verdict), now, Action.JUDGED, f"Marked {verdict}", user, comment)

    def take_out(self, outage: Outage, now: Nanos) -> None:
        self._outages[outage.stage, outage.tag] = outage
        text = f"{outage.tag or outage.stage} out of service until {iso(outage.hold.until)}"
        self._service_changed(outage, Action.OUT_OF_SERVICE, text, outage.hold.user, outage.hold.reason, now)

    def put_back(self, outage: Outage, user: str | None, now: Nanos) -> None:
        del self._outages[outage.stage, outage.tag]
        text = f"{outage.tag or outage.stage} back in service"
        self._service_changed(outage, Action.IN_SERVICE, text, user, "" if user else "Its time ran out", now)

    def expire(self, now: Nanos) -> None:
        for alarm in self.alarms:
            if alarm.shelf and alarm.shelf.until <= now:
                self.unshelve(alarm, None, now)
        for outage in self.outages:
            if outage.hold.until <= now:
                self.put_back(outage, None, now)

    def note(self, stage: str | None, text: str, user: str | None, reason: str, now: Nanos) -> None:
        self._entries.append(JournalEntry(self._new_id(), self.gateway, now, Action.NOTED, stage, text, user, reason))

    def _service_changed(
        self, outage: Outage, action: Action, text: str, user: str | None, reason: str, now: Nanos
    ) -> None:
        entry = JournalEntry(self._new_id(), self.gateway, now, action, outage.stage, text, user, reason, None, outage)
        self._entries.append(entry)
        for alarm in self.alarms:
            if alarm.stage == outage.stage and outage.tag is None:
                self._step(alarm, machine.ServiceSet(action is Action.OUT_OF_SERVICE), now, action, text, user, reason)

    def _step(
        self,
        alarm: Alarm,
        event: machine.Event,
        now: Nanos,
        action: Action,
        text: str,
        user: str | None = None,
        reason: str = "",
    ) -> Alarm:
        entry_id, point = self._new_id(), Point.of(alarm)
        after = machine.step(alarm, event, now, entry_id)
        if after is alarm:
            return alarm
        if after.state is not AlarmState.NORMAL:
            self._open[point] = after
        elif alarm.state is not AlarmState.NORMAL:
            del self._open[point]
        self._entries.append(JournalEntry(entry_id, self.gateway, now, action, alarm.stage, text, user, reason, after))
        return after
