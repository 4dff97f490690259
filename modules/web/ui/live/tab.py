"""The WebSocket of one browser tab: commands come in, and the changes to its screens go out."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from ....contracts.errors import BadInput, in_words
from ....contracts.signal import Signal
from .fields import NeedsConfirmation
from .screen import OUT_OF_DATE, Screen

MIN_FRAME_SECONDS = 0.07
# The page is drawn on the cores that write the reply, so it takes this share of the time at most.
DRAWING_SHARE = 0.1

Json = dict[str, Any]


class _Feed:
    """Keeps one screen up to date while it is in view. Each has its own pace, so a slow one holds up no other."""

    def __init__(self, screen: Screen, send: Callable[[Json], Awaitable[None]]) -> None:
        self.screen, self._send = screen, send
        self.is_watched = False
        self.stale = asyncio.Event()
        self._drawing = asyncio.Lock()
        self._last_sent: Json = {}

    async def keep_drawing(self) -> None:
        while await self.stale.wait():
            self.stale.clear()
            if self.is_watched:
                seconds = await self.draw()
                await asyncio.sleep(min(0.5, max(MIN_FRAME_SECONDS, seconds / DRAWING_SHARE)))

    async def draw(self) -> float:
        async with self._drawing:
            message, seconds = await run_in_threadpool(self._changes)
            if message != self._last_sent:
                self._last_sent = message
                await self._send({"screen": self.screen.name, **message})
        return seconds

    def _changes(self) -> tuple[Json, float]:
        started = time.thread_time()
        try:
            return {"view": self.screen.changes()}, time.thread_time() - started
        except Exception as error:
            return {"error": in_words(error)}, 0


class LiveTab:
    def __init__(self, screens: list[Screen], changed: Signal, socket: WebSocket) -> None:
        self._feeds = {screen.name: _Feed(screen, self._send) for screen in screens}
        self._changed, self._socket = changed, socket

    async def run(self) -> None:
        await self._socket.accept()
        loop, commands = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        drawing = [asyncio.create_task(feed.keep_drawing()) for feed in self._feeds.values()]
        try:
            with self._changed.heard_by(lambda: loop.call_soon_threadsafe(self._mark_stale)):
                async for command in self._socket.iter_json():
                    # Each has a task, because one may wait for the very reply that Stop ends.
                    commands.add(task := asyncio.create_task(self._handle(command)))
                    task.add_done_callback(commands.discard)
        finally:
            for feed, task in zip(self._feeds.values(), drawing, strict=True):
                feed.screen.close()
                task.cancel()
        await asyncio.gather(*commands)  # a tab sends its last edits as it closes

    def _mark_stale(self) -> None:
        for feed in self._feeds.values():
            feed.stale.set()

    async def _handle(self, command: Json) -> None:
        """The answer follows the view that shows the command's effect."""
        feed = self._feeds.get(str(command.get("screen")))
        try:
            if not feed:
                raise BadInput(OUT_OF_DATE)
            answer = {"result": await self._perform(feed, command)}
        except NeedsConfirmation as question:
            answer = {"error": str(question), "confirm": question.label}
        except Exception as error:
            answer = {"error": in_words(error)}
        if feed and feed.is_watched:
            await feed.draw()
        await self._send({"answers": command.get("id"), **answer})

    async def _perform(self, feed: _Feed, command: Json) -> object:
        arguments: Mapping[str, Any] = command.get("arguments", {})
        try:
            result = await run_in_threadpool(feed.screen.perform, str(command.get("do")), arguments)
        finally:  # not before, or the tab would be shown where it was not
            feed.is_watched = command.get("watch", feed.is_watched)
        if not isinstance(result, Iterator):
            return result
        async for piece in iterate_in_threadpool(result):
            await self._send({"answers": command.get("id"), "piece": piece})
        return None

    async def _send(self, message: Json) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the tab was closed meanwhile
            await self._socket.send_json(message)
