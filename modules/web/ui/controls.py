"""Gradio controls made from the settings schema."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, get_args, get_origin

import gradio as gr

from ...config.controls import Control, Schema
from ...contracts.errors import BadInput, LongtalkError
from .fragments import fragment

# No queue, spinner or public API: these events are small, and must not wait for one another.
QUIET: dict[str, Any] = {"queue": False, "show_progress": "hidden", "api_visibility": "private", "preprocess": False}


@dataclass(frozen=True)
class Field:
    """A setting's control, and the translation between its value and what the control shows."""

    key: str
    component: Any
    to_shown: Callable[[Any], Any] = lambda value: value
    from_shown: Callable[[Any], Any] = lambda shown: shown

    def save_edits(self, read: Callable[..., Any], write: Callable[..., None], *context: Any) -> None:
        """Call `write(value, request, *context)` for the user's own edits; `read(*context)` is the value in force."""

        def save(request: gr.Request, shown: Any, *values: Any) -> dict[str, Any]:
            value = self.from_shown(shown)
            try:
                if value != read(*values):  # a mere click must not save a flag's value
                    write(value, request, *values)
            except BadInput as error:  # often just a number that is half typed, so no toast
                return gr.update(info=f"**Not saved.** {error}")
            return gr.update(info=getattr(self.component, "info", None)) | self._room_for(value)

        def finish(request: gr.Request, shown: Any, *values: Any) -> dict[str, Any]:
            """The slider has clamped what it shows, so it is told what really holds."""
            return save(request, shown, *values) | self.showing(read(*values))

        inputs = [self.component, *context]
        self.component.input(save, inputs, self.component, trigger_mode="always_last", **QUIET)
        if isinstance(self.component, gr.Slider):
            self.component.release(finish, inputs, self.component, trigger_mode="always_last", **QUIET)

    def showing(self, value: Any) -> dict[str, Any]:
        return gr.update(value=self.to_shown(value)) | self._room_for(value)

    def _room_for(self, value: Any) -> dict[str, Any]:
        """A legal value may lie beyond the slider's usual end."""
        is_beyond = isinstance(self.component, gr.Slider) and value > self.component.maximum
        return {"maximum": value} if is_beyond else {}


def field_for(schema: type[Schema], key: str) -> Field:
    control, definition = schema.controls()[key], schema.model_fields[key]
    kind, default = definition.annotation, definition.default
    common: dict[str, Any] = {"label": control.label, "info": control.help or None, "interactive": True, "elem_id": key}
    if control.choices and get_origin(kind) is list:
        return Field(key, _list_to_order(control, default, key))
    if control.choices:
        return Field(key, gr.Radio(list(zip(control.choices, get_args(kind), strict=True)), value=default, **common))
    if control.step:
        bounds = {
            name: getattr(note, name) for note in definition.metadata for name in ("ge", "le") if hasattr(note, name)
        }
        return Field(
            key, gr.Slider(bounds["ge"], control.slider_end or bounds["le"], default, step=control.step, **common)
        )
    if kind is bool:
        return Field(key, gr.Checkbox(default, **common))
    if kind in (int, float):
        return Field(key, gr.Number(default, **common))
    if get_origin(kind) is list and control.lines == 1:
        return Field(key, gr.Textbox(**common), lambda items: ", ".join(map(str, items)), lambda text: text or "")
    if get_origin(kind) is list:
        line_break = r"\n" if control.multiline_items else "\n"
        return Field(
            key,
            gr.Textbox(lines=2, **common),
            lambda items: "\n".join(item.replace("\n", line_break) for item in items),
            lambda text: [line.replace(line_break, "\n") for line in text.splitlines() if line],
        )
    return Field(key, gr.Textbox(default, lines=control.lines, **common))


def _list_to_order(control: Control, usual_order: list[str], key: str) -> gr.HTML:
    labels = dict(zip(usual_order, control.choices, strict=True))
    return gr.HTML(
        usual_order,
        html_template=fragment("order", label=control.label, help=control.help, labels=labels),
        js_on_load=(Path(__file__).parent / "static" / "order.js").read_text(encoding="utf-8"),
        apply_default_css=False,
        elem_id=key,
    )


def section(title: str) -> gr.Column:
    column = gr.Column(elem_classes="section")
    with column:
        gr.HTML(f"<h2>{title}</h2>", js_on_load=None)
    return column


def slot(name: str) -> None:
    """A place that the live connection keeps filled with the template of this name."""
    gr.HTML(
        f'<div data-slot="{name}"></div>', js_on_load=None, apply_default_css=False, elem_id=name, elem_classes="slot"
    )


@contextmanager
def errors_as_toasts() -> Iterator[None]:
    try:
        yield
    except LongtalkError as error:
        raise gr.Error(escape(str(error)), title="That did not work", duration=20, print_exception=False) from error
