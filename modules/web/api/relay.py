"""Carries a blocking stream into a response, and ends it when the client hangs up."""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import closing, suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from ...contracts.errors import Busy, Cancelled
from .errors import describe_error

Produce = Callable[[threading.Event], Generator[Any]]

# A stream waits for a client that is this many parts behind, but not for good: it holds the model meanwhile.
MAX_UNREAD_PARTS = 256
UNREAD_SECONDS = 30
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


async def _relay(produce: Produce, connection: Request) -> AsyncGenerator[Any]:
    """Each stream has a thread of its own, so those that wait in the queue starve nothing."""
    # A request that is only stopped still gets the end of its answer.
    loop, cancel, hung_up = asyncio.get_running_loop(), threading.Event(), threading.Event()
    items: asyncio.Queue[Any] = asyncio.Queue()
    room = threading.Semaphore(MAX_UNREAD_PARTS)

    def hand_over(item: object) -> None:
        with suppress(RuntimeError):  # the server has stopped
            loop.call_soon_threadsafe(items.put_nowait, item)

    def pump() -> None:
        try:
            with closing(produce(cancel)) as parts:
                for part in parts:
                    if not room.acquire(timeout=UNREAD_SECONDS):
                        raise Busy(f"The stream went unread for {UNREAD_SECONDS} seconds; read it as it comes.")
                    if hung_up.is_set():
                        raise Cancelled
                    hand_over(part)
            hand_over(_END)
        except Exception as error:
            hand_over(error)

    def hang_up() -> None:
        hung_up.set()
        cancel.set()
        room.release()

    async def cancel_on_disconnect() -> None:
        while (await connection.receive())["type"] != "http.disconnect":
            pass
        hang_up()

    threading.Thread(target=pump, daemon=True).start()
    watcher = asyncio.create_task(cancel_on_disconnect())
    try:
        while (item := await items.get()) is not _END:
            if isinstance(item, Exception):
                raise item
            yield item
            room.release()
    finally:
        hang_up()
        watcher.cancel()
