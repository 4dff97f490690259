"""Import by upload or by path, with a line of result for each file."""

import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from ...contracts.errors import BadInput
from ...importers.importer import Importer
from ...importers.results import Result, tally
from .controls import QUIET, errors_as_toasts, section
from .fragments import fragment

# Preprocessing is where Gradio checks that a path really is an upload.
UPLOAD: dict[str, Any] = QUIET | {"preprocess": True}
REDRAW_SECONDS = 0.5
MAX_LINES = 500


class ImportForm:
    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self.first_character_id = gr.Textbox(visible=False)  # of the last import, if it had a card
        with section("Import cards, chats, lorebooks, presets and settings"):
            with gr.Row():
                self._files = gr.File(show_label=False, file_count="multiple", elem_id="import-files", min_width=220)
                with gr.Column(min_width=260):
                    info = "From text-generation-webui or SillyTavern."
                    folder = gr.Textbox(label="Or a whole folder", info=info, placeholder="Paste its path", max_lines=1)
                    button = gr.Button("Import folder", size="md")
            self._report = gr.HTML(js_on_load=None, apply_default_css=False, visible=False, elem_id="import-report")

        # Imports wait for one another, so that two cannot both add the same card.
        in_turn: dict[str, Any] = UPLOAD | {"queue": True, "concurrency_id": "import", "concurrency_limit": 1}
        outputs = [self._files, self._report, self.first_character_id]
        imports = [
            self._files.upload(self._from_uploads, self._files, outputs, **in_turn),
            gr.on([button.click, folder.submit], self._from_path, folder, outputs, **in_turn),
        ]
        self.endings = [event.success for event in imports]

    def _from_uploads(self, uploads: list[str]) -> Iterator[dict[Any, Any]]:
        """Gradio gives each upload a folder of its own, but a card and its picture have to be side by side."""
        with tempfile.TemporaryDirectory() as folder:
            seen: Counter[str] = Counter()
            paths = []
            for upload in map(Path, dict.fromkeys(uploads)):
                seen[upload.name] += 1
                paths.append(Path(folder, str(seen[upload.name]), upload.name))
                paths[-1].parent.mkdir(exist_ok=True)
                shutil.move(upload, paths[-1])  # no copy of a private chat stays in Gradio's cache
            yield from self._run(paths)

    def _from_path(self, text: str | None) -> Iterator[dict[Any, Any]]:
        with errors_as_toasts():
            if not (name := (text or "").strip().strip('"')):  # Windows copies a path with quotes around it
                raise BadInput("Paste the path of the folder first.")
        yield from self._run([Path(os.path.expanduser(name))])  # noqa: PTH111 (Path's raises for an unknown user)

    def _run(self, paths: Sequence[Path]) -> Iterator[dict[Any, Any]]:
        results: list[Result] = []
        yield {self._report: _report(results, is_done=False)}
        drawn_at = time.monotonic()
        for result in self._importer.run(paths):
            results.append(result)
            if time.monotonic() - drawn_at > REDRAW_SECONDS:
                yield {self._report: _report(results, is_done=False)}
                drawn_at = time.monotonic()
        first_id = next((result.character_id for result in results if result.character_id), "")
        yield {self._report: _report(results, is_done=True), self._files: None, self.first_character_id: first_id}


def _report(results: Sequence[Result], is_done: bool) -> dict[str, Any]:
    """What needs the user's attention comes first."""
    lines = sorted(results, key=lambda result: (not result.failed, not result.notes))[:MAX_LINES]
    html = fragment("import_report", tally=tally(results), lines=lines, more=len(results) - len(lines), is_done=is_done)
    return gr.update(value=html, visible=True)
