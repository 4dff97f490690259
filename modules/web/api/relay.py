"""Carries a blocking stream into a response, and ends it when the client hangs up."""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from .errors import describe_error

Produce = Callable[[threading.Event], Iterator[Any]]

_END = object()


async def respond(
    produce: Produce, connection: Request, *, streamed: bool, heading: str = "", last_line: str = ""
) -> Response:
    """As server-sent events, each under `heading`; or else the one part as JSON."""
    parts = _relay(produce, connection)
    first = await anext(parts)  # until something is sent, a failure can still be an HTTP status
    if not streamed:
        await parts.aclose()
        return JSONResponse(first)

    def event(content: Any) -> str:
        return f"{heading}data: {json.dumps(content)}\n\n"

    async def events() -> AsyncIterator[str]:
        yield event(first)
        try:
            async for part in parts:
                yield event(part)
        except Exception as error:
            yield event(describe_error(error)[1])
        yield last_line

    return StreamingResponse(events(), media_type="text/event-stream")


async def _relay(produce: Produce, connection: Request) -> AsyncGenerator[Any, None]:
    """Each stream has a thread of its own, so those that wait in the queue starve nothing."""
    loop, cancel = asyncio.get_running_loop(), threading.Event()
    items: asyncio.Queue[Any] = asyncio.Queue()

    def hand_over(item: object) -> None:
        with suppress(RuntimeError):  # the server has stopped
            loop.call_soon_threadsafe(items.put_nowait, item)

    def pump() -> None:
        try:
            for item in produce(cancel):
                hand_over(item)
            hand_over(_END)
        except Exception as error:
            hand_over(error)

    async def cancel_on_disconnect() -> None:
        while (await connection.receive())["type"] != "http.disconnect":
            pass
        cancel.set()

    threading.Thread(target=pump, daemon=True).start()
    watcher = asyncio.create_task(cancel_on_disconnect())
    try:
        while (item := await items.get()) is not _END:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        cancel.set()
        watcher.cancel()
