"""A tick for each LoRA, and a weight for each that is ticked. They show what is saved for the model."""

from collections.abc import Sequence

from ....contracts.errors import BadInput
from ...services import Services
from ..live.controls import NUMBER, Widget
from ..live.fields import Field

USUAL_WEIGHT = 1.0


class Loras:
    def __init__(self, services: Services) -> None:
        self._models, self._settings = services.models, services.settings

    def widgets(self, model: str, installed: Sequence[str]) -> list[Widget]:
        saved, status, widgets = self._saved(model), self._models.status, []
        for lora in sorted({*installed, *saved}):
            is_left_out = lora in saved and status.model and status.model.name == model and lora not in status.loras
            remark = "Saved, but the model is running without it." if is_left_out else ""
            widgets.append(Widget("checkbox", ("lora", model, lora), lora, lora in saved, remark))
            if lora in saved:
                path, label = ("weight", model, lora), f"Weight of {lora}"
                widgets.append(
                    Widget("slider", path, label, saved[lora], ends=(-2, 2), step=0.05, default=USUAL_WEIGHT)
                )
        return widgets

    def use(self, model: str, lora: str) -> Field:
        return Field(lora in self._saved(model), lambda is_on: self._set(model, lora, USUAL_WEIGHT if is_on else None))

    def weight(self, model: str, lora: str) -> Field:
        if lora not in (saved := self._saved(model)):
            raise BadInput(f"{lora} is no longer in use; tick it first.")
        return Field(saved[lora], lambda weight: self._set(model, lora, weight), NUMBER)

    def _saved(self, model: str) -> dict[str, float]:
        return self._settings.for_model(model).loras

    def _set(self, model: str, lora: str, weight: float | None) -> None:
        weights = {name: each for name, each in (self._saved(model) | {lora: weight}).items() if each is not None}
        self._models.set_loras(model, weights, forget=[lora])
