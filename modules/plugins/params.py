"""An extension's `params`, whose entries are settings."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from ..config.store import SettingsStore

# These say where the extension's controls go, and are not the user's to set.
ABOUT_THE_PAGE = frozenset({"display_name", "is_tab", "tab"})


class SavedParams(dict[str, Any]):
    """Starts with what was saved, and saves what is changed, by whomever."""

    def __init__(self, name: str, defaults: Mapping[str, Any], settings: SettingsStore) -> None:
        saved = {key: _plain(value) for key, value in settings.params.items()}
        super().__init__({key: saved.get(f"{name}-{key}", default) for key, default in defaults.items()})
        self._name, self._settings = name, settings

    def __setitem__(self, key: str, value: Any) -> None:
        is_changed = key in self and _is_plain(value) and _is_plain(self[key]) and self[key] != value
        super().__setitem__(key, value)
        if is_changed:
            self._settings.update_param(self._name, key, _plain(value))

    def update(self, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        """Gradio copies what it is given, and a copy is not the setting."""
        return copy.deepcopy(dict(self), memo)


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _is_plain(value: Any) -> bool:
    """Scripts also keep models and open files there."""
    if isinstance(value, dict):
        return all(map(_is_plain, [*value, *value.values()]))
    return (
        all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | int | float | None)
    )
