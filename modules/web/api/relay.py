"""Carries a blocking stream into the event loop, and ends it when the client hangs up."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from starlette.requests import Request

from ...contracts.generation import Cancel

T = TypeVar("T")
_END = object()


async def relay(produce: Callable[[Cancel], Iterator[T]], connection: Request) -> AsyncGenerator[T, None]:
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
