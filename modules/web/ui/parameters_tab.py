"""The Parameters tab: every setting in the schema, saved as it is changed."""

from typing import Any

import gradio as gr

from ...config.schema import Settings
from ...config.store import SettingsStore
from ...contracts.errors import BadInput
from .controls import QUIET, Field, field_for, section, slot

COLUMNS = (("Memory", "Instructions", "Appearance"), ("Wording", "Folders"))


class ParametersTab:
    def __init__(self, settings: SettingsStore, page_changes: gr.HTML) -> None:
        self._settings = settings
        self._fields: list[Field] = []
        # The tab that last edited each setting. Its value is not sent back to it in mid-word.
        self._editors: dict[str, tuple[str | None, Any]] = {}
        with gr.Row(elem_classes="form-page"):
            for titles in COLUMNS:
                with gr.Column(min_width=320):
                    for title in titles:
                        self._add_section(title)
        components = [field.component for field in self._fields]
        page_changes.change(self._refresh, None, components, trigger_mode="multiple", **QUIET)

    def _add_section(self, title: str) -> None:
        with section(title):
            if title == "Wording":
                slot("samplers")
            for key, control in Settings.controls().items():
                if control.section == title:
                    self._add_field(field_for(Settings, key))
                    if key == "max_prompt_tokens":
                        slot("limits")

    def _add_field(self, field: Field) -> None:
        def save(shown: Any, request: gr.Request) -> dict[str, Any]:
            value = field.from_shown(shown)
            self._editors[field.key] = (request.session_hash, value)
            try:
                self._settings.update(**{field.key: value})
            except BadInput as error:  # often just a number that is half typed, so no toast
                return gr.update(info=f"**Not saved.** {error}")
            return gr.update(info=field.component.info)

        field.on_edit(save, outputs=field.component)
        self._fields.append(field)

    def _refresh(self, changed: gr.EventData, request: gr.Request) -> list[Any]:
        current = self._settings.current

        def update(field: Field) -> Any:
            value = getattr(current, field.key)
            is_own_edit = self._editors.get(field.key) == (request.session_hash, value)
            return field.showing(value) if field.key in changed.keys and not is_own_edit else gr.skip()

        return [update(field) for field in self._fields]
