"""What the Notebook tab shows, and its commands."""

from typing import Any

from ...contracts.errors import BadInput
from ...conversation.notebook import page_prompt
from ...conversation.pages import Page
from ...conversation.prompts import limits_for
from ..services import Services
from .fragments import Drawn
from .live import OUT_OF_DATE
from .outlook import Outlook

BLANK = Page("", 0, "", "")


class NotebookScreen:
    def __init__(self, services: Services) -> None:
        self._services, self._notebook = services, services.notebook
        self._page_id: str | None = None
        self._in_tab: Page | None = None  # a page's text is sent only if the tab does not have it
        self._slots = Drawn()
        self._outlook = Outlook()

    def changes(self) -> dict[str, Any]:
        store, page_id, page = self._notebook.store, self._page_id, self._in_tab
        # Asked before the passage is read, so that it never looks finished too early.
        writing = self._notebook.is_writing(page_id or "")
        passage = store.passage(page_id)
        is_new = not page or (page.id, page.revision) != ((page_id, passage.revision) if passage else ("", 0))
        if not page or is_new:
            page = self._in_tab = store.page(page_id) or BLANK
            passage = store.passage(page_id)
        slots = {
            "pages": {"titles": store.titles(), "current": page.id},
            "meter": self._meter(page, passage.text if passage and not writing else ""),
        }
        return {
            "page": vars(page) if is_new else None,
            "passage": passage.text if passage else "",
            "problem": passage and passage.problem,
            "writing": writing,
            "slots": self._slots.changes(slots),
        }

    def perform(self, command: dict[str, Any]) -> dict[str, Any] | None:
        match command:
            case {"do": "open_latest"}:
                self._page_id, self._in_tab = next(iter(self._notebook.store.titles()), None), None
            case {"do": "open", "page": str(page_id)}:
                self._page_id, self._in_tab = page_id, None
            case {
                "do": "save",
                "page": str(page_id),
                "revision": int(revision),
                "memory": str(memory),
                "text": str(text),
            }:
                saved = self._notebook.save(Page(page_id, revision, memory, text))
                self._page_id, self._in_tab = saved.id, saved
                return {"id": saved.id, "revision": saved.revision}
            case {"do": "write" | "again" as verb, "page": str(page_id)}:
                self._notebook.write(page_id, again=verb == "again")
            case {"do": "take_back", "page": str(page_id)}:
                self._notebook.take_back(page_id)
            case {"do": "stop", "page": str(page_id)}:
                self._notebook.stop(page_id)
            case {"do": "delete", "page": str(page_id)}:
                self._notebook.delete(page_id)
            case _:
                raise BadInput(OUT_OF_DATE)
        return None

    def close(self) -> None:
        """A passage belongs to its page, and goes on."""

    def _meter(self, page: Page, passage: str) -> dict[str, Any]:
        model, settings = self._services.models.status.model, self._services.settings.current
        self._outlook = self._outlook.given(
            (page, passage, model, settings),
            lambda: page_prompt(model, settings, page.memory, page.text + passage) if model else None,
        )
        return {"limits": model and limits_for(model, settings), "outlook": self._outlook, "can_show_prompt": False}
