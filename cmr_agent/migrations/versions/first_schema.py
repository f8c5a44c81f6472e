"""Blocks, scores, alarms, the journal, the fleet's tables, and the views for SQL users."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _samples_and_scores()
    _events()
    _fleet()
    _views()


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _serial() -> Column[Any]:
    return Column("serial", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _event_table(name: str, *columns: Column[Any]) -> None:
    op.create_table(name, _serial(), *_required(Text, "gateway", "id"), *columns, *_required(LargeBinary, "body"))
    op.create_index(f"{name}_id", name, ["gateway", "id"], unique=True)


def _samples_and_scores() -> None:
    op.create_table(
        "blocks",
        _serial(),
        *_required(Text, "gateway", "stage", "kind", "origin", "period"),
        *_optional(BigInteger, "import_id"),
        *_required(BigInteger, "key", "start_ns", "end_ns"),
        *_required(Integer, "length", "numbers", "level", "size"),
        *_optional(LargeBinary, "summary"),
        *_required(LargeBinary, "data"),
    )
    op.create_index("blocks_key", "blocks", ["gateway", "key"], unique=True)
    op.create_index("blocks_time", "blocks", ["gateway", "stage", "kind", "end_ns", "start_ns"])
    op.create_index("blocks_level", "blocks", ["gateway", "level", "stage", "kind", "origin"])
    if op.get_bind().dialect.name == "postgresql":  # the bytes are compressed already
        op.execute("ALTER TABLE blocks ALTER data SET STORAGE EXTERNAL, ALTER summary SET STORAGE EXTERNAL")
    op.create_table(
        "imports",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        *_required(Text, "gateway"),
        *_required(BigInteger, "touched_ns"),
        *_required(Boolean, "finished"),
    )
    op.create_table(
        "score_rows",
        *(Column(name, Text, primary_key=True) for name in ("gateway", "stage")),
        *(Column(name, BigInteger, primary_key=True) for name in ("time_ns", "key")),
        *_optional(Double, "score", "threshold"),
        *_required(Integer, "model_version"),
        *_required(Boolean, "alarm"),
        *_required(Text, "state"),
        *_optional(Text, "leading_tag"),
        sqlite_with_rowid=False,
    )


def _events() -> None:
    _event_table(
        "alarm_rows",
        *_required(Integer, "revision"),
        *_required(Text, "kind", "priority", "state", "message"),
        *_optional(Text, "stage", "source", "leading_tag", "verdict"),
        *_required(Boolean, "active", "acknowledged"),
        *_required(BigInteger, "raised_ns"),
        *_optional(BigInteger, "returned_ns"),
        *_optional(Double, "score"),
    )
    op.create_index("alarm_rows_time", "alarm_rows", ["gateway", "stage", "raised_ns"])
    op.create_index("alarm_rows_state", "alarm_rows", ["gateway", "state"])
    _event_table(
        "journal_rows",
        *_required(BigInteger, "time_ns"),
        *_required(Boolean, "announces"),
        *_required(Text, "action", "text", "reason"),
        *_optional(Text, "stage", "source", "alarm_id", "kind", "priority", "username"),
    )
    op.create_index("journal_rows_time", "journal_rows", ["time_ns", "serial"])
    op.create_index("journal_rows_gateway", "journal_rows", ["gateway", "time_ns", "serial"])
    op.create_index("journal_rows_alarm", "journal_rows", ["alarm_id"])
    _event_table("marks", *_required(Text, "stage"), *_required(BigInteger, "time_ns"))
    _event_table(
        "model_events",
        *_required(Text, "stage", "action"),
        *_required(BigInteger, "time_ns"),
        *_optional(Integer, "version"),
    )
    op.create_index("model_events_stage", "model_events", ["gateway", "stage"])


def _fleet() -> None:
    op.create_table(
        "gateways",
        Column("gateway", Text, primary_key=True),
        *_required(Text, "instance"),
        *_required(BigInteger, "seen_ns"),
        *_required(LargeBinary, "status"),
    )
    _event_table(
        "commands", *_required(BigInteger, "sent_ns"), *_required(Text, "username", "state"), *_optional(Text, "answer")
    )
    op.create_index("commands_state", "commands", ["gateway", "state"])


def _views() -> None:
    def moment(column: str) -> str:
        if op.get_bind().dialect.name == "postgresql":
            return f"to_timestamp(({column} / 1000)::float8 / 1000000)"
        return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column} / 1e9, 'unixepoch')"

    op.execute(
        f"CREATE VIEW scores AS SELECT gateway, stage, {moment('time_ns')} AS time, time_ns, score, threshold, alarm,"
        " state, model_version, leading_tag FROM score_rows"
    )
    op.execute(
        f"CREATE VIEW alarms AS SELECT gateway, id, kind, stage, source, priority, state, active, acknowledged,"
        f" {moment('raised_ns')} AS raised_at, {moment('returned_ns')} AS returned_at, raised_ns, leading_tag, score,"
        " verdict, message FROM alarm_rows"
    )
    op.execute(
        f"CREATE VIEW journal AS SELECT gateway, id, {moment('time_ns')} AS time, time_ns, action, stage, alarm_id,"
        " username, text, reason FROM journal_rows"
    )
