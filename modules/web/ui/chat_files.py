"""The addresses at which files enter a chat and a chat leaves as a file."""

import re
from dataclasses import asdict
from typing import Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.concurrency import run_in_threadpool

from ...contracts.errors import LongtalkError
from ...conversation.attachments import read_attachment
from ...conversation.export import as_json_lines, as_markdown
from ...conversation.service import Chats

WRITERS = {"md": as_markdown, "jsonl": as_json_lines}


def file_routes(chats: Chats) -> APIRouter:
    router = APIRouter()

    @router.post("/attachments")
    async def attach(request: Request, name: str) -> Response:
        """Only reads the file. Its text is saved with the message that it is sent with."""
        try:
            return JSONResponse(asdict(await run_in_threadpool(read_attachment, name, await request.body())))
        except LongtalkError as error:
            return JSONResponse({"detail": str(error)}, status_code=422)

    @router.get("/chats/{chat_id}.{suffix}")
    def export(chat_id: str, suffix: Literal["md", "jsonl"]) -> Response:
        try:
            chat = chats.chat(chat_id)
            text = WRITERS[suffix](chat, chats.cast_of(chat), chats.store.messages.with_versions(chat.id))
        except LongtalkError as error:
            return PlainTextResponse(str(error), status_code=404)
        name = quote(" ".join(re.findall(r"\w+", chat.title)) or "Chat")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}.{suffix}", "Cache-Control": "no-store"}
        return Response(text, media_type="application/octet-stream", headers=headers)

    return router
