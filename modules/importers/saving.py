"""Stores lorebooks, presets and settings once they have been read."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config.controls import Schema
from ..config.paths import MAX_STEM_BYTES, numbered, safe_stem
from ..config.presets import Presets, complete
from ..config.store import SettingsStore
from ..contracts.errors import StorageError
from ..conversation.characters.formats.fields import abbreviated
from ..conversation.characters.library import Lorebooks, fingerprint
from ..conversation.characters.lorebook import Lorebook
from .master_presets import MasterPreset
from .presets import Preset
from .results import Outcome, Result, counted, imported_if
from .settings import ImportedSettings
from .sources import Source


def save_lorebook(path: Path, book: Lorebook, lorebooks: Lorebooks) -> Result:
    digest = fingerprint(book)
    is_new = not any(
        known.name == book.name and digest in (known.origin, fingerprint(known)) for known in lorebooks.all()
    )
    if is_new:  # SillyTavern's cards refer to a book by the name of its file
        lorebooks.add(replace(book, origin=digest), stem=path.stem)
    summary = f"{book.name}, {counted(len(book.entries), 'entry', 'entries')}"
    return Result(path, "lorebook", imported_if(is_new), summary, {"entries": len(book.entries)})


def save_preset(path: Path, preset: Preset, presets: Presets) -> Result:
    stem, taken = safe_stem(path.stem, MAX_STEM_BYTES - len(" 9999")), presets.names()
    names = map(presets.known_as, numbered(stem))
    name = next(name for name in names if name not in taken or _holds(presets, name, preset))
    if is_new := name not in taken:
        presets.save(name, preset.values)
    return Result(path, "preset", imported_if(is_new), name, {"name": name, **preset.values}, preset.notes)


def save_settings(source: Source, theirs: ImportedSettings, presets: Presets, store: SettingsStore) -> Result:
    """A file that was asked for by name replaces values. One found in a folder leaves the user's own choices."""
    values, notes = dict(theirs.values), list(theirs.notes)
    if theirs.preset in presets.names():
        values = presets.read(theirs.preset) | {"preset": theirs.preset} | values
    elif theirs.preset:
        notes.append(f"It names the preset {theirs.preset}, which is not here; import that too.")

    def changes_to(current: Schema, wanted: Mapping[str, Any]) -> dict[str, Any]:
        changes = {key: value for key, value in wanted.items() if getattr(current, key) != value}
        chosen = [key for key in changes if getattr(current, key) != getattr(type(current)(), key)]
        for key in chosen:
            own = _shown(key, getattr(current, key))
            notes.append(f"Replaced your {own}." if source.is_named else f"Kept your {own}.")
        return {key: value for key, value in changes.items() if source.is_named or key not in chosen}

    changed = [changes_to(store.current, values)]
    store.update(**changed[0])
    for model, wanted in theirs.models.items():
        changed.append(changes_to(store.for_model(model), wanted))
        store.update_model(model, **changed[-1])
    if store.problem:
        raise StorageError(store.problem)
    parts = [_shown(key, value) for key, value in theirs.values.items()] + list(theirs.models)
    facts = {**theirs.values, **({"models": theirs.models} if theirs.models else {})}
    summary = ", ".join(parts) or "none that Longtalk needs"
    return Result(
        source.path, "settings", Outcome.IMPORTED if any(changed) else Outcome.NOTHING, summary, facts, tuple(notes)
    )


def save_master_preset(source: Source, master: MasterPreset, presets: Presets, store: SettingsStore) -> Result:
    """A folder holds many of these, and there is one system prompt, so only a file that was picked changes settings."""
    theirs = master.settings
    if theirs.values and not source.is_named:
        note = f"Import this file by itself to take over its {', '.join(theirs.values)}."
        theirs = ImportedSettings(notes=(note, *theirs.notes))
    settings = save_settings(source, theirs, presets, store)
    if not master.preset:
        return settings
    preset = save_preset(source.path, master.preset, presets)
    return replace(
        preset,
        outcome=Outcome.IMPORTED if settings.outcome is Outcome.IMPORTED else preset.outcome,
        summary=f"{preset.summary}, and the settings {settings.summary}" if theirs.values else preset.summary,
        facts={**preset.facts, **settings.facts},
        notes=preset.notes + settings.notes,
    )


def save_model_folder(folder: Path, store: SettingsStore) -> Result:
    """Models are too large to copy, so they are used where they are."""
    folders, name = store.current.model_folders, str(folder.resolve())
    if name not in folders:
        store.update(model_folders=[*folders, name])
    summary = "listed on the Model tab, and left where they are"
    return Result(folder, "models", imported_if(name not in folders), summary, {"folder": name})


def _holds(presets: Presets, name: str, preset: Preset) -> bool:
    try:
        return presets.read(name) == complete(preset.values)
    except StorageError:  # broken by hand, and still the user's
        return False


def _shown(key: str, value: Any) -> str:
    return f"{key} {abbreviated(value, 200)}"
