"""What to ask the server for, worked out from the tags and the periods that their stages need."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from cmr_agent.config.opcua import OpcUaSettings, OpcUaTag

_UNUSED_PERIOD = Fraction(1)
_PUBLISH_RANGE_S = (0.05, 0.2)
_SLOWEST_SAMPLING_S = 1.0
_EVERY_CHANGE_BELOW_S = 0.1
_BLOCKS_PER_SECOND = 100  # their length is unknown until one arrives
_LONGEST_QUEUE = 10_000


@dataclass(frozen=True, slots=True)
class Item:
    """One monitored item. Its place in the list is its handle: the tags in order, then the block counters."""

    tag: OpcUaTag
    period: Fraction
    sampling_s: float
    queue: int
    in_blocks: bool  # a block of samples, or the counter of one


def publish_interval(settings: OpcUaSettings, items: list[Item]) -> float:
    shortest, longest = _PUBLISH_RANGE_S
    fastest = float(min((item.period for item in items), default=_UNUSED_PERIOD))
    return settings.publish_interval_s or min(max(fastest, shortest), longest, settings.timeout_s / 8)


def plan_items(settings: OpcUaSettings, periods: Mapping[str, Fraction]) -> list[Item]:
    items = [
        _block(settings, tag, tag.sample_period)
        if tag.sample_period
        else _single(settings, tag, periods.get(name, _UNUSED_PERIOD))
        for name, tag in settings.tags.items()
    ]
    counters = {item.tag.counter: item.period for item in items if item.tag.counter}
    return items + [_block(settings, OpcUaTag(node=node), period) for node, period in counters.items()]


def _single(settings: OpcUaSettings, tag: OpcUaTag, period: Fraction) -> Item:
    # Sampling at the slots' own rate would now and then miss a value, as the two clocks slide past each other.
    interval = min(float(period) / 2, _SLOWEST_SAMPLING_S)
    sampling = settings.sampling_interval_s
    if sampling is None:
        sampling = 0.0 if period < _EVERY_CHANGE_BELOW_S else interval
    return Item(tag, period, sampling, _queue(settings, 1 / (sampling or interval)), in_blocks=False)


def _block(settings: OpcUaSettings, tag: OpcUaTag, period: Fraction) -> Item:
    return Item(tag, period, 0.0, _queue(settings, _BLOCKS_PER_SECOND), in_blocks=True)


def _queue(settings: OpcUaSettings, per_second: float) -> int:
    """Deep enough for the longest cut that a stage waits out."""
    return settings.queue_size or min(math.ceil(settings.timeout_s * per_second) + 4, _LONGEST_QUEUE)
