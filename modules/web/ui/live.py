"""One WebSocket a tab: commands come in, and the changes to its view go out."""

import asyncio
import threading
import time
from contextlib import suppress
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from ...contracts.errors import BadInput, LongtalkError
from ..services import Services
from .view import PAGE_CHATS, View

MIN_FRAME_SECONDS = 0.07
# The page is drawn on the cores that write the reply, so it takes this share of the time at most.
DRAWING_SHARE = 0.1


class LiveTab:
    def __init__(self, services: Services, socket: WebSocket) -> None:
        self._services, self._socket = services, socket
        self._view = View(services)
        self._stale = asyncio.Event()
        self._closed = threading.Event()
        self._drawing = asyncio.Lock()

    async def run(self) -> None:
        await self._socket.accept()
        loop = asyncio.get_running_loop()
        with self._services.changed.heard_by(lambda: loop.call_soon_threadsafe(self._stale.set)):
            await self._obey(await self._socket.receive_json())  # says which chat the tab shows
            tasks = {asyncio.create_task(self._keep_drawing())}
            try:
                async for command in self._socket.iter_json():
                    # Each has a task, because a message may wait for the very reply that Stop ends.
                    tasks.add(task := asyncio.create_task(self._obey(command)))
                    task.add_done_callback(tasks.discard)
            finally:
                self._closed.set()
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
                return {"view": self._view.changes()}, time.thread_time() - started
            except LongtalkError as error:
                return {"error": str(error)}, 0

        async with self._drawing:
            message, seconds = await run_in_threadpool(changes)
            await self._send(message)
        return seconds

    async def _obey(self, command: dict[str, Any]) -> None:
        try:
            answer = {"result": await run_in_threadpool(self._perform, command)}
        except LongtalkError as error:
            answer = {"error": str(error)}
        await self._draw()
        await self._send({"answers": command.get("id"), **answer})

    async def _send(self, message: dict[str, Any]) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the tab was closed meanwhile
            await self._socket.send_json(message)

    def _perform(self, command: dict[str, Any]) -> str | None:
        chats, models, view = self._services.chats, self._services.models, self._view
        match command:
            case {"do": "open_latest"}:
                view.open(next((chat.id for chat in chats.store.chats(limit=1)), None))
            case {"do": "open", "chat": str() | None as chat_id}:
                view.open(chat_id)
            case {"do": "send", "chat": str() | None as chat_id, "text": str(text)}:
                shown = view.chat_id
                chat_id = chats.send(chat_id, text, withdrawn=self._closed)
                if view.chat_id == shown:  # unless the user has moved on while it waited
                    view.open(chat_id)
            case {"do": "stop", "chat": str(chat_id)}:
                chats.stop(chat_id)
            case {"do": "retry", "chat": str(chat_id)}:
                chats.retry(chat_id)
            case {"do": "rename", "chat": str(chat_id), "title": str(title)}:
                chats.store.rename(chat_id, title)
            case {"do": "delete", "chat": str(chat_id)}:
                chats.delete(chat_id)
            case {"do": "earlier"}:
                view.show_earlier()
            case {"do": "more_chats"}:
                view.chats_shown += PAGE_CHATS
            case {"do": "prompt", "chat": str(chat_id)}:
                model = models.require()
                outlook = view.outlook(chats.store.chat(chat_id), model)
                return model.process.decode(outlook.prompt.ids) if outlook.prompt else outlook.problem
            case {"do": "cancel_loading"}:
                models.cancel_loading()
            case _:
                raise BadInput("This page is out of date; reload it.")
        return None
