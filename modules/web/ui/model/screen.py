"""The Model tab: pick, download, load and unload, and the settings of the model that is picked."""

from dataclasses import replace
from functools import partial
from typing import Any

from ....catalog.fit_report import FitReport
from ....catalog.source import HubSource, is_remote_server
from ....config.model_settings import NO_DRAFT, ModelSettings
from ....contracts.errors import BadInput
from ....runtime.models import Download, LoadedModel, Status
from ...services import Services
from ..live.controls import Widget, setting_field, setting_widgets
from ..live.fields import Field, FieldPath
from ..live.memo import Memo
from ..live.screen import Screen, command
from .loras import Loras

SECTIONS = ("Loading", "Speed", "Rope")
SUGGESTIONS = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": "0.7 GB. Quick on any computer, and good for a first try.",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "3.4 GB. Noticeably better, and still needs no GPU.",
    "bartowski/Qwen2.5-7B-Instruct-GGUF": "4.7 GB. Much better, and slower. Needs 8 GB of memory.",
}


class ModelScreen(Screen):
    name = "model"

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._models, self._settings, self._loras = services.models, services.settings, Loras(services)
        self._picked = ""
        self._followed: LoadedModel | None = None
        self._scans = 0
        self._listing, self._lora_names, self._plan = Memo[dict[str, str]](), Memo[list[str]](), Memo[FitReport]()

    def changes(self) -> dict[str, Any]:
        status, settings = self._models.status, self._settings.current
        scan = (self._scans, settings.model_folders, status.loading, status.model)
        self._listing = self._listing.updated(scan, self._list_models)
        self._lora_names = self._lora_names.updated(scan, self._services.library.loras)
        summaries = self._listing.value or {}
        picked = self._picked = self._pick_among(summaries, status)
        own = self._settings.for_model(picked)
        self._plan = self._plan.updated(
            (scan, picked, settings, own), lambda: self._models.fit_report(_required(picked))
        )
        options = {name: f"{name} ({summary})" for name, summary in summaries.items()}
        about = self._listing.problem or summaries.get(picked, "There are none here yet.")
        slots: dict[str, dict[str, Any]] = {
            "status": {"status": status},
            "picker": {
                "widget": Widget("select", ("picked",), "Model", picked, about, "model-picker", options=options)
            },
            "settings": {"sections": {title: self._widgets(own, title) for title in SECTIONS}},
            "loras": {"widgets": self._loras.widgets(picked, self._lora_names.value or [])},
            "plan": {"plan": self._plan},
            "suggestions": {"suggestions": SUGGESTIONS},
        }
        return {"resume": {"picked": picked}, "slots": self._slots.changes(slots)}

    def field(self, path: FieldPath) -> Field:
        match path:
            case ("picked",):
                return Field(self._picked, partial(setattr, self, "_picked"))
            case ("setting", str(model), str(key)) if key in ModelSettings.controls():
                own = self._settings.for_model(_required(model))
                return setting_field(own, key, partial(self._settings.update_model, model))
            case ("lora", str(model), str(lora)):
                return self._loras.use(_required(model), lora)
            case ("weight", str(model), str(lora)):
                return self._loras.weight(model, lora)
        return super().field(path)

    @command
    def resume(self, picked: str = "") -> None:
        self._picked, self._followed = picked, self._models.status.model if picked else None

    @command
    def redraw(self) -> None:
        self._scans += 1

    @command
    def load(self) -> None:
        if _required(self._picked) not in self._list_models():
            raise BadInput(f"{self._picked} is no longer on this computer; press Rescan.")
        self._start(self._picked, "if missing")

    @command
    def fetch(self, address: str) -> None:
        if not (HubSource.parse(address := address.strip()) or is_remote_server(address)):
            raise BadInput("Write it as owner/name, such as HuggingFaceTB/SmolLM2-360M-Instruct, or paste its link.")
        self._start(address, "recheck")

    @command
    def unload(self) -> None:
        self._models.unload()

    @command
    def cancel(self) -> None:
        self._models.cancel_loading()

    def _widgets(self, own: ModelSettings, section: str) -> list[Widget]:
        report = self._plan.value
        found = report and not own.draft_model and report.draft
        drafts = {name: name for name in (*(report.drafts if report else ()), own.draft_model)}
        options = drafts | {"": f"Automatic ({found})" if found else "Automatic", NO_DRAFT: "None"}
        options = {name: options[name] for name in ("", NO_DRAFT, *drafts)}
        return [
            replace(widget, kind="select", options=options) if widget.id == "draft_model" else widget
            for widget in setting_widgets(own, section, ("setting", self._picked))
        ]

    def _start(self, name: str, download: Download) -> None:
        if name != self._models.status.loading:  # a second click must not begin it again
            self._models.load(name, download=download)

    def _list_models(self) -> dict[str, str]:
        """Each model's name, and the model in plain words."""
        library = self._services.library
        summaries = {name: library.summary(path) for name, path in library.models().items()}
        if model := self._models.status.model:  # it may have come by path or address
            summaries.setdefault(model.name, model.summary)
        return summaries

    def _pick_among(self, names: dict[str, str], status: Status) -> str:
        """A model that has just been loaded becomes the one that is picked, unless it is back because that failed."""
        before, self._followed = self._followed, status.model or self._followed
        if status.model and not (before and before.name == status.model.name):
            return status.model.name
        return self._picked if self._picked in names else status.name or next(iter(names), "")


def _required(name: str) -> str:
    if not name:
        raise BadInput("Pick a model first, or download one.")
    return name
