"""The Model tab: pick, download, load and unload, and the settings of the model that is picked."""

from typing import Any

import gradio as gr

from ...catalog.source import HubSource, is_remote_server
from ...config.model_settings import ModelSettings
from ...contracts.errors import BadInput, LongtalkError
from ..services import Services
from .controls import QUIET, Field, errors_as_toasts, field_for, section, slot
from .fragments import fragment

WEIGHT_SLIDERS = 8
SUGGESTIONS = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": "0.7 GB. Quick on any computer, and good for a first try.",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "3.4 GB. Noticeably better, and still needs no graphics card.",
    "bartowski/Qwen2.5-7B-Instruct-GGUF": "4.7 GB. Much better, and slower. Needs 8 GB of memory.",
}


class ModelTab:
    def __init__(self, services: Services, page_changes: gr.HTML) -> None:
        self._services = services
        self._shown = gr.Textbox(visible=False)  # the model whose settings the controls hold
        with gr.Column(elem_classes="form-page"):
            with gr.Column(elem_id="model-status"):
                slot("model")
                slot("cancel")
            with gr.Row():
                with gr.Column(min_width=320):
                    self._add_picker()
                    self._add_loras()
                with gr.Column(min_width=320):
                    with section("Memory"):
                        self._plan = gr.HTML(js_on_load=None, apply_default_css=False, elem_id="plan")
                    self._add_download()

        # Every setting that the plan depends on sends this, the prompt limit included.
        # As one listener, they take turns, so the plan of a model that was picked earlier cannot arrive last.
        redraws = [page_changes.change, self._picker.change]
        gr.on(redraws, self._redraw_plan, self._picker, self._plan, trigger_mode="always_last", **QUIET)
        everything = [
            self._shown,
            self._picker,
            self._plan,
            *(field.component for field in self._fields),
            self._loras,
            *self._weights,
        ]
        self._picker.input(self._pick, [self._picker, self._shown], everything, trigger_mode="always_last", **QUIET)
        page_changes.input(self._follow, self._picker, everything, trigger_mode="always_last", **QUIET)
        self._rescan.click(self._refresh, self._picker, everything, **QUIET)

    def _add_picker(self) -> None:
        with section("On this computer"):
            self._picker = gr.Dropdown([], label="Model", interactive=True, elem_id="model-picker")
            self._fields = _fields_of("Loading")
            with gr.Accordion("Speed", open=False):
                self._fields += _fields_of("Speed")
            with gr.Accordion("Position encoding", open=False):
                self._fields += _fields_of("Rope")
            with gr.Row(elem_classes="buttons"):
                gr.Button("Load", variant="primary", min_width=80).click(self._load, self._picker, **QUIET)
                gr.Button("Unload", min_width=80).click(self._services.models.unload, **QUIET)
                self._rescan = gr.Button("Rescan", min_width=80)
        for field in self._fields:
            self._save_edits_of(field)

    def _add_loras(self) -> None:
        with section("LoRAs"):
            info = "Add-ons from the loras folder. They apply at once, without loading the model again."
            self._loras = gr.CheckboxGroup([], label="In use with this model", info=info, interactive=True)
            self._weights = [
                gr.Slider(-2, 2, 1, step=0.05, visible=False, interactive=True) for _ in range(WEIGHT_SLIDERS)
            ]
        chosen = [self._picker, self._loras]
        self._loras.input(
            self._choose_loras, chosen, [self._loras, *self._weights], trigger_mode="always_last", **QUIET
        )
        edits = [event for slider in self._weights for event in (slider.input, slider.release)]
        gr.on(edits, self._weigh_loras, [self._picker, *self._weights], trigger_mode="always_last", **QUIET)

    def _add_download(self) -> None:
        with section("From the internet"):
            address = gr.Textbox(
                label="Name or address",
                info="A model or LoRA on huggingface.co (owner/name, owner/name:branch or a link), "
                "or the address of your own vLLM or llama.cpp server.",
                placeholder="owner/name",
                max_lines=1,
            )
            gr.on([gr.Button("Download").click, address.submit], self._fetch, address, **QUIET)
        with section("Good first models"):
            for name, words in SUGGESTIONS.items():
                with gr.Row(elem_classes="suggestion"):
                    gr.HTML(f"<strong>{name.partition('/')[2]}</strong><span>{words}</span>", js_on_load=None)
                    button = gr.Button("Get", size="md", scale=0, min_width=72)
                button.click(lambda name=name: self._fetch(name), **QUIET)

    def _save_edits_of(self, field: Field) -> None:
        settings = self._services.settings
        field.save_edits(
            lambda name: getattr(settings.for_model(name or ""), field.key),
            lambda value, _, name: settings.update_model(_picked(name), **{field.key: value}),
            self._picker,
        )

    def _load(self, name: str | None) -> None:
        with errors_as_toasts():
            if _picked(name) not in self._choices():
                raise BadInput(f"{name} is no longer on this computer; press Rescan.")
            self._services.models.load(_picked(name))

    def _fetch(self, text: str | None) -> None:
        text = (text or "").strip()
        with errors_as_toasts():
            if not (HubSource.parse(text) or is_remote_server(text)):
                raise BadInput(
                    "Write it as owner/name, such as HuggingFaceTB/SmolLM2-360M-Instruct, or paste its link."
                )
        self._services.models.load(text)

    def _choose_loras(self, name: str | None, chosen: list[str]) -> list[Any]:
        saved = self._services.settings.for_model(name or "").loras
        try:
            with errors_as_toasts():
                self._services.models.set_loras(_picked(name), {lora: saved.get(lora, 1.0) for lora in chosen})
        except gr.Error as refusal:  # shown without raising, so that the list goes back to the truth
            gr.Warning(refusal.message, duration=20)
        return self._show_loras(name)

    def _weigh_loras(self, name: str | None, *weights: float) -> None:
        current = self._lora_weights(name)
        wanted = current | dict(zip(current, weights, strict=False))
        if wanted != current:  # leaving a slider reports it too, and must not undo the click that left it
            with errors_as_toasts():
                self._services.models.set_loras(_picked(name), wanted)

    def _choices(self) -> dict[str, str]:
        """Each model's name, and the model in plain words."""
        library = self._services.library
        choices = {name: library.summary(path) for name, path in library.models().items()}
        if model := self._services.models.status.model:  # it may have come by path or address
            choices.setdefault(model.name, model.summary)
        return choices

    def _pick(self, picked: str | None, shown: str) -> Any:
        """Merely leaving the picker reports it too, and must not undo the edit that left it."""
        return gr.skip() if picked == shown else self._refresh(picked)

    def _follow(self, picked: str | None, change: gr.EventData) -> list[Any]:
        """A model that has just been loaded becomes the one that is picked."""
        model = self._services.models.status.model
        return self._refresh(model.name if model and change.switched else picked)

    def _refresh(self, picked: str | None) -> list[Any]:
        choices, model = self._choices(), self._services.models.status.model
        if picked not in choices:
            picked = model.name if model else next(iter(choices), None)
        labelled = [(f"{name} ({words})", name) for name, words in choices.items()]
        own = self._services.settings.for_model(picked or "")
        return [
            picked,
            gr.update(choices=labelled, value=picked, info=choices.get(picked or "", "There are none here yet.")),
            self._draw_plan(picked),
            *(field.showing(getattr(own, field.key)) for field in self._fields),
            *self._show_loras(picked),
        ]

    def _redraw_plan(self, name: str | None) -> Any:
        """A page that has just opened has no name in its picker yet."""
        return self._draw_plan(name) if name else gr.skip()

    def _draw_plan(self, name: str | None) -> str:
        try:
            verdict = self._services.models.verdict(_picked(name))
        except LongtalkError as error:
            return fragment("plan", verdict=None, reason=str(error))
        return fragment("plan", verdict=verdict, reason="The model's own server or loader fits it to the memory.")

    def _lora_weights(self, name: str | None) -> dict[str, float]:
        """Of the loaded model, what is really in effect; of any other, what is saved."""
        status = self._services.models.status
        is_loaded = status.model and status.model.name == name
        return status.loras if is_loaded else self._services.settings.for_model(name or "").loras

    def _show_loras(self, name: str | None) -> list[Any]:
        weights = self._lora_weights(name)
        sliders = [gr.update(label=f"Weight of {lora}", value=weight, visible=True) for lora, weight in weights.items()]
        sliders += [gr.update(visible=False)] * WEIGHT_SLIDERS
        choices = sorted({*self._services.library.loras(), *weights})
        return [gr.update(choices=choices, value=list(weights)), *sliders[:WEIGHT_SLIDERS]]


def _fields_of(title: str) -> list[Field]:
    return [
        field_for(ModelSettings, key) for key, control in ModelSettings.controls().items() if control.section == title
    ]


def _picked(name: str | None) -> str:
    if not name:
        raise BadInput("Pick a model first, or download one.")
    return name
