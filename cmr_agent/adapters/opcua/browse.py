"""Lists a server's variables."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from asyncua import ua

from cmr_agent.adapters.opcua import nodes, services
from cmr_agent.adapters.opcua.decode import LAST_NUMBER
from cmr_agent.adapters.opcua.session import Session, connected
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.errors import UserError

MOST_NODES = 500_000
_STEP = 500
_SERVER_OBJECT = ua.NodeId(ua.ObjectIds.Server)
_HAS_PROPERTY = ua.NodeId(ua.ObjectIds.HasProperty)
_CURRENT_WRITE = 2

Place = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Variable:
    name: str  # usable as a tag's name, and unique in its list
    path: str
    node: str
    data_type: str
    numeric: bool  # or boolean, or an enumeration
    array: bool
    value: float | None
    unit: str
    writable: bool
    description: str
    quality: str


async def find_variables(
    settings: OpcUaSettings,
    state_dir: Path,
    under: str = "",
    search: str = "",
    progress: Callable[[int], object] = lambda count: None,
) -> list[Variable]:
    """`under` is a browse path or a node id. `search` is a text or a pattern with * and ?, in a path or a node id."""
    async with connected(settings, state_dir) as session:
        uris = await nodes.namespaces(session)
        start = (await nodes.resolve(session, [under], uris))[under] if under else nodes.OBJECTS
        if isinstance(start, str):
            raise UserError(f"Cannot start at {under}: {start}. Give a path such as /Plant/P3, or a node id.")
        places = await _walk(session, start, progress)
        prefix = under.rstrip("/") if under.startswith("/") else "..." if under else ""
        paths = {node: "/".join([prefix, *map(nodes.path_step, place)]) for node, place in places.items()}
        pattern = "*" + search.lower().replace("[", "[[]") + "*"
        found = sorted(
            (
                node
                for node in places
                if any(fnmatchcase(t.lower(), pattern) for t in (paths[node], str(node.Identifier)))
            ),
            key=paths.__getitem__,
        )
        names = _unique_names([places[node] for node in found])
        variables = []
        for at in range(0, len(found), _STEP):
            part = found[at : at + _STEP]
            for name, node, details in zip(names[at:], part, await _describe(session, part), strict=False):
                variables.append(Variable(name, paths[node], nodes.portable(node, uris), **details))
            progress(len(part))
        return variables


async def _walk(session: Session, start: ua.NodeId, progress: Callable[[int], object]) -> dict[ua.NodeId, Place]:
    """Each variable under `start`, by its shortest way there. Properties and the server's diagnostics are left out."""
    seen, variables = {start, _SERVER_OBJECT}, {}
    level: list[tuple[ua.NodeId, Place]] = [(start, ())]
    while level:
        below = []
        for at in range(0, len(level), _STEP):
            part = level[at : at + _STEP]
            listings = await services.children(session, [node for node, _ in part])
            for (_, parent), listing in zip(part, listings, strict=True):
                for reference in listing:
                    node = services.local(reference.NodeId)
                    if node not in seen and reference.ReferenceTypeId != _HAS_PROPERTY:
                        seen.add(node)
                        below.append((node, (*parent, services.printable(reference.BrowseName.Name))))
                        if reference.NodeClass == ua.NodeClass.Variable:
                            variables[node] = below[-1][1]
            if len(seen) > MOST_NODES:
                raise UserError(f"The server has over {MOST_NODES} nodes. Start at one of its folders, with --under.")
            progress(len(part))
        level = below
    return variables


async def _describe(session: Session, variables: list[ua.NodeId]) -> list[dict[str, Any]]:
    values = await services.read(session, [services.value_id(node) for node in variables])
    types, levels, descriptions = [
        await services.read_attribute(session, variables, attribute)
        for attribute in (ua.AttributeIds.DataType, ua.AttributeIds.AccessLevel, ua.AttributeIds.Description)
    ]
    units = await services.units(session, variables)
    return [
        _contents(value, declared)
        | {
            "unit": unit,
            "writable": isinstance(level, int) and bool(level & _CURRENT_WRITE),
            "description": services.printable(getattr(description, "Text", "")),
        }
        for value, declared, level, description, unit in zip(values, types, levels, descriptions, units, strict=True)
    ]


def _contents(result: ua.DataValue, declared: ua.NodeId | None) -> dict[str, Any]:
    kind, value = result.Value.VariantType.value if result.Value else 0, services.content(result)
    if not kind and declared in (standard := [ua.NodeId(each) for each in range(1, 26)]):  # it has no value now
        kind = standard.index(declared) + 1
    numeric = 0 < kind <= LAST_NUMBER
    name = ua.VariantType(kind).name if 0 < kind <= 25 else "unknown"
    return {
        "data_type": f"{name}[{len(value)}]" if isinstance(value, list) else name,
        "numeric": numeric,
        "array": isinstance(value, list),
        "value": float(value) if numeric and isinstance(value, int | float) and abs(value) < float("inf") else None,
        "quality": ua.StatusCode(result.StatusCode.value & 0xFFFF0000).name if result.StatusCode else "Good",
    }


def _unique_names(places: list[Place]) -> list[str]:
    """A variable's own name, with as many of its folders in front as it takes to tell it from the others."""

    def name(place: Place, depth: int) -> str:
        return re.sub(r"[^\w.]+", "_", ".".join(place[-depth:])).strip("_") or "tag"

    names = [name(place, 1) for place in places]
    for depth in range(2, max(map(len, places), default=0) + 1):
        counts = Counter(names)
        names = [name(place, depth) if counts[old] > 1 else old for place, old in zip(places, names, strict=True)]
    times: Counter[str] = Counter()
    for at, each in enumerate(names):
        times[each] += 1
        names[at] = each if times[each] == 1 else f"{each}-{times[each]}"
    return names
