"""Gives extensions their places in the page, and lets the user choose and set them."""

import json
import time
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import gradio as gr

from ...config.store import SettingsStore
from ...plugins.extensions import Extension, Extensions
from ...plugins.params import ABOUT_THE_PAGE
from ...plugins.scripts import summary_of
from .controls import QUIET, section
from .fragments import fragment

CONTROLS: dict[type, Any] = {bool: gr.Checkbox, int: partial(gr.Number, precision=0), float: gr.Number, str: gr.Textbox}


class _Blocks(gr.Blocks):
    """Gradio would show a fault in an extension's controls as the bare word "Error"."""

    def __init__(self, extensions: Extensions, **options: Any) -> None:
        super().__init__(**options)
        self.owners: dict[Any, Extension] = {}  # of the handlers
        self._extensions = extensions

    async def call_function(self, block_fn: Any, *arguments: Any, **named: Any) -> Any:
        try:
            return await super().call_function(block_fn, *arguments, **named)
        except Exception as error:
            if isinstance(error, gr.Error) or block_fn not in self.owners:
                raise
            words = self._extensions.report(self.owners[block_fn], "in one of its controls", error)
            raise gr.Error(escape(words), print_exception=False) from error


class ExtensionsInPage:
    """Use in this order: `blocks`, `draw_in` for each of our tabs, `draw_the_rest`, `styles_and_scripts`."""

    def __init__(self, extensions: Extensions, settings: SettingsStore) -> None:
        self._extensions, self._settings = extensions, settings
        self._with_own_controls = extensions.with_hook("ui")
        self._undrawn = list(self._with_own_controls)

    def blocks(self, **options: Any) -> gr.Blocks:
        self._page = _Blocks(self._extensions, **options)
        return self._page

    def draw_in(self, tab: str) -> None:
        """Here go those whose `params` name this tab."""
        self._draw_each(lambda extension: extension.params.get("tab") == tab, lambda _: gr.Column())

    def draw_the_rest(self) -> None:
        """Call it among the tabs. Some ask for a tab of their own; the others share one."""
        self._draw_each(lambda extension: bool(extension.params.get("is_tab")), _own_tab)
        with gr.Tab("Extensions") as tab, gr.Column(elem_classes="form-page"):
            with section("In use"):
                info = "Extensions run with your rights, so use only those that you trust. They work at once."
                chosen = gr.CheckboxGroup([], label="Extensions", info=info, interactive=True, elem_id="extensions")
                about = gr.HTML(js_on_load=None, apply_default_css=False)
            in_use = gr.Number(visible="hidden")  # a State would keep a connection open, which delays stopping
            tab.select(self._show_choices, None, [chosen, about, in_use], **QUIET)
            chosen.input(self._choose, chosen, in_use, trigger_mode="always_last", **QUIET)
            gr.render(triggers=[in_use.change], show_progress="hidden")(self._draw_params)
            self._draw_each(lambda _: True, _folded)

    def styles_and_scripts(self) -> dict[str, Any]:
        """Arguments for mounting Gradio. Each script is evaluated apart, so that a fault in one spares the others."""
        styles, scripts = map(self._extensions.texts, ("custom_css", "custom_js"))
        return {"css": "\n".join(styles), "js": f"for (const script of {json.dumps(scripts)}) setTimeout(script);"}

    def _show_choices(self) -> tuple[Any, str, float]:
        installed, in_use = self._extensions.installed, self._settings.current.extensions
        about = fragment("extensions", summaries={name: summary_of(installed[name]) for name in sorted(installed)})
        return gr.update(choices=sorted({*installed, *in_use}), value=in_use), about, time.time()

    def _choose(self, names: list[str]) -> float:
        self._extensions.use(names)
        return time.time()

    def _draw_params(self) -> None:
        """A control for each entry of `params`, where the page holds none of the extension's own."""
        for extension in self._extensions.running:
            params = extension.params
            keys = [key for key, value in params.items() if key not in ABOUT_THE_PAGE and type(value) in CONTROLS]
            is_waiting = hasattr(extension.script, "ui")
            if extension in self._with_own_controls or not (keys or is_waiting):
                continue
            with _folded(extension):
                if is_waiting:
                    gr.Markdown("Its own controls appear when Longtalk is next started.")
                for key in keys:
                    label = key.replace("_", " ").capitalize()
                    control = CONTROLS[type(params[key])](params[key], label=label, interactive=True)
                    save = partial(_save_param, params, key)
                    control.change(save, control, trigger_mode="always_last", **QUIET | {"preprocess": True})

    def _draw_each(self, is_wanted: Callable[[Extension], bool], frame_for: Callable[[Extension], Any]) -> None:
        for extension in [*filter(is_wanted, self._undrawn)]:
            self._undrawn.remove(extension)
            earlier = set(self._page.fns.values())
            with frame_for(extension) as frame:
                self._extensions.call(extension, "ui")
            self._page.owners |= dict.fromkeys(set(self._page.fns.values()) - earlier, extension)
            frame.visible = extension in self._extensions.running  # half of a form would mislead


def _own_tab(extension: Extension) -> gr.Tab:
    return gr.Tab(extension.title, elem_classes="extension-tab")


def _folded(extension: Extension) -> gr.Accordion:
    return gr.Accordion(extension.title, elem_classes="section")


def _save_param(params: dict[str, Any], key: str, value: Any) -> None:
    if value is not None:  # a number that is half typed
        params[key] = value
