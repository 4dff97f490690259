"""One WebSocket for a screen in a tab: commands come in, and the changes to its view go out."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from ...contracts.errors import in_words
from ...contracts.signal import Signal

MIN_FRAME_SECONDS = 0.07
# The page is drawn on the cores that write the reply, so it takes this share of the time at most.
DRAWING_SHARE = 0.1
OUT_OF_DATE = "This page is out of date; reload it."


class Screen(Protocol):
    def changes(self) -> dict[str, Any]:
        """What the tab needs to catch up since the last call."""

    def perform(self, command: dict[str, Any]) -> object:
        """An iterator is sent piece by piece."""

    def close(self) -> None: ...


class LiveTab:
    def __init__(self, screen: Screen, changed: Signal, socket: WebSocket) -> None:
        self._screen, self._changed, self._socket = screen, changed, socket
        self._stale = asyncio.Event()
        self._drawing = asyncio.Lock()

    async def run(self) -> None:
        await self._socket.accept()
        loop = asyncio.get_running_loop()
        with suppress(WebSocketDisconnect), self._changed.heard_by(lambda: loop.call_soon_threadsafe(self._stale.set)):
            await self._obey(await self._socket.receive_json())  # says what the tab shows
            tasks = {asyncio.create_task(self._keep_drawing())}
            try:
                async for command in self._socket.iter_json():
                    # Each has a task, because a message may wait for the very reply that Stop ends.
                    tasks.add(task := asyncio.create_task(self._obey(command)))
                    task.add_done_callback(tasks.discard)
            finally:
                self._screen.close()
                for task in tasks:
                    task.cancel()

    async def _keep_drawing(self) -> None:
        while await self._stale.wait():
            self._stale.clear()
            seconds = await self._draw()
            await asyncio.sleep(min(0.5, max(MIN_FRAME_SECONDS, seconds / DRAWING_SHARE)))

    async def _draw(self) -> float:
        def changes() -> tuple[dict[str, Any], float]:
            started = time.thread_time()
            try:
                return {"view": self._screen.changes()}, time.thread_time() - started
            except Exception as error:
                return {"error": in_words(error)}, 0

        async with self._drawing:
            message, seconds = await run_in_threadpool(changes)
            await self._send(message)
        return seconds

    async def _obey(self, command: dict[str, Any]) -> None:
        try:
            result = await run_in_threadpool(self._screen.perform, command)
            if isinstance(result, Iterator):
                async for piece in iterate_in_threadpool(result):
                    await self._send({"answers": command.get("id"), "piece": piece})
                result = None
            answer = {"result": result}
        except Exception as error:
            answer = {"error": in_words(error)}
        await self._draw()
        await self._send({"answers": command.get("id"), **answer})

    async def _send(self, message: dict[str, Any]) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the tab was closed meanwhile
            await self._socket.send_json(message)
