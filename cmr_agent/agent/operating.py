"""Checks an operator's command and applies it to the alarm book."""

from cmr_agent.config.schema import Config
from cmr_agent.config.suggest import closest
from cmr_agent.domain import commands
from cmr_agent.domain.alarm_book import AlarmBook
from cmr_agent.domain.alarms import Alarm, Hold, Outage
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Nanos, iso, nanos, spoken

LONGEST_SHELF_S = 7 * 86400
LONGEST_OUTAGE_S = 90 * 86400
LONGEST_TEXT = 1000


def operate(
    command: commands.OperatorCommand,
    user: str,
    now: Nanos,
    book: AlarmBook,
    config: Config,
    closed: Alarm | None = None,
) -> str:
    """Returns a sentence for the user. `closed` is the alarm that a verdict names, if it is no longer open."""
    match command:
        case commands.Acknowledge(event_id):
            return f"Acknowledged: {book.acknowledge(event_id, user, now).message}"
        case commands.Shelve(alarm_id, duration_s, reason):
            shelf = _hold(user, reason, now, duration_s, LONGEST_SHELF_S)
            book.shelve(_open(book, alarm_id), shelf, now)
            return f"Shelved until {iso(shelf.until)}."
        case commands.Unshelve(alarm_id):
            alarm = _open(book, alarm_id)
            if alarm.shelf is None:
                raise UserError(f"Alarm {alarm_id} is not shelved.")
            book.unshelve(alarm, user, now)
            return "Unshelved."
        case commands.Judge(alarm_id, verdict, comment):
            book.judge(closed or _open(book, alarm_id), verdict, checked_text(comment), user, now)
            return f"Marked {verdict}."
        case commands.TakeOutOfService(stage, duration_s, reason, tag):
            _check_effect(config, book, stage, tag)
            hold = _hold(user, reason, now, duration_s, LONGEST_OUTAGE_S)
            book.take_out(Outage(stage, tag, hold), now)
            return f"{tag or stage} is out of service until {iso(hold.until)}."
        case commands.ReturnToService(stage, tag):
            outage = book.outage(stage, tag)
            if outage is None:
                config.stage(stage)
                raise UserError(f"{tag or stage} is not out of service.")
            book.put_back(outage, user, now)
            return f"{tag or stage} is back in service."


def _open(book: AlarmBook, alarm_id: str) -> Alarm:
    alarm = book.find(alarm_id)
    if alarm is None:
        raise UserError(f"There is no open alarm {alarm_id}. Look at the current alarms.")
    return alarm


def checked_text(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise UserError(f"Keep the text to {LONGEST_TEXT} characters.")
    if "\0" in text:
        raise UserError("The text holds a NUL character; take it out.")
    return text.strip()


def _hold(user: str, reason: str, now: Nanos, duration_s: float, longest_s: float) -> Hold:
    if not checked_text(reason):
        raise UserError("Give a reason, so that the next shift knows why.")
    if not 0 < duration_s <= longest_s:
        raise UserError(f"Give a duration above zero and of at most {spoken(longest_s)}.")
    return Hold(user, checked_text(reason), now + nanos(duration_s))


def _check_effect(config: Config, book: AlarmBook, stage: str, tag: str | None) -> None:
    effects = config.stage(stage).effects
    if tag is None:
        return
    if tag not in effects:
        raise UserError(f"{tag} is not an effect of {stage}. {closest(tag, effects)}")
    if all(effect == tag or book.outage(stage, effect) for effect in effects):
        raise UserError(f"{tag} is the last effect of {stage} in service. Take the whole stage out instead.")
