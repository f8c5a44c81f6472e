"""A loopback TCP proxy that can stall, cut, corrupt and record. It runs in a thread, for sync and async tests alike."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass
class Conversation:
    """What one connection carried, as the client and the server sent it."""

    requests: bytearray = field(default_factory=bytearray)
    replies: bytearray = field(default_factory=bytearray)


class Proxy:
    """`with Proxy(server_port) as proxy:`, then connect to `proxy.port`."""

    def __init__(self, server_port, record=False):
        self.server_port = server_port
        self.conversations = []  # one for each connection let through; they fill only with `record`
        self._record = record
        self._refusing = False
        self._corruptions = []
        self._writers = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def open_connections(self):
        return len(self._writers) // 2

    def stall(self):
        """Keeps the sockets open and forwards nothing. What is held goes on at `restore`, or is lost at `cut`."""
        self._do(self._flowing.clear)

    def cut(self):
        """Drops every connection, and each new one until `restore`."""
        self._refusing = True
        self._do(self._drop_all)

    def restore(self):
        self._refusing = False
        self._do(self._flowing.set)

    def corrupt(self, change):
        """Sends `change(data)` in place of the next data from the server. If it returns None, it is asked again."""
        self._corruptions.append(change)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def _do(self, action):
        async def on_the_loop():
            action()

        self._run(on_the_loop())

    def _drop_all(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _close(self):
        self._server.close()
        self._drop_all()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await asyncio.sleep(0)

    async def _serve(self, from_client, to_client):
        writers = {to_client}
        try:
            with suppress(OSError, asyncio.CancelledError):
                if self._refusing:
                    return
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self.server_port)
                writers.add(to_server)
                if self._refusing:
                    return
                self._writers |= writers
                conversation = Conversation()
                self.conversations.append(conversation)
                await asyncio.gather(
                    self._pump(from_client, to_server, conversation.requests, []),
                    self._pump(from_server, to_client, conversation.replies, self._corruptions),
                )
        finally:
            self._writers -= writers
            for writer in writers:
                writer.transport.abort()

    async def _pump(self, reader, writer, record, corruptions):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if self._record:
                    record += data
                await self._flowing.wait()
                if writer.is_closing():
                    break
                if corruptions and (changed := corruptions[0](data)) is not None:
                    del corruptions[0]
                    data = changed
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()
