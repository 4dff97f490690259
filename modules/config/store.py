"""The one live copy of the settings, which the page and the API share."""

import logging
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..contracts.errors import BadInput, StorageError
from ..contracts.signal import Signal
from .controls import Schema, problems
from .model_settings import ModelSettings
from .sampler_settings import PresetSettings
from .schema import MODEL_PRESET, Settings
from .settings_file import KeyPath, SettingsFile, put

log = logging.getLogger(__name__)

# Stands for the model's name in the key path of a flag that holds for every model.
EVERY_MODEL = None


class SettingsStore:
    """A value comes from a change made in this run, else a flag, else the file, else the schema.

    Until a sampler or another preset is set in one of those ways, the samplers are those that the model recommends.

    While the file is bad or cannot be written, `problem` says why, the file is left alone, and
    changes wait in memory until it can be.
    """

    def __init__(self, path: Path, changed: Signal) -> None:
        self.problem: str | None = None
        self.recommended: Mapping[str, Any] = {}
        self._follows_the_model = False
        self._path, self._changed = path, changed
        self._flags: Mapping[KeyPath, Any] = {}
        self._edited: set[KeyPath] = set()
        self._unsaved: dict[KeyPath, Any] = {}
        self._lock = threading.RLock()
        self._saved = Settings()
        self._written: Mapping[str, Any] = {}
        self._read()

    @property
    def current(self) -> Settings:
        with self._lock:
            if self._stamp != self._stamp_on_disk():  # edited by hand
                self._save({})
            return self._current

    def for_model(self, name: str) -> ModelSettings:
        with self._lock:
            saved = self.current.models.get(name, ModelSettings())
            flagged = {
                key: self._flags[keys]
                for key in ModelSettings.model_fields
                for keys in (("models", EVERY_MODEL, key), ("models", name, key))
                if keys in self._flags and ("models", name, key) not in self._edited
            }
            return saved.model_copy(update=flagged)

    def override(self, flags: Mapping[KeyPath, Any]) -> None:
        with self._lock:
            self._flags = flags
            self._read()

    def move_flags(self, old_name: str, new_name: str) -> None:
        """Which of a repository's files is the model is known only once it has been downloaded."""
        old, new = ("models", old_name), ("models", new_name)
        self.override({(new + keys[2:] if keys[:2] == old else keys): value for keys, value in self._flags.items()})

    def update(self, **changes: Any) -> None:
        changes = validated(Settings, changes)
        with self._lock:
            if self._follows_the_model and self.recommended and changes.keys() & {"preset", *self.recommended}:
                changes = {**self.recommended, "preset": MODEL_PRESET, **changes}  # the others stay where they are
            self._keep({(key,): value for key, value in changes.items()})
        self._changed.send()

    def recommend(self, preset: Mapping[str, Any]) -> None:
        """The samplers of the model that is now in use; empty if it has none. They are not saved."""
        with self._lock:
            self.recommended = preset
            self._read()

    def follow_the_model(self) -> None:
        with self._lock:
            given = self._given().keys() & PresetSettings.model_fields.keys()
        self._save({("preset",): MODEL_PRESET, **{(key,): None for key in given}})

    @property
    def params(self) -> dict[str, Any]:
        """What is saved under extensions' keys, which are `EXTENSION-param`."""
        with self._lock:
            values = {**self._written, **{keys[0]: value for keys, value in self._unsaved.items()}}
            return {key: value for key, value in values.items() if "-" in key and value is not None}

    def update_param(self, extension: str, param: str, value: Any) -> None:
        self._save({(f"{extension}-{param}",): value})

    def reset_params(self, keys: Iterable[str]) -> None:
        self._save({(key,): None for key in keys})

    def update_model(self, name: str, **changes: Any) -> None:
        self._save({("models", name, key): value for key, value in validated(ModelSettings, changes).items()})

    def close(self) -> None:
        """The disk may have room again, or another program have let go of the file."""
        if self._unsaved:
            self._save({})

    def _save(self, changes: dict[KeyPath, Any]) -> None:
        with self._lock:
            self._keep(changes)
        self._changed.send()

    def _keep(self, changes: dict[KeyPath, Any]) -> None:
        self._edited |= changes.keys()
        self._unsaved |= changes
        if (file := self._read()) and self._unsaved:
            try:
                file.save(self._unsaved)
            except StorageError as error:
                self._report(error)
            else:
                self._unsaved.clear()
                self._read()

    def _read(self) -> SettingsFile | None:
        """Return the file if it is good enough to be written to."""
        self._stamp = self._stamp_on_disk()
        file: SettingsFile | None
        try:
            file = SettingsFile(self._path)
            self._take_values_from(file)
            self.problem = None
        except StorageError as error:
            file = None
            self._report(error)

        values = self._saved.model_dump()
        for keys, value in self._overrides().items():
            put(values, keys, value)
        given = self._given()
        has_samplers = not given.keys().isdisjoint(PresetSettings.model_fields)
        self._follows_the_model = not has_samplers and given.get("preset", MODEL_PRESET) == MODEL_PRESET
        if self._follows_the_model and self.recommended:
            values |= {**self.recommended, "preset": MODEL_PRESET}
        self._current = Settings.model_validate({key: value for key, value in values.items() if value is not None})
        return file

    def _overrides(self) -> dict[KeyPath, Any]:
        flags = {keys: value for keys, value in self._flags.items() if len(keys) == 1 and keys not in self._edited}
        return flags | self._unsaved

    def _given(self) -> dict[Any, Any]:
        """The top-level values that do not come from the schema."""
        values = {**self._written, **{keys[0]: value for keys, value in self._overrides().items() if len(keys) == 1}}
        return {key: value for key, value in values.items() if value is not None}

    def _take_values_from(self, file: SettingsFile) -> None:
        """One bad value does not cost the good ones. A key with no value has its default."""
        values = {key: value for key, value in file.content.items() if isinstance(key, str) and value is not None}
        self._written = values
        try:
            self._saved = Settings.model_validate(values)
        except ValidationError as error:
            found = problems(error)
            bad_keys = {keys[0] for keys, _ in found}
            self._saved = Settings.model_validate({key: values[key] for key in values.keys() - bad_keys})
            keys, phrase = found[0]
            name = ".".join(map(str, keys))
            raise StorageError(f"{self._path}, line {file.line_of(keys)}: {name} {phrase}.") from error

    def _report(self, error: StorageError) -> None:
        problem = f"{error} Until that is put right, the file is left as it is and changes last only for this run."
        if problem != self.problem:
            log.error("%s", problem)
        self.problem = problem

    def _stamp_on_disk(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def validated(schema: type[Schema], changes: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - schema.model_fields.keys():
        raise BadInput(f"There is no setting named {min(unknown)}.")
    try:
        return schema.model_validate(changes).model_dump(include=set(changes))
    except ValidationError as error:
        (key, *_), phrase = problems(error)[0]
        control = schema.controls().get(key)
        raise BadInput(f"{control.label if control else key} {phrase}.") from error
