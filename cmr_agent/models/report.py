"""What calibration found, for the engineer who has to trust it."""

from dataclasses import asdict, dataclass
from typing import Any

from cmr_agent.domain.figures import figure
from cmr_agent.domain.tables import table
from cmr_agent.domain.time import Nanos, iso, spoken

_MOST_LISTED = 10


@dataclass(frozen=True)
class Stretch:
    """A part of the healthy data that was left out."""

    start: Nanos
    end: Nanos
    reason: str
    tag: str


@dataclass(frozen=True)
class EffectReport:
    """The last three are the smallest injected faults that raised the alarm; None if none did."""

    tag: str
    explained: float  # share of its held-out variance that the model predicts from the causes
    linear: float  # the same for a linear regression
    depends_on: tuple[str, ...]
    offset: float | None = None  # in the tag's unit
    drift: float | None = None  # in the tag's unit per hour
    lag_s: float | None = None


@dataclass(frozen=True)
class Report:
    start: Nanos
    end: Nanos
    samples: int
    seconds: float
    runs: int
    left_out: tuple[Stretch, ...]
    pruned: tuple[str, ...]
    effects: tuple[EffectReport, ...]
    threshold: float
    on_delay_s: float
    provisional: bool
    budget_per_week: float
    expected_per_week: float
    held_out_alarms: int

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> str:
        lines = [f"Data used: {self.samples:,} samples ({spoken(self.seconds)}), {iso(self.start)} to {iso(self.end)}"]
        lines += self._left_out()
        if self.pruned:
            lines.append(f"Pruned, because they never moved (a change still alarms): {', '.join(self.pruned)}")
        lines += ["", self._table(), ""]
        lines.append(f"Threshold: {self.threshold:.3g}, after an on-delay of {spoken(self.on_delay_s)}")
        lines.append(
            f"Expected false alarms: {figure(self.expected_per_week, 2)} a week, for a budget of "
            f"{self.budget_per_week:g} ({self.held_out_alarms} on held-out data)"
        )
        if self.provisional:
            lines.append("The threshold is provisional: the data is too short to show that rate, so it is set high.")
        return "\n".join(lines)

    def _left_out(self) -> list[str]:
        if not self.left_out:
            return ["Left out: nothing"]
        lines = [f"  {iso(each.start)} to {iso(each.end)}: {each.reason} ({each.tag})" for each in self.left_out]
        more = [f"  and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
        return ["Left out:", *lines[:_MOST_LISTED], *more]

    def _table(self) -> str:
        rows = [
            (
                each.tag,
                f"{each.explained:.0%}",
                f"{each.linear:.0%}",
                "-" if each.offset is None else figure(each.offset, 2),
                "-" if each.drift is None else figure(each.drift, 2),
                "-" if each.lag_s is None else spoken(each.lag_s),
                ", ".join(each.depends_on) or "-",
            )
            for each in self.effects
        ]
        return table(("Effect", "Explained", "Linearly", "Detects offset", "drift per h", "lag", "Depends on"), rows)
