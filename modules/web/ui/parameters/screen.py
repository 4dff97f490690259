"""The Parameters tab: every setting in the schema, saved as it is changed, and the presets."""

from typing import Any

from ....config.sampler_settings import BANS, ORDER, REPETITION, VARIETY
from ....config.schema import MODEL_PRESET, Settings
from ....contracts.errors import LongtalkError
from ....contracts.models import ALL_SAMPLERS
from ....conversation.prompt.limits import chat_limits_for
from ....parsing.families import may_think
from ..live.controls import Widget, setting_field, setting_widgets
from ..live.fields import Field, FieldPath, NeedsConfirmation
from ..live.screen import Screen, command

SECTIONS = ("Context", "Instructions", "You", "Samplers", "Appearance", "Folders")
FOLDED_UNDER_SAMPLERS = (REPETITION, VARIETY, BANS, ORDER)


class ParametersScreen(Screen):
    name = "parameters"

    def changes(self) -> dict[str, Any]:
        settings, model = self._services.settings.current, self._services.models.status.model
        reserve_tokens = settings.reserve_tokens_for(may_think((model and model.info.template) or ""))
        form = {
            "sections": {title: setting_widgets(settings, title, ("setting",)) for title in SECTIONS},
            "folds": {title: setting_widgets(settings, title, ("setting",)) for title in FOLDED_UNDER_SAMPLERS},
            "preset": self._preset(settings.preset),
            "limits": model and chat_limits_for(model, settings),
            "was_planned_for_less": bool(model and model.spec.memory_options.reserve_tokens < reserve_tokens),
            "ignored": _labels(sorted(ALL_SAMPLERS - model.info.samplers)) if model else None,
        }
        return {"slots": self._slots.changes({"form": form})}

    def field(self, path: FieldPath) -> Field:
        settings = self._services.settings
        match path:
            case ("setting", str(key)) if key in Settings.controls():
                return setting_field(settings.current, key, settings.update)
            case ("preset",):
                return Field(settings.current.preset, self._services.presets.apply)
        return super().field(path)

    @command
    def revert(self, preset: str) -> None:
        self._services.presets.apply(preset)

    @command
    def save_preset(self, title: str, confirmed: bool = False) -> None:
        presets = self._services.presets
        name = presets.known_as(title)
        if presets.is_own(name) and name != self._services.settings.current.preset and not confirmed:
            raise NeedsConfirmation("You have another preset of this name.", "Replace it")
        presets.save_current(name)

    @command
    def delete_preset(self, preset: str) -> None:
        self._services.presets.delete(preset)

    def _preset(self, name: str) -> dict[str, Any]:
        presets = self._services.presets
        options = {each: each for each in presets.names()}
        is_chosen, differences, problem = name in options, [], None
        try:
            differences = presets.differences(name) if is_chosen else []
        except LongtalkError as error:
            problem = str(error)
        return {
            "picker": Widget(
                "select", ("preset",), "Preset", name, options=options if is_chosen else {name: "None"} | options
            ),
            "is_chosen": is_chosen,
            "is_own": presets.is_own(name),
            "differences": _labels(differences),
            "problem": problem,
            "follows_the_model": name == MODEL_PRESET and not presets.is_own(name),
            "has_recommendation": bool(self._services.settings.recommended),
        }


def _labels(keys: list[str]) -> list[str]:
    return [Settings.controls()[key].label for key in keys]
