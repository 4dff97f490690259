"""The Parameters tab: every setting in the schema, saved as it is changed."""

from typing import Any

import gradio as gr

from ...config.presets import Presets
from ...config.sampler_settings import BANS, ORDER, REPETITION, VARIETY
from ...config.schema import Settings
from ...config.store import SettingsStore, validated
from .controls import QUIET, Field, field_for, section, slot
from .preset_picker import PresetPicker

COLUMNS = (("Memory", "Instructions", "You"), ("Wording", "Appearance", "Folders"))
FOLDED_UNDER_WORDING = (REPETITION, VARIETY, BANS, ORDER)


class ParametersTab:
    def __init__(self, settings: SettingsStore, page_changes: gr.HTML, presets: Presets) -> None:
        self._settings, self._presets, self._page_changes = settings, presets, page_changes
        self._fields: list[Field] = []
        # The tab that last edited each setting. Its value is not sent back to it in mid-word.
        self._editors: dict[str, tuple[str | None, Any]] = {}
        # Controls are built with the defaults, to which they reset, and appear once they hold the real values.
        with gr.Row(elem_classes="form-page", visible=False) as form:
            for titles in COLUMNS:
                with gr.Column(min_width=320):
                    for title in titles:
                        self._add_section(title)
        components = [*(field.component for field in self._fields), form]
        page_changes.change(self._refresh, None, components, trigger_mode="multiple", **QUIET)

    def _add_section(self, title: str) -> None:
        with section(title):
            if title != "Wording":
                self._add_fields(title)
                return
            PresetPicker(self._presets, self._settings, self._page_changes, applying=self._editors.clear)
            self._add_fields(title)
            for folded in FOLDED_UNDER_WORDING:
                with gr.Accordion(folded, open=False, elem_classes="folded"):
                    self._add_fields(folded)
            slot("samplers")

    def _add_fields(self, title: str) -> None:
        for key, control in Settings.controls().items():
            if control.section == title:
                self._add_field(field_for(Settings, key))
                if key == "max_prompt_tokens":
                    slot("limits")

    def _add_field(self, field: Field) -> None:
        def write(value: Any, request: gr.Request) -> None:
            self._editors[field.key] = (request.session_hash, validated(Settings, {field.key: value})[field.key])
            self._settings.update(**{field.key: value})

        field.save_edits(lambda: getattr(self._settings.current, field.key), write)
        self._fields.append(field)

    def _refresh(self, changed: gr.EventData, request: gr.Request) -> list[Any]:
        current = self._settings.current

        def update(field: Field) -> Any:
            value = getattr(current, field.key)
            is_own_edit = self._editors.get(field.key) == (request.session_hash, value)
            return field.showing(value) if field.key in changed.keys and not is_own_edit else gr.skip()

        return [*map(update, self._fields), gr.update(visible=True)]
