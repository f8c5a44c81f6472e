"""Service calls on any number of nodes, split to what the server takes at once."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from asyncua import ua

from cmr_agent.adapters.opcua.session import Session
from cmr_agent.adapters.opcua.transport import BadReply

READ_LIMIT = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead
BROWSE_LIMIT = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse
PATH_LIMIT = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerTranslateBrowsePathsToNodeIds
MONITOR_LIMIT = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall
HISTORY_LIMIT = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerHistoryReadData

_MOST_AT_ONCE = 500  # encoding more would hold up the event loop
_MOST_CHILDREN = 1_000_000
TOO_MUCH = {
    ua.StatusCodes.BadTooManyOperations,
    ua.StatusCodes.BadRequestTooLarge,
    ua.StatusCodes.BadResponseTooLarge,
    ua.StatusCodes.BadEncodingLimitsExceeded,
    ua.StatusCodes.BadNoContinuationPoints,
}


async def in_parts[Item, Result](
    session: Session, limit: int, items: Sequence[Item], call: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]]
) -> list[Result]:
    """One result for each item. A server that refuses a part as too large, whatever it states, gets half as much."""
    if len(items) > 1 and limit not in session.call_sizes:
        stated = await read_value(session, limit)
        usable = isinstance(stated, int) and stated > 0
        session.call_sizes[limit] = min(stated, _MOST_AT_ONCE) if usable else _MOST_AT_ONCE
    results: list[Result] = []
    while part := items[len(results) : len(results) + session.call_sizes.get(limit, 1)]:
        try:
            answers = await call(part)
        except ua.UaStatusCodeError as error:
            if error.code not in TOO_MUCH or len(part) == 1:
                raise
            session.call_sizes[limit] = len(part) // 2
            continue
        if len(answers) != len(part):
            raise BadReply(f"{len(answers)} results for {len(part)} operations")
        results += answers
    return results


def value_id(node: ua.NodeId, attribute: int = ua.AttributeIds.Value, element: int | None = None) -> ua.ReadValueId:
    return ua.ReadValueId(NodeId=node, AttributeId=attribute, IndexRange=None if element is None else str(element))


async def read(session: Session, wanted: Sequence[ua.ReadValueId]) -> list[ua.DataValue]:
    async def call(part: Sequence[ua.ReadValueId]) -> Any:
        parameters = ua.ReadParameters(TimestampsToReturn=ua.TimestampsToReturn.Both, NodesToRead=list(part))
        return (await session.call(ua.ReadRequest(Parameters=parameters))).decoded(ua.ReadResponse).Results or []

    return await in_parts(session, READ_LIMIT, wanted, call)


def content(result: ua.DataValue) -> Any:
    """None if there is no usable value."""
    failed = result.StatusCode is not None and result.StatusCode.is_bad()
    return None if failed or result.Value is None else result.Value.Value


async def read_attribute(session: Session, nodes: Sequence[ua.NodeId], attribute: int) -> list[Any]:
    return [content(result) for result in await read(session, [value_id(node, attribute) for node in nodes])]


async def read_value(session: Session, standard_node: int) -> Any:
    return (await read_attribute(session, [ua.NodeId(standard_node)], ua.AttributeIds.Value))[0]


async def children(session: Session, nodes: Sequence[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
    """The objects and variables directly under each node."""

    async def call(part: Sequence[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
        request = ua.BrowseRequest(Parameters=ua.BrowseParameters(NodesToBrowse=[_downwards(node) for node in part]))
        request.Parameters.RequestedMaxReferencesPerNode = 5000
        results = (await session.call(request)).decoded(ua.BrowseResponse).Results
        found = [await _all_pages(session, result) for result in results]
        for result in results:
            if result.StatusCode.value in TOO_MUCH:
                result.StatusCode.check()
        return found

    return await in_parts(session, BROWSE_LIMIT, nodes, call)


def _downwards(node: ua.NodeId) -> ua.BrowseDescription:
    return ua.BrowseDescription(
        NodeId=node,
        BrowseDirection=ua.BrowseDirection.Forward,
        ReferenceTypeId=ua.NodeId(ua.ObjectIds.HierarchicalReferences),
        IncludeSubtypes=True,
        NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
        ResultMask=ua.BrowseResultMask.All,
    )


async def _all_pages(session: Session, page: ua.BrowseResult) -> list[ua.ReferenceDescription]:
    references = list(page.References or [])
    for _ in range(_MOST_CHILDREN):
        if not page.ContinuationPoint:
            return [each for each in references if not getattr(each.NodeId, "ServerIndex", 0)]
        if len(references) > _MOST_CHILDREN:
            break
        more = ua.BrowseNextParameters(ReleaseContinuationPoints=False, ContinuationPoints=[page.ContinuationPoint])
        reply = await session.call(ua.BrowseNextRequest(Parameters=more))
        page = reply.decoded(ua.BrowseNextResponse).Parameters.Results[0]
        page.StatusCode.check()
        references += page.References or []
    raise BadReply(f"over {_MOST_CHILDREN} nodes in one folder")


async def units(session: Session, nodes: Sequence[ua.NodeId]) -> list[str]:
    """Each variable's engineering unit, or nothing."""
    step = ua.RelativePathElement(
        ReferenceTypeId=ua.NodeId(ua.ObjectIds.HasProperty),
        IsInverse=False,
        TargetName=ua.QualifiedName("EngineeringUnits", 0),
    )

    async def call(part: Sequence[ua.NodeId]) -> Any:
        request = ua.TranslateBrowsePathsToNodeIdsRequest()
        request.Parameters.BrowsePaths = [ua.BrowsePath(node, ua.RelativePath([step])) for node in part]
        return (await session.call(request)).decoded(ua.TranslateBrowsePathsToNodeIdsResponse).Results

    found = [""] * len(nodes)
    try:
        paths = await in_parts(session, PATH_LIMIT, nodes, call)
    except ua.UaStatusCodeError:  # small servers lack this service
        return found
    properties = {row: local(path.Targets[0].TargetId) for row, path in enumerate(paths) if path.Targets}
    stated = await read_attribute(session, list(properties.values()), ua.AttributeIds.Value)
    for row, unit in zip(properties, stated, strict=True):
        found[row] = printable(unit.DisplayName.Text) if isinstance(unit, ua.EUInformation) else ""
    return found


def local(node: ua.NodeId, namespace: int | None = None) -> ua.NodeId:
    """Without the parts of an expanded node id, which a request may not carry."""
    return ua.NodeId(node.Identifier, node.NamespaceIndex if namespace is None else namespace)


def printable(text: str | None) -> str:
    """A server's text, made safe for a terminal and for JSON."""
    return "".join(letter if letter.isprintable() else " " for letter in text or "")
