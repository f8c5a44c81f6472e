"""Model versions and their history, as text."""

from collections.abc import Sequence
from typing import Any

from cmr_agent.adapters.model_store import StageModels, Version
from cmr_agent.domain.figures import figure
from cmr_agent.domain.records import Mark, ModelEvent
from cmr_agent.domain.tables import table
from cmr_agent.domain.time import iso, spoken


def standing(version: int, state: StageModels) -> str:
    roles = {"active": state.active, "approved": state.approved, "awaits approval": state.awaiting_approval}
    return ", ".join(role for role, holder in roles.items() if holder == version)


def versions_table(versions: Sequence[Version], state: StageModels) -> str:
    rows = [
        (each.number, standing(each.number, state), iso(each.created), _maker(each), _threshold(each), _period(each))
        for each in versions
    ]
    return table(("Version", "State", "Made", "By", "Threshold", "Learned from"), rows)


def history_table(events: Sequence[ModelEvent], marks: Sequence[Mark]) -> str:
    rows = [(e.time, f"{e.job} {e.action}", e.version or "-", e.user or "-", e.reason) for e in events]
    rows += [(m.time, f"marked {m.label}", "-", m.user, f"{iso(m.start)} to {iso(m.end)}: {m.reason}") for m in marks]
    ordered = [(iso(time), *rest) for time, *rest in sorted(rows, key=lambda row: row[0])]
    return table(("Time", "What", "Version", "By", "Why"), ordered)


def comparison(versions: Sequence[Version], state: StageModels) -> str:
    columns = [_facts(each, state) for each in versions]
    names = dict.fromkeys(name for column in columns for name in column)
    header, *rows = [(name, *(str(column.get(name, "-")) for column in columns)) for name in names]
    return table(header, rows)


def outcome_sentence(event: ModelEvent) -> str:
    what = f"version {event.version} {event.action}" if event.version else event.action
    return f"{event.job.capitalize()} of {event.stage}: {what}. {event.reason.rstrip('.')}."


def _facts(version: Version, state: StageModels) -> dict[str, str]:
    report = version.details.get("report", {})
    facts = {
        "Version": str(version.number),
        "State": standing(version.number, state) or "-",
        "Made": iso(version.created),
        "By": _maker(version),
        "Learned from": _period(version),
        "Data": spoken(report.get("seconds", 0)),
        "Threshold": _threshold(version),
        "On-delay": spoken(report.get("on_delay_s", 0)),
        "False alarms a week, expected": _number(report.get("expected_per_week")),
        "Drift when made (1 is reported)": _number(version.details.get("drift")),
    }
    for effect in report.get("effects", ()):
        facts[f"{effect['tag']}: share explained"] = _number(effect.get("explained"))
        facts[f"{effect['tag']}: smallest offset detected"] = _number(effect.get("offset"))
    return facts


def _maker(version: Version) -> str:
    return (
        version.job
        + (f" of {version.parent}" if version.parent else "")
        + (f", {version.user}" if version.user else "")
    )


def _threshold(version: Version) -> str:
    return _number(version.details.get("threshold")) + (" (provisional)" if version.details.get("provisional") else "")


def _period(version: Version) -> str:
    return f"{iso(version.periods[0][0])} to {iso(version.periods[-1][1])}" if version.periods else "-"


def _number(value: Any) -> str:
    return "-" if value is None else figure(value)
