"""The Notebook's pages on the disk."""

import time
from dataclasses import dataclass

from ...contracts.signal import Signal
from .chats import new_id
from .database import Database
from .erased_ids import Ids
from .titles import MAX_TITLE_CHARACTERS, UNTITLED, as_title


@dataclass(frozen=True)
class Page:
    id: str
    revision: int
    memory: str
    text: str


@dataclass(frozen=True)
class Passage:
    """What the model last added. It follows the page's text, and can be taken back until that is edited."""

    revision: int  # of the page
    text: str
    problem: str | None


class PageStore:
    def __init__(self, database: Database, changed: Signal) -> None:
        self._database, self._changed = database, changed

    def titles(self) -> dict[str, str]:
        """By id, the most recently used first."""
        with self._database.transaction() as db:
            return dict(db.execute("SELECT id, title FROM pages ORDER BY updated_at DESC"))

    def page(self, page_id: str | None) -> Page | None:
        with self._database.transaction() as db:
            row = db.execute("SELECT id, revision, memory, text FROM pages WHERE id = ?", [page_id]).fetchone()
        return Page(*row) if row else None

    def passage(self, page_id: str | None) -> Passage | None:
        query = "SELECT revision, passages.text, problem FROM pages JOIN passages ON page_id = id WHERE id = ?"
        with self._database.transaction() as db:
            row = db.execute(query, [page_id]).fetchone()
        return Passage(*row) if row else None

    def save(self, page: Page) -> Page:
        """`page.revision` is the one that was edited. If that is no longer the latest, this becomes a new page."""
        title = as_title(page.text.lstrip()[: 2 * MAX_TITLE_CHARACTERS].partition("\n")[0]) or UNTITLED
        with self._database.transaction() as db:
            latest = db.execute("SELECT revision FROM pages WHERE id = ?", [page.id]).fetchone()
            saved = Page(page.id if latest == (page.revision,) else new_id(), page.revision + 1, page.memory, page.text)
            values = [saved.id, title, saved.revision, time.time(), saved.memory, saved.text]
            db.execute("REPLACE INTO pages VALUES (?, ?, ?, ?, ?, ?)", values)
            db.execute("REPLACE INTO passages VALUES (?, '', NULL)", [saved.id])
        self._changed.send()
        return saved

    def extend_passage(self, page_id: str, text: str) -> None:
        with self._database.transaction(survive_power_loss=False) as db:
            db.execute("UPDATE passages SET text = text || ? WHERE page_id = ?", [text, page_id])
        self._changed.send()

    def rewrite_passage(self, page_id: str, text: str) -> None:
        with self._database.transaction(survive_power_loss=False) as db:
            db.execute("UPDATE passages SET text = ? WHERE page_id = ?", [text, page_id])
        self._changed.send()

    def finish_passage(self, page_id: str, problem: str | None) -> None:
        with self._database.transaction() as db:
            db.execute("UPDATE passages SET problem = ? WHERE page_id = ?", [problem, page_id])
            db.execute("UPDATE pages SET revision = revision + 1 WHERE id = ?", [page_id])

    def delete(self, page_id: str) -> None:
        if self.page(page_id):
            self._database.erase(lambda _: Ids(pages=[page_id]), at_any_cost=True)
        self._changed.send()
