"""The daemon's side of the control socket. Whoever may write to the state directory may use it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

from cmr_agent.adapters.codec import from_json, to_json
from cmr_agent.agent.control import Reply, Request, socket_address
from cmr_agent.domain.commands import Command
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus

_TIMEOUT_S = 10


async def serve_control(
    state_dir: Path,
    status: Callable[[], GatewayStatus],
    submit: Callable[[Command, str], Awaitable[str]],
    listening: asyncio.Event,
) -> None:
    async def answer(reader: asyncio.StreamReader) -> Reply:
        try:
            request = from_json(Request, await asyncio.wait_for(reader.readline(), _TIMEOUT_S))
        except ValueError:
            return Reply("The daemon did not understand the request. Is it the same version?", refused=True)
        try:
            return Reply(await submit(request.command, request.user)) if request.command else Reply(status=status())
        except UserError as error:
            return Reply(str(error), refused=True)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            writer.write(to_json(await answer(reader)) + b"\n")
            await asyncio.wait_for(writer.drain(), _TIMEOUT_S)

    with socket_address(state_dir) as address:
        async with await asyncio.start_unix_server(converse, address) as server:
            Path(address).chmod(0o660)
            listening.set()
            await server.serve_forever()
