"""Runs imports one after another, so that two cannot both add the same card, and keeps the last one's report."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....contracts.signal import Signal
from ....importers.importer import Importer
from ....importers.results import Result, tally

REDRAW_SECONDS = 0.5
MAX_LINES = 500


@dataclass(frozen=True)
class Report:
    tally: str
    lines: list[Result]  # what needs the user's attention comes first
    more: int
    is_done: bool


class Imports:
    def __init__(self, importer: Importer, changed: Signal) -> None:
        self.report: Report | None = None
        self._importer, self._changed = importer, changed
        self._lock = threading.Lock()

    def run(self, paths: Sequence[Path]) -> str | None:
        """Return the id of the first character among them."""
        results: list[Result] = []
        with self._lock:
            try:
                shown_at = self._show(results, is_done=False)
                for result in self._importer.run(paths):
                    results.append(result)
                    if time.monotonic() - shown_at > REDRAW_SECONDS:
                        shown_at = self._show(results, is_done=False)
            finally:
                self._show(results, is_done=True)
        return next((result.character_id for result in results if result.character_id), None)

    def dismiss(self) -> None:
        self.report = None
        self._changed.send()

    def _show(self, results: Sequence[Result], is_done: bool) -> float:
        lines = sorted(results, key=lambda result: (not result.failed, not result.notes))[:MAX_LINES]
        self.report = Report(tally(results), lines, len(results) - len(lines), is_done)
        self._changed.send()
        return time.monotonic()
