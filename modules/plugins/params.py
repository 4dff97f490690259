"""An extension's `params`, whose entries are settings."""

import copy
import json
from collections.abc import Callable, Mapping
from typing import Any

from ..config.store import SettingsStore
from ..contracts.errors import BadInput

# These say where the extension's controls go, and are not the user's to set.
ABOUT_THE_PAGE = frozenset({"display_name", "is_tab", "tab"})

Validate = Callable[[dict[str, Any]], object]


class SavedParams(dict[str, Any]):
    """Starts with what was saved, and saves what is changed, by whomever. A value that is refused raises BadInput."""

    def __init__(self, name: str, defaults: Mapping[str, Any], settings: SettingsStore, validate: Validate) -> None:
        saved = {key: _plain(value) for key, value in settings.params.items()}
        wanted = {key: saved.get(f"{name}-{key}", default) for key, default in defaults.items()}
        self._name, self._settings, self._validate = name, settings, validate
        # Why saved values were passed over for their defaults.
        self.refusals: dict[str, str] = {}
        is_sound = not self._refusal(wanted)  # values may be right only together
        super().__init__(wanted if is_sound else defaults)
        for key, value in () if is_sound else wanted.items():
            if refusal := self._refusal(self | {key: value}):
                self.refusals[key] = refusal
            else:
                super().__setitem__(key, value)

    def __setitem__(self, key: str, value: Any) -> None:
        is_changed = key in self and _is_plain(value) and _is_plain(self[key]) and self[key] != value
        if is_changed and (refusal := self._refusal(self | {key: value})):
            raise BadInput(refusal)
        super().__setitem__(key, value)
        if is_changed:
            self._settings.update_param(self._name, key, _plain(value))

    def update(self, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        """Gradio copies what it is given, and a copy is not the setting."""
        return copy.deepcopy(dict(self), memo)

    def _refusal(self, params: dict[str, Any]) -> str | None:
        try:
            self._validate(params)
        except (BadInput, ValueError, TypeError) as error:
            return str(error) or repr(error)
        return None


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _is_plain(value: Any) -> bool:
    """Scripts also keep models and open files there."""
    if isinstance(value, dict):
        return all(map(_is_plain, [*value, *value.values()]))
    return (
        all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | int | float | None)
    )
