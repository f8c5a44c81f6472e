"""Finds the node that each configured id or browse path means on the server today."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from asyncua import ua

from cmr_agent.adapters.atomic import make_folder, write_atomically
from cmr_agent.adapters.opcua import services
from cmr_agent.adapters.opcua.session import Session
from cmr_agent.config.suggest import closest

Found = ua.NodeId | str  # the node, or why there is none

OBJECTS = ua.NodeId(ua.ObjectIds.ObjectsFolder)

_FORMAT = 1
_MOST_SUGGESTIONS = 20  # each compares against a whole folder


async def namespaces(session: Session) -> list[str]:
    return [str(uri) for uri in await services.read_value(session, ua.ObjectIds.Server_NamespaceArray) or []]


async def resolve(session: Session, texts: Iterable[str], uris: list[str]) -> dict[str, Found]:
    texts = list(dict.fromkeys(texts))
    found = {text: _by_id(text, uris) for text in texts if not text.startswith("/")}
    return found | await _by_path(session, [text for text in texts if text.startswith("/")])


def portable(node: ua.NodeId, uris: list[str]) -> str:
    """The id with its namespace's URI in place of the index, which can change at any restart."""
    if not 0 < node.NamespaceIndex < len(uris):
        return services.local(node).to_string()
    uri = uris[node.NamespaceIndex].replace("%", "%25").replace(";", "%3B")
    return f"nsu={uri};{services.local(node, 0).to_string()}"


def path_step(name: str) -> str:
    return re.sub(r"[&/]", r"&\g<0>", name)


def _by_id(text: str, uris: list[str]) -> Found:
    by_uri = re.match(r"nsu=([^;]+);", text)
    try:
        node = ua.NodeId.from_string(text[by_uri.end() if by_uri else 0 :])
    except ua.UaError:
        return f"{text} is not a valid node id"
    if node.NamespaceIndex >= 2**16 or (isinstance(node.Identifier, int) and node.Identifier >= 2**32):
        return f"{text} has a number that is too large for a node id"
    if not by_uri:
        return node
    for uri in (unquote(by_uri[1]), by_uri[1]):
        if uri in uris:
            return services.local(node, uris.index(uri))
    return f"the server has no namespace {by_uri[1]}; it has {services.printable(', '.join(uris[1:]))}"


def _steps(path: str) -> tuple[str, ...]:
    steps = [re.sub(r"&([&/])", r"\1", step) for step in re.findall(r"(?:&[&/]|[^/])+", path)]
    return tuple(steps[1:] if steps[:1] == ["Objects"] else steps)


async def _by_path(session: Session, paths: list[str]) -> dict[str, Found]:
    """Walks down by names alone, a level at a time, so that no namespace index is involved."""
    steps = {path: _steps(path) for path in paths}
    reached: dict[tuple[str, ...], Found] = {(): OBJECTS}
    for depth in range(max(map(len, steps.values()), default=0)):
        wanted = {each[: depth + 1] for each in steps.values() if len(each) > depth}
        parents = {place[:-1]: node for place in wanted if isinstance(node := reached[place[:-1]], ua.NodeId)}
        listings = await services.children(session, list(parents.values()))
        folders = {parent: _by_name(listing) for parent, listing in zip(parents, listings, strict=True)}
        suggest = sum(place[-1] not in folders.get(place[:-1], place) for place in wanted) <= _MOST_SUGGESTIONS
        for place in wanted:
            folder = folders.get(place[:-1])
            reached[place] = reached[place[:-1]] if folder is None else _child(folder, place, suggest)
    return {path: reached[each] for path, each in steps.items()}


def _by_name(listing: list[ua.ReferenceDescription]) -> dict[str, set[ua.NodeId]]:
    folder: dict[str, set[ua.NodeId]] = {}
    for reference in listing:
        folder.setdefault(services.printable(reference.BrowseName.Name), set()).add(services.local(reference.NodeId))
    return folder


def _child(folder: dict[str, set[ua.NodeId]], place: tuple[str, ...], suggest: bool) -> Found:
    *parents, name = place
    where = "/" + "/".join(map(path_step, parents))
    if name not in folder:
        return f"BadNoMatch: there is no {name} in {where}. {closest(name, folder) if suggest else ''}".rstrip(". ")
    if len(folder[name]) > 1:
        return f"{where} has {len(folder[name])} nodes named {name}; give the node id instead"
    return next(iter(folder[name]))


class KnownNamespaces:
    """Remembers which namespace each `ns=` id was first read from, across restarts of either side."""

    def __init__(self, state_dir: Path, source: str, endpoint: str) -> None:
        self._path = state_dir / "opcua" / "namespaces" / f"{source}.json"
        self._endpoint = endpoint
        self._uris: dict[str, str] = {}
        self._saved: dict[str, str] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):  # without the file, this is the first read
            stored = json.loads(self._path.read_bytes())
            if (stored["format"], stored["endpoint"]) == (_FORMAT, endpoint):
                self._uris, self._saved = dict(stored["nodes"]), dict(stored["nodes"])

    def check(self, found: dict[str, Found], uris: list[str]) -> dict[str, Found]:
        """Refuses each id whose index has come to mean another namespace."""
        checked = dict(found)
        for text, node in found.items():
            if text.startswith("ns=") and isinstance(node, ua.NodeId) and node.NamespaceIndex < len(uris):
                now = uris[node.NamespaceIndex]
                if (before := self._uris.setdefault(text, now)) != now:
                    checked[text] = services.printable(
                        f"namespace index {node.NamespaceIndex} meant {before} and now means {now}, so {text} is not "
                        f'read; name the namespace, as in "nsu={before};{text.partition(";")[2]}"'
                    )
        return checked

    def save(self) -> None:
        if self._uris != self._saved:
            with suppress(OSError):  # a full disk must not stop the collecting; it is tried again
                make_folder(self._path.parent)
                stored = {"format": _FORMAT, "endpoint": self._endpoint, "nodes": self._uris}
                write_atomically(self._path, json.dumps(stored))
                self._saved = dict(self._uris)
