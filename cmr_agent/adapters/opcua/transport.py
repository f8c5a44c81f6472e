"""asyncua's socket layer, with bounds on what a server may send and on what we may ask.

Everything that leans on asyncua's private names is in this file.
"""

import asyncio
from typing import Any

from asyncua import ua
from asyncua.client.ua_client import UaClient, UASocketProtocol
from asyncua.common.utils import Buffer, NotEnoughData
from asyncua.ua.ua_binary import uatcp_to_binary

MAX_CHUNK = 1 << 20
MAX_MESSAGE = 32 << 20
_MOST_CHUNKS = MAX_MESSAGE // 4096

# No request outside this set can leave the process, so nothing can write to a plant or call a method on it.
READ_ONLY_REQUESTS = (
    ua.PublishRequest,
    ua.RepublishRequest,
    ua.ReadRequest,
    ua.HistoryReadRequest,
    ua.BrowseRequest,
    ua.BrowseNextRequest,
    ua.TranslateBrowsePathsToNodeIdsRequest,
    ua.CreateSubscriptionRequest,
    ua.DeleteSubscriptionsRequest,
    ua.CreateMonitoredItemsRequest,
    ua.DeleteMonitoredItemsRequest,
    ua.GetEndpointsRequest,
    ua.OpenSecureChannelRequest,
    ua.CloseSecureChannelRequest,
    ua.CreateSessionRequest,
    ua.ActivateSessionRequest,
    ua.CloseSessionRequest,
)


class BadReply(Exception):
    """The server sent something that is not valid OPC UA, or is over our limits."""


def _read_forwards(self: Buffer, size: int) -> bytes:
    if not 0 <= size <= self._size:
        raise NotEnoughData(f"a field claims {size} bytes where {self._size} are left")
    start = self._cur_pos
    self._size -= size
    self._cur_pos += size
    return self._data[start : start + size]


# asyncua steps back on a negative length, so a few wrong bytes could have it read one field two billion times.
Buffer.read = _read_forwards  # type: ignore[method-assign]


class Socket(UASocketProtocol):
    _fault: BadReply | None = None

    async def send_hello(self, url: str, max_messagesize: int = 0, max_chunkcount: int = 0) -> ua.Acknowledge:
        if self.transport is None:
            raise ConnectionResetError
        hello: Any = ua.Hello(EndpointUrl=url)
        hello.ReceiveBufferSize = hello.SendBufferSize = MAX_CHUNK
        hello.MaxMessageSize, hello.MaxChunkCount = MAX_MESSAGE, _MOST_CHUNKS
        answer = self._callbackmap[0] = asyncio.get_running_loop().create_future()
        self.transport.write(uatcp_to_binary(ua.MessageType.Hello, hello))
        acknowledge: ua.Acknowledge = await asyncio.wait_for(answer, self.timeout)
        # asyncua holds replies to the server's limits on requests, and those may be none.
        limits = self._connection._limits
        limits.max_recv_buffer, limits.max_message_size, limits.max_chunk_count = MAX_CHUNK, MAX_MESSAGE, _MOST_CHUNKS
        return acknowledge

    def send(self, request: Any, timeout: float) -> asyncio.Future[Buffer]:
        """A `timeout` of 0 lets the server keep the request for as long as it likes."""
        if self.transport is None:
            raise self._fault or ConnectionResetError
        return self._send_request(request, timeout)

    def _send_request(self, request: Any, *arguments: Any, **options: Any) -> asyncio.Future[Any]:
        if not isinstance(request, READ_ONLY_REQUESTS):
            raise PermissionError(f"{type(request).__name__} is not a read-only request")
        reply = super()._send_request(request, *arguments, **options)
        # When the link drops, only the first failure is awaited; asyncio would log each of the others.
        reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        return reply

    def _call_callback(self, request_id: int, body: Buffer | ua.Acknowledge) -> None:
        if isinstance(body, Buffer) and not self._connection.is_open():
            self.check_answer(body, "")  # some servers refuse a certificate with a fault that asyncua does not expect
        super()._call_callback(request_id, body)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        unfinished = self.receive_buffer or b""
        if len(unfinished) >= 8 and (size := int.from_bytes(unfinished[4:8], "little")) > MAX_CHUNK:
            self._refuse(f"a message part of {size} bytes, where the limit is {MAX_CHUNK}")

    def disconnect_socket(self) -> None:
        """asyncua calls this when it cannot parse what has come."""
        self._refuse("a message that cannot be decoded")

    def _refuse(self, what: str) -> None:
        self._fault = BadReply(what)
        self.receive_buffer = None
        self.abort()

    def abort(self) -> None:
        if self.transport:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(self._fault or exc or ConnectionResetError())


class GuardedClient(UaClient):
    protocol: Socket | None

    def _make_protocol(self) -> Socket:
        self.protocol = Socket(self._timeout, security_policy=self.security_policy)
        self.session.rebind_authentication_token()
        return self.protocol

    def disconnect_socket(self) -> None:
        if self.protocol:
            self.protocol.abort()
