"""The presets at the top of the samplers: choose, save as, delete, and see what has moved since."""

from collections.abc import Callable
from typing import Any

import gradio as gr

from ...config.presets import Presets
from ...config.schema import Settings
from ...config.store import SettingsStore
from ...contracts.errors import LongtalkError
from .controls import QUIET, errors_as_toasts
from .fragments import fragment

SAVE, REPLACE = "Save", "Replace it"

Updates = dict[Any, Any]


class PresetPicker:
    def __init__(
        self, presets: Presets, settings: SettingsStore, page_changes: gr.HTML, applying: Callable[[], None]
    ) -> None:
        """`applying` is called just before a preset's values take the place of those in force."""
        self._presets, self._settings, self._applying = presets, settings, applying
        self._picker = gr.Dropdown([], label="Preset", filterable=False, interactive=True, elem_id="preset")
        self._state = gr.HTML(js_on_load=None, apply_default_css=False, elem_id="preset-state")
        with gr.Row(elem_classes="preset-buttons") as self._actions:
            save_as, self._revert, self._delete = map(_button, ("Save as…", "Undo my changes", "Delete…"))
        with gr.Row(elem_classes="preset-buttons", visible=False) as self._naming:
            self._name = gr.Textbox(label="Name of the preset", max_lines=1, autofocus=True, elem_id="preset-name")
            self._save, cancel = _button(SAVE, variant="primary"), _button("Cancel")
        with gr.Row(elem_classes="preset-buttons", visible=False) as self._deleting:
            really_delete, keep = _button("Delete this preset", variant="stop"), _button("Keep it")

        shown = [self._picker, self._state, self._revert, self._delete]
        every = [*shown, self._actions, self._naming, self._deleting, self._name, self._save]
        page_changes.change(self._draw, None, shown, trigger_mode="always_last", **QUIET)
        self._picker.focus(lambda: gr.update(choices=presets.names()), None, self._picker, **QUIET)
        self._picker.input(self._pick, self._picker, every, trigger_mode="always_last", **QUIET)
        self._revert.click(self._apply, self._picker, every, **QUIET)
        save_as.click(self._ask_for_name, None, every, **QUIET)
        gr.on([self._save.click, self._name.submit], self._save_as, [self._name, self._save], every, **QUIET)
        self._name.input(lambda: self._naming_step(SAVE, ""), None, every, trigger_mode="always_last", **QUIET)
        self._delete.click(lambda: self._showing(self._deleting), None, every, **QUIET)
        really_delete.click(self._remove, self._picker, every, **QUIET)
        gr.on([cancel.click, keep.click], lambda: self._showing(self._actions), None, every, **QUIET)

    def _draw(self) -> Updates:
        names, name = self._presets.names(), self._settings.current.preset
        differences, problem = [], None
        try:
            differences = self._presets.differences(name) if name in names else []
        except LongtalkError as error:
            problem = str(error)
        labels = [Settings.controls()[key].label for key in differences]
        return {
            self._picker: gr.update(choices=names, value=name if name in names else None),
            self._state: fragment("preset", is_chosen=name in names, differences=labels, problem=problem),
            self._revert: gr.update(visible=bool(differences)),
            self._delete: gr.update(visible=self._presets.is_own(name)),
        }

    def _showing(self, wanted: gr.Row) -> Updates:
        return {row: gr.update(visible=row is wanted) for row in (self._actions, self._naming, self._deleting)}

    def _pick(self, name: str | None) -> Updates:
        """Merely leaving the picker reports it too, and must not undo the user's changes."""
        return self._apply(name) if name and name != self._settings.current.preset else gr.skip()

    def _apply(self, name: str) -> Updates:
        self._applying()
        try:
            self._presets.apply(name)
        except LongtalkError as error:  # the picker goes back to the preset that still holds
            return self._draw() | {self._state: fragment("preset", problem=str(error))}
        return self._draw() | self._showing(self._actions)

    def _ask_for_name(self) -> Updates:
        name = self._settings.current.preset
        suggestion = name if self._presets.is_own(name) else ""
        return self._showing(self._naming) | {self._name: gr.update(value=suggestion, info=""), self._save: SAVE}

    def _naming_step(self, action: str, words: str) -> Updates:
        return {self._name: gr.update(info=words), self._save: action}

    def _save_as(self, typed: str | None, action: str) -> Updates:
        name = self._presets.known_as(typed or "")
        if self._presets.is_own(name) and name != self._settings.current.preset and action != REPLACE:
            return self._naming_step(REPLACE, "You have another preset of this name.")
        with errors_as_toasts():
            self._presets.save_current(name)
        return self._draw() | self._showing(self._actions)

    def _remove(self, name: str) -> Updates:
        with errors_as_toasts():
            self._presets.delete(name)
        return self._draw() | self._showing(self._actions)


def _button(words: str, **options: Any) -> gr.Button:
    return gr.Button(words, size="md", scale=0, min_width=0, **options)
