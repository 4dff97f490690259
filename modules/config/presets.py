"""Named sets of sampler values: a few that are built in, and one YAML file for each of the user's own."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..contracts.errors import BadInput, StorageError
from ..contracts.sampling import USUAL_ORDER, Sampling
from .paths import as_disks_compare, inside, safe_stem
from .sampler_settings import PresetSettings
from .schema import MODEL_PRESET
from .settings_file import SettingsFile
from .store import SettingsStore, validated

TEMPERATURE_LAST = (*(step for step in USUAL_ORDER if step not in ("temperature", "xtc")), "temperature", "xtc")
BUILT_IN: Mapping[str, Mapping[str, Any]] = MappingProxyType(
    {
        MODEL_PRESET: PresetSettings().model_dump(),  # for a model that recommends nothing
        "Balanced": PresetSettings().model_dump(),
        "Precise": {"temperature": 0.3, "top_p": 0.9, "min_p": 0.1},
        "Role-play": {"temperature": 0.9, "min_p": 0.05, "dry_multiplier": 0.8},
        "Storyteller": {"min_p": 0.03, "dry_multiplier": 0.8, "xtc_probability": 0.5},
        "Adventurous": {"temperature": 1.5, "min_p": 0.08, "dry_multiplier": 0.8, "sampler_priority": TEMPERATURE_LAST},
        "Always the same": {"temperature": 0},
    }
)
SUFFIXES = (".yaml", ".yml")


def complete(values: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of a preset. As in text-generation-webui's files, a sampler that is left out is off."""
    given = {key: value for key, value in values.items() if value is not None}
    if given.get("do_sample") is False:
        given["temperature"] = 0
    if given.get("temperature_last") is True:
        given.setdefault("sampler_priority", TEMPERATURE_LAST)
    merged = asdict(Sampling()) | given
    return validated(PresetSettings, {key: merged[key] for key in PresetSettings.model_fields})


def recommended(values: Mapping[str, Any]) -> dict[str, Any]:
    """A model's values as a preset, without any that are out of range. Empty if they would leave sampling untamed."""
    usable: dict[str, Any] = {}
    for key, value in values.items():
        with suppress(BadInput):
            usable |= validated(PresetSettings, {key: value})
    preset, off = complete(usable), complete({})
    # Many files only repeat transformers' defaults, which nobody chose.
    return (
        preset
        if any(preset[key] != off[key] for key in ("temperature", "top_k", "top_p", "min_p", "typical_p"))
        else {}
    )


class Presets:
    """A file hides the built-in preset of its name, which comes back when the file is deleted."""

    def __init__(self, folder: Path, settings: SettingsStore) -> None:
        self._folder, self._settings = folder, settings

    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, *sorted(self._files(), key=str.casefold)]))

    def is_own(self, name: str) -> bool:
        return name in self._files()

    def known_as(self, name: str) -> str:
        """Names that some disks cannot tell apart are one name."""
        name = name.strip()
        return next((known for known in self.names() if as_disks_compare(known) == as_disks_compare(name)), name)

    def read(self, name: str) -> dict[str, Any]:
        if path := self._files().get(name):
            try:
                return complete(SettingsFile(path).content)
            except BadInput as error:
                raise StorageError(f"{path}: {error}") from error
        if name not in BUILT_IN:
            raise BadInput(f"There is no preset named {name}; choose another.")
        return complete((name == MODEL_PRESET and self._settings.recommended) or BUILT_IN[name])

    def apply(self, name: str) -> None:
        if name == MODEL_PRESET and not self.is_own(name):
            self._settings.follow_the_model()
        else:
            self._settings.update(**self.read(name), preset=name)

    def differences(self, name: str) -> list[str]:
        """The keys whose values in force are not the preset's."""
        current = self._settings.current
        return [key for key, value in self.read(name).items() if getattr(current, key) != value]

    def save(self, name: str, values: Mapping[str, Any]) -> str:
        """Replace any preset of this name, and return the name that it goes by."""
        name = self.known_as(name)
        if name != safe_stem(name) and not self.is_own(name):
            raise BadInput(f"Give the preset a name that a file can have, such as {safe_stem(name)}.")
        wanted, off = complete(values), complete({})
        file = SettingsFile(self._files().get(name) or inside(self._folder, f"{name}.yaml"))
        for shorthand in ("do_sample", "temperature_last"):  # they would override what is saved
            file.content.pop(shorthand, None)
        file.save({(key,): value for key, value in wanted.items() if value != off[key] or key in file.content})
        return name

    def save_current(self, name: str) -> None:
        self._settings.update(preset=self.save(name, self._settings.current.model_dump()))

    def delete(self, name: str) -> None:
        """The values in force stay as they are."""
        if not (path := self._files().get(name)):
            raise BadInput(f"{name} is not a preset that you saved, so it cannot be deleted.")
        try:
            path.unlink()
        except OSError as error:
            raise StorageError(f"Cannot delete {path} ({error.strerror}).") from error
        if self._settings.current.preset == name and name not in BUILT_IN:
            self._settings.update(preset="")

    def _files(self) -> dict[str, Path]:
        found = sorted(self._folder.glob("[!.]*"), reverse=True)
        return {path.stem: path for path in found if path.suffix.lower() in SUFFIXES}
