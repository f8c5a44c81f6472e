"""A gateway's status as Prometheus metrics."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, LinkState

_COUNTER, _GAUGE = CounterMetricFamily, GaugeMetricFamily

# Metric name, type, status field, help.
_STAGE = (
    ("score", _GAUGE, "score", "The latest score"),
    ("threshold", _GAUGE, "threshold", "The alarm threshold"),
    ("model_version", _GAUGE, "model_version", "The model version in use"),
    ("lag_seconds", _GAUGE, "lag_s", "How far scoring is behind the newest window"),
    ("windows_scored", _COUNTER, "windows_scored", "Windows scored"),
    ("windows_skipped", _COUNTER, "windows_skipped", "Windows that were not scored"),
    ("slots", _COUNTER, "slots", "Grid slots sealed"),
    ("gap_slots", _COUNTER, "gap_slots", "Slots in which a tag had no value"),
    ("held_values", _COUNTER, "held_values", "Values carried over from an earlier poll"),
    ("late_values", _COUNTER, "late_values", "Values that came after their slot was sealed"),
)
_SOURCE = (
    ("samples", _COUNTER, "samples", "Samples received"),
    ("lost_samples", _COUNTER, "lost_samples", "Samples known to be lost"),
    ("reconnects", _COUNTER, "reconnects", "Reconnects"),
    ("clock_offset_seconds", _GAUGE, "clock_offset_s", "The source's clock less the gateway's"),
)
_STORAGE = (
    ("up", _GAUGE, "ok", "1 while records reach the database"),
    ("spool_bytes", _GAUGE, "spool_bytes", "Bytes waiting for the database"),
    ("spool_records", _GAUGE, "spool_records", "Records waiting for the database"),
    ("dropped_samples", _COUNTER, "dropped_samples", "Samples that could not be stored"),
    ("dropped_scores", _COUNTER, "dropped_scores", "Scores that could not be stored"),
)


def render_metrics(status: GatewayStatus) -> bytes:
    """Call it on the event loop."""

    class Snapshot:
        def collect(self) -> Iterator[Metric]:
            yield from _families(status)
            yield _family(_GAUGE, "tasks", "Tasks on the event loop", [], [([], len(asyncio.all_tasks()))])

    registry = CollectorRegistry()
    registry.register(Snapshot())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _families(status: GatewayStatus) -> Iterator[Metric]:
    stages, sources = status.stages, status.sources
    yield from _fields("stage", _STAGE, stages)
    yield from _fields("source", _SOURCE, sources)
    for name, kind, field, text in _STORAGE:
        yield _family(kind, f"storage_{name}", text, [], [([], getattr(status.storage, field))])
    states = [([name, state], stage.state is state) for name, stage in stages.items() for state in StageState]
    yield _family(_GAUGE, "stage_state", "1 for the state that a stage is in", ["stage", "state"], states)
    links = [([name], source.link is LinkState.CONNECTED) for name, source in sources.items()]
    yield _family(_GAUGE, "source_up", "1 while the link is alive", ["source"], links)
    problems = [([name], len(source.tag_problems)) for name, source in sources.items()]
    yield _family(_GAUGE, "source_tag_problems", "Tags that give no good value", ["source"], problems)
    alarms = Counter((alarm.stage or "", alarm.kind, alarm.priority, alarm.state) for alarm in status.alarms)
    yield _family(_GAUGE, "alarms", "Open alarms", ["stage", "kind", "priority", "state"], alarms.items())
    outcomes = [([outcome], count) for outcome, count in status.refits.outcomes.items()]
    yield _family(_COUNTER, "refits", "Refits, by outcome", ["outcome"], outcomes)
    yield _family(_GAUGE, "refits_running", "Refits under way", [], [([], len(status.refits.running))])
    yield _family(_GAUGE, "queued_windows", "Windows waiting to be scored", [], [([], status.queued_windows)])
    yield _family(
        _GAUGE, "pending_notifications", "Notifications not yet sent", [], [([], status.pending_notifications)]
    )


def _fields(label: str, table: Iterable[tuple[str, Any, str, str]], items: Mapping[str, Any]) -> Iterator[Metric]:
    for name, kind, field, text in table:
        rows = [([key], getattr(item, field)) for key, item in items.items()]
        yield _family(kind, f"{label}_{name}", text, [label], rows)


def _family(
    kind: Any, name: str, text: str, labels: list[str], rows: Iterable[tuple[Sequence[str], float | None]]
) -> Metric:
    family = kind(f"cmr_{name}", text, labels=labels)
    for keys, value in rows:
        if value is not None:
            family.add_metric([str(key) for key in keys], float(value))
    metric: Metric = family
    return metric
