"""The Extensions tab: which are in use, and the `params` of those that have no controls of their own in the page."""

from collections.abc import Collection
from functools import partial
from typing import Any

from ....contracts.errors import BadInput
from ....plugins.extensions import Extension
from ....plugins.params import ABOUT_THE_PAGE
from ....plugins.scripts import summary_of
from ...services import Services
from ..live.controls import NUMBER, WHOLE_NUMBER, Kind, Widget
from ..live.fields import AS_IT_IS, Codec, Field, FieldPath
from ..live.screen import Screen, command

CONTROLS: dict[type, tuple[Kind, Codec]] = {
    bool: ("checkbox", AS_IT_IS),
    int: ("number", WHOLE_NUMBER),
    float: ("number", Codec(parse=lambda typed: float(NUMBER.parse(typed)))),
    str: ("text", AS_IT_IS),
}


class ExtensionsScreen(Screen):
    name = "extensions"

    def __init__(self, services: Services, with_own_controls: Collection[Extension]) -> None:
        super().__init__(services)
        self._extensions, self._with_own_controls = services.extensions, with_own_controls
        self._summaries: dict[str, str] = {}

    def changes(self) -> dict[str, Any]:
        chosen, running = self._services.settings.current.extensions, self._extensions.running
        ticks = {
            name: Widget("checkbox", ("in_use", name), name, name in chosen, self._summaries.get(name, ""))
            for name in sorted({*self._summaries, *chosen})
        }
        failed = {*chosen} & {*self._summaries} - {*self._extensions.in_use}
        forms = [
            (extension.title, _param_widgets(extension), hasattr(extension.script, "ui"))
            for extension in running
            if extension not in self._with_own_controls
        ]
        return {
            "slots": self._slots.changes({"in_use": {"ticks": ticks, "failed": failed}, "params": {"forms": forms}})
        }

    def field(self, path: FieldPath) -> Field:
        match path:
            case ("in_use", str(name)):
                return Field(name in self._services.settings.current.extensions, partial(self._use, name))
            case ("param", str(name), str(key)):
                params = next((each.params for each in self._extensions.running if each.host.name == name), {})
                if type(value := params.get(key)) not in CONTROLS:
                    raise BadInput(f"The extension {name} is no longer in use.")
                return Field(value, partial(params.__setitem__, key), CONTROLS[type(value)][1])
        return super().field(path)

    @command
    def resume(self) -> None:
        self.redraw()

    @command
    def redraw(self) -> None:
        self._summaries = {name: summary_of(script) for name, script in self._extensions.installed.items()}

    @command
    def reset(self, extension: str) -> None:
        self._extensions.reset_params(extension)

    def _use(self, name: str, is_wanted: bool) -> None:
        others = [other for other in self._services.settings.current.extensions if other != name]
        self._extensions.use([*others, name] if is_wanted else others)


def _param_widgets(extension: Extension) -> list[Widget]:
    widgets = []
    for key, value in extension.params.items():
        if key not in ABOUT_THE_PAGE and type(value) in CONTROLS:
            label, help_text = extension.label_of(key)
            widgets.append(
                Widget(CONTROLS[type(value)][0], ("param", extension.host.name, key), label, value, help_text)
            )
    return widgets
