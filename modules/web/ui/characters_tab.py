"""The Characters tab: create, edit, duplicate, delete, export and import."""

from collections import Counter
from pathlib import Path
from typing import Any

import gradio as gr

from ...conversation.characters import Character, Characters
from ...conversation.characters.documents import read_bytes
from ...conversation.characters.pictures import SUFFIXES
from ...importers.importer import Importer
from .character_form import NOBODY, CharacterForm
from .controls import QUIET, errors_as_toasts, section
from .fragments import fragment
from .import_form import UPLOAD, ImportForm


class CharactersTab:
    def __init__(self, characters: Characters, importer: Importer, tab: gr.Tab) -> None:
        self._characters = characters
        self._shown_id = gr.Textbox(visible=False)
        self._receipt = gr.Textbox(visible=False)  # of the character that was deleted last
        with gr.Column(elem_classes="form-page", elem_id="characters"):
            self._problems = gr.HTML(js_on_load=None, apply_default_css=False, visible=False)
            with gr.Row():
                with gr.Column(scale=2, min_width=300):
                    self._add_new()
                with gr.Column(scale=4, min_width=320):
                    import_form = ImportForm(importer)
            with gr.Row():
                with gr.Column(scale=2, min_width=300, elem_id="character-picker"):
                    self._add_picker()
                with gr.Column(scale=4, min_width=320) as self._editor:
                    self._form = CharacterForm(characters, self._shown_id)

        frame = [self._shown_id, self._receipt, self._problems, self._picker, self._card, self._undo]
        everything = [*frame, self._actions, self._editor, self._new_name, *self._form.components]
        tab.select(self._show, self._shown_id, everything, **QUIET)
        for ending in import_form.endings:
            candidates = [import_form.first_character_id, self._shown_id]
            ending(lambda imported, shown: self._show(imported or shown), candidates, everything, **QUIET)
        # `select` misses a choice that is made with the keyboard.
        self._picker.change(self._pick, [self._picker, self._shown_id], everything, trigger_mode="always_last", **QUIET)
        gr.on([self._create.click, self._new_name.submit], self._make, self._new_name, everything, **QUIET)
        self._duplicate.click(self._copy, self._shown_id, everything, **QUIET)
        self._delete.click(self._discard, self._shown_id, everything, **QUIET)
        self._undo.click(self._restore, self._receipt, everything, **QUIET)
        self._picture.upload(self._set_picture, [self._shown_id, self._picture], self._card, **UPLOAD)
        self._form.name.blur(self._rename, self._shown_id, [self._picker, self._card], **QUIET)

    def _add_picker(self) -> None:
        with section("Edit a character"):
            info = "Changes are saved as you type."
            self._picker = gr.Dropdown([], label="Character", info=info, interactive=True)
            self._card = gr.HTML(js_on_load=None, apply_default_css=False)
            with gr.Row(elem_classes="buttons") as self._actions:
                self._picture = gr.UploadButton("Picture", file_types=list(SUFFIXES), size="md", min_width=70)
                self._duplicate = gr.Button("Duplicate", size="md", min_width=70)
                self._delete = gr.Button("Delete", size="md", min_width=70)
            self._undo = gr.Button(size="md", visible=False, elem_classes="undo")

    def _add_new(self) -> None:
        with section("New character"):
            info = "Begin with a name, and fill in the rest below."
            self._new_name = gr.Textbox(label="New character's name", info=info, max_lines=1)
            self._create = gr.Button("Create", size="md")

    def _show(self, character_id: str | None) -> dict[Any, Any]:
        character = self._characters.get(character_id or "") or next(iter(self._characters.all()), NOBODY)
        problems, exists = self._characters.problems(), character is not NOBODY
        warning = fragment("character_problems", problems=problems, folder=self._characters.folder)
        return self._form.showing(character) | {
            self._shown_id: character.id,
            self._problems: gr.update(value=warning, visible=bool(problems)),
            self._picker: gr.update(choices=self._choices(), value=character.id or None),
            self._card: _card(character),
            self._actions: gr.update(visible=exists),
            self._editor: gr.update(visible=exists),
            self._undo: gr.update(visible=False),
        }

    def _pick(self, picked_id: str | None, shown_id: str) -> dict[Any, Any]:
        return self._show(picked_id) if picked_id and picked_id != shown_id else gr.skip()

    def _choices(self) -> list[tuple[str, str]]:
        """Where two have one name, their files tell them apart."""
        everyone = self._characters.all()
        names = Counter(one.name for one in everyone)
        return [(one.name if names[one.name] == 1 else f"{one.name} (file {one.id})", one.id) for one in everyone]

    def _rename(self, character_id: str) -> tuple[Any, str]:
        return gr.update(choices=self._choices()), _card(self._characters.get(character_id) or NOBODY)

    def _make(self, name: str | None) -> dict[Any, Any]:
        with errors_as_toasts():
            return self._show(self._characters.save(Character(name=(name or "").strip())).id) | {self._new_name: ""}

    def _copy(self, character_id: str) -> dict[Any, Any]:
        with errors_as_toasts():
            return self._show(self._characters.duplicate(self._characters.find(character_id)).id)

    def _discard(self, character_id: str) -> dict[Any, Any]:
        with errors_as_toasts():
            character = self._characters.find(character_id)
            receipt = self._characters.delete(character.id)
        undo = gr.update(value=f"Bring back {character.name}", visible=True)
        return self._show(None) | {self._receipt: receipt, self._undo: undo}

    def _restore(self, receipt: str) -> dict[Any, Any]:
        with errors_as_toasts():
            return self._show(self._characters.restore(receipt).id)

    def _set_picture(self, character_id: str, upload: str) -> str:
        with errors_as_toasts():
            picture = read_bytes(Path(upload))
            Path(upload).unlink()  # no copy stays in Gradio's cache
            return _card(self._characters.edit(character_id, lambda same: same, picture))


def _card(character: Character) -> str:
    return fragment("character_card", character=character)
