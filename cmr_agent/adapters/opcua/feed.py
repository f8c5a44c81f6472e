"""One unbroken stream of values: from building the subscriptions until continuity is lost."""

import asyncio
from collections.abc import Iterable, Sequence

from asyncua import ua

from cmr_agent.adapters.opcua import nodes, services
from cmr_agent.adapters.opcua.errors import status_text
from cmr_agent.adapters.opcua.items import Item, publish_interval
from cmr_agent.adapters.opcua.session import Session
from cmr_agent.adapters.opcua.subscriptions import Subscriptions
from cmr_agent.domain.time import spoken

_NAMED = 3


class Feed:
    """Knows which items are subscribed, on which terms, and why the others are not."""

    def __init__(self, session: Session, items: list[Item], known: nodes.KnownNamespaces) -> None:
        self.subscriptions = Subscriptions(session, items, publish_interval(session.settings, items))
        self.nodes: dict[int, ua.NodeId] = {}  # by handle
        self.refused: dict[int, str] = {}
        self.without_units: list[int] = []
        self.warnings: list[str] = []
        self._session = session
        self._items = items
        self._known = known
        self._names = list(session.settings.tags)

    async def subscribe(self, handles: Iterable[int]) -> None:
        """Looks the items up afresh, in place of any earlier subscription to them."""
        texts = {handle: self._items[handle].tag.node for handle in handles}
        await self.subscriptions.forget([handle for handle in texts if handle in self.subscriptions.granted])
        uris = await nodes.namespaces(self._session)
        found = self._known.check(await nodes.resolve(self._session, texts.values(), uris), uris)
        wanted = {handle: node for handle, text in texts.items() if isinstance(node := found[text], ua.NodeId)}
        codes = await self.subscriptions.monitor(wanted)
        for handle, text in texts.items():
            if handle in wanted and handle not in codes:
                self.nodes[handle] = wanted[handle]
                self.without_units.append(handle)
                self.refused.pop(handle, None)
            else:
                self.nodes.pop(handle, None)
                self.refused[handle] = f"{text}: {status_text(codes[handle])}" if handle in codes else str(found[text])
        self.warnings = self._revisions()

    async def remember_namespaces(self) -> None:
        await asyncio.to_thread(self._known.save)

    async def units(self, handles: Iterable[int]) -> dict[str, str]:
        tags = [handle for handle in handles if handle in self.nodes and handle < len(self._names)]
        stated = await services.units(self._session, [self.nodes[handle] for handle in tags])
        return {self._names[handle]: unit for handle, unit in zip(tags, stated, strict=True) if unit}

    def by_tag(self, problems: dict[int, str]) -> dict[str, str]:
        """A counter's problem is that of every tag that it counts."""
        tags = self._session.settings.tags
        named = {self._names[handle]: why for handle, why in problems.items() if handle < len(tags)}
        for handle in range(len(tags), len(self._items)):
            if handle in problems:
                counted = [name for name, tag in tags.items() if tag.counter == self._items[handle].tag.node]
                named |= dict.fromkeys(counted, f"its counter: {problems[handle]}")
        return named

    def _revisions(self) -> list[str]:
        """Where the server grants less than the stages need."""
        groups: dict[str, list[str]] = {}
        for handle, granted in self.subscriptions.granted.items():
            if handle >= len(self._names):
                continue
            item, sampling_s = self._items[handle], granted.RevisedSamplingInterval / 1000
            if not item.in_blocks and sampling_s > item.sampling_s and sampling_s > float(item.period):
                text = f"samples every {spoken(sampling_s)}, though a stage needs {spoken(float(item.period))},"
                groups.setdefault(text, []).append(self._names[handle])
            if granted.RevisedQueueSize < item.queue:
                text = f"granted a queue of {granted.RevisedQueueSize}, not {item.queue}, so a delay can lose values,"
                groups.setdefault(text, []).append(self._names[handle])
        warnings = [f"The server {text} for {some(names)}." for text, names in groups.items()]
        asked_s, granted_s = publish_interval(self._session.settings, self._items), self.subscriptions.interval_s
        if granted_s > 1.01 * asked_s:
            warnings.append(f"The server publishes every {spoken(granted_s)}, not every {spoken(asked_s)}.")
        return warnings


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
