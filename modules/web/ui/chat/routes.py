"""The addresses at which files enter a chat and a chat leaves as a file."""

import re
from typing import Literal

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from ....conversation.documents.attachments import read_attachment
from ....conversation.export import as_json_lines, as_markdown
from ....conversation.service import Chats
from ....conversation.storage.drafts import DraftStore
from ..live.downloads import as_download

EXPORTERS = {"md": as_markdown, "jsonl": as_json_lines}


def chat_routes(chats: Chats, drafts: DraftStore) -> APIRouter:
    router = APIRouter()

    @router.post("/attachments", status_code=204)
    async def attach(request: Request, name: str, chat: str = "") -> None:
        """The file's text joins the chat's draft, and never goes back to the browser."""
        data = await request.body()
        await run_in_threadpool(lambda: drafts.attach(chat or None, read_attachment(name, data)))

    @router.get("/chats/{chat_id}.{suffix}")
    def export(chat_id: str, suffix: Literal["md", "jsonl"]) -> Response:
        chat = chats.chat(chat_id)
        text = EXPORTERS[suffix](chat, chats.participants_of(chat), chats.store.messages.with_versions(chat.id))
        name = " ".join(re.findall(r"\w+", chat.title)) or "Chat"
        return as_download(text, f"{name}.{suffix}")

    return router
