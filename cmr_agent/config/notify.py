"""The `[notify.NAME]` tables."""

from pydantic import SecretStr

from cmr_agent.config.base import Table
from cmr_agent.config.secret import Secret
from cmr_agent.domain.alarms import Action, AlarmKind, AlarmState, JournalEntry, Priority


class NotifySettings(Table):
    url: SecretStr | Secret  # an Apprise URL
    priorities: tuple[Priority, ...] = tuple(Priority)
    kinds: tuple[AlarmKind, ...] = tuple(AlarmKind)
    stages: tuple[str, ...] | None = None
    returns: bool = True

    def address(self) -> str:
        return self.url.reveal() if isinstance(self.url, Secret) else self.url.get_secret_value()

    def wants(self, entry: JournalEntry) -> bool:
        alarm = entry.alarm
        if alarm is None or alarm.priority not in self.priorities or alarm.kind not in self.kinds:
            return False
        if alarm.stage and self.stages is not None and alarm.stage not in self.stages:
            return False
        heard = not alarm.suppressed and alarm.state in (AlarmState.NORMAL, AlarmState.RETURNED_UNACKNOWLEDGED)
        return entry.announces or (self.returns and heard and entry.action is Action.RETURNED)
