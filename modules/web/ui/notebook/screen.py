"""What the Notebook tab shows, and its commands."""

from typing import Any

from ....conversation.notebook import page_prompt
from ....conversation.prompt.builder import Prompt
from ....conversation.prompt.limits import limits_for
from ....conversation.storage.pages import Page
from ...services import Services
from ..live.memo import Memo
from ..live.screen import Screen, command

BLANK = Page("", 0, "", "")


class NotebookScreen(Screen):
    name = "notebook"

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._notebook = services.notebook
        self._page_id: str | None = None
        self._in_tab: Page | None = None  # a page's text is sent only if the tab does not have it
        self._preview = Memo[Prompt]()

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
            "resume": {"page": page.id},
            "slots": self._slots.changes(slots),
        }

    @command
    def resume(self, page: str | None = None) -> None:
        self.open(next(iter(self._notebook.store.titles()), "") if page is None else page)

    @command
    def open(self, page: str) -> None:
        self._page_id, self._in_tab = page, None

    @command
    def save(self, page: str, revision: int, memory: str, text: str) -> dict[str, Any]:
        saved = self._notebook.save(Page(page, revision, memory, text))
        self._page_id, self._in_tab = saved.id, saved
        return {"id": saved.id, "revision": saved.revision}

    @command
    def write(self, page: str, again: bool = False) -> None:
        self._notebook.write(page, again=again)

    @command
    def take_back(self, page: str) -> None:
        self._notebook.take_back(page)

    @command
    def stop(self, page: str) -> None:
        self._notebook.stop(page)

    @command
    def delete(self, page: str) -> None:
        self._notebook.delete(page)

    def _meter(self, page: Page, passage: str) -> dict[str, Any]:
        model, settings = self._services.models.status.model, self._services.settings.current
        self._preview = self._preview.updated(
            (page, passage, model, settings),
            lambda: page_prompt(model, settings, page.memory, page.text + passage) if model else None,
        )
        return {"limits": model and limits_for(model, settings), "preview": self._preview}
