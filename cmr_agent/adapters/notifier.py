"""Sends one journal entry to one webhook, mailbox, chat or MQTT broker, through Apprise."""

lazy import apprise

from cmr_agent.config.notify import NotifySettings
from cmr_agent.domain.alarms import JournalEntry, Priority
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import iso


class Notifier:
    def __init__(self, name: str, settings: NotifySettings) -> None:
        self.settings = settings
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(app_id="cmr-agent", async_mode=False))
        if not self._apprise.add(settings.address()):
            raise UserError(
                f"notify.{name}.url is not a URL that Apprise knows. "
                "Write it like json://host/path, mailtos://user:password@host or mqtt://host/topic."
            )

    def send(self, entry: JournalEntry) -> bool:
        alarm = entry.alarm
        assert alarm is not None
        subject = f"{entry.gateway} {alarm.stage or alarm.source or alarm.kind}"
        if alarm.active:
            title = f"ALARM {subject} ({alarm.priority} priority)"
            level = "failure" if alarm.priority is Priority.HIGH else "warning"
        else:
            title, level = f"Returned to normal: {subject}", "success"
        since = alarm.explanation.onset if alarm.explanation else alarm.raised_at
        body = f"{alarm.message}\nSince {iso(since)}; event {entry.id} at {iso(entry.time)}"
        # Declared as text, so that Apprise escapes it for targets that take HTML.
        return bool(self._apprise.notify(body, title, notify_type=level, body_format="text"))
