"""An unsecured, read-only OPC UA server whose variables follow a playback."""

import math
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from typing import Any, Self

import numpy as np
from asyncua import Server, ua
from numpy.typing import NDArray

from cmr_agent.adapters.plant.playback import Playback
from cmr_agent.domain.slots import slot_time
from cmr_agent.domain.time import to_datetime

NAMESPACE = "urn:plant"
# Below this period, samples travel in arrays.
FASTEST_SINGLE_VALUES = Fraction(1, 100)
_BLOCK_S = Fraction(1, 10)
_COUNTER = "_blocks"


def block_size(period: Fraction) -> int:
    return 1 if period >= FASTEST_SINGLE_VALUES else round(_BLOCK_S / period)


def node_map(tags: tuple[str, ...], period: Fraction) -> dict[str, Any]:
    """Each tag as a source's configuration names it."""
    if block_size(period) == 1:
        return {tag: f"nsu={NAMESPACE};s={tag}" for tag in tags}
    rate_hz, counter = float(1 / period), f"nsu={NAMESPACE};s={_COUNTER}"
    return {tag: {"node": f"nsu={NAMESPACE};s={tag}", "rate_hz": rate_hz, "counter": counter} for tag in tags}


class OpcUaServer:
    def __init__(self, playback: Playback, units: Mapping[str, str], endpoint: str) -> None:
        self._playback, self._units, self._endpoint = playback, units, endpoint
        self.block_size = block_size(playback.period)
        self._server = Server()
        self._blocks = 0

    async def __aenter__(self) -> Self:
        server = self._server
        await server.init()
        server.set_endpoint(self._endpoint)
        server.set_server_name("cmr-agent simulator")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.AnonymousIdentityToken])
        server.allow_remote_admin(False)
        self._namespace = await server.register_namespace(NAMESPACE)
        self._folder = await server.get_objects_node().add_folder(self._namespace, "Plant")
        blank = ua.Variant(math.nan if self.block_size == 1 else [math.nan], ua.VariantType.Double)
        self._nodes = [await self._add(tag, blank) for tag in self._playback.tags]
        if self.block_size > 1:
            self._counter = await self._add(_COUNTER, ua.Variant(0, ua.VariantType.UInt32))
        await server.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._server.stop()

    async def _add(self, name: str, value: ua.Variant) -> ua.NodeId:
        identity = ua.NodeId.from_string(f"ns={self._namespace};s={name}")
        node = await self._folder.add_variable_with_id(identity, ua.QualifiedName(name, self._namespace), value)
        if unit := self._units.get(name):
            await node.add_property(0, "EngineeringUnits", ua.EUInformation(DisplayName=ua.LocalizedText(unit)))
        return identity

    async def publish(self, first_slot: int) -> None:
        """Writes one sample of each tag, or one block, stamped with its last slot."""
        end_slot = first_slot + self.block_size
        stamp = to_datetime(slot_time(end_slot - 1, self._playback.period))
        for node, values in zip(self._nodes, self._playback.between(first_slot, end_slot), strict=True):
            await self._server.write_attribute_value(node, self._data_value(values, stamp))
        if self.block_size > 1:
            self._blocks += 1
            count = ua.Variant(self._blocks % 2**32, ua.VariantType.UInt32)
            await self._server.write_attribute_value(self._counter, ua.DataValue(count, SourceTimestamp=stamp))

    def _data_value(self, values: NDArray[np.float64], stamp: datetime) -> ua.DataValue:
        if np.isnan(values).all():
            return ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadNoData), SourceTimestamp=stamp)
        value = values.tolist() if self.block_size > 1 else float(values[0])
        return ua.DataValue(ua.Variant(value, ua.VariantType.Double), SourceTimestamp=stamp)
