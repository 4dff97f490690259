"""The settings of text-generation-webui and SillyTavern that mean something in Longtalk."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.model_settings import ModelSettings
from ..config.sampler_lists import quoted
from ..config.schema import Settings
from ..contracts.errors import BadInput
from ..conversation.characters.formats.documents import read_document
from ..conversation.characters.formats.fields import Fields
from .left_behind import left_behind
from .presets import is_preset, read_samplers, usable, without_samplers

_TEXTGEN_NAMES = {
    "max_new_tokens": "max_new_tokens",
    "seed": "seed",
    "name1": "user_name",
    "user_bio": "user_persona",
    "custom_system_message": "system_prompt",
    "custom_token_bans": "custom_token_bans",
    "ban_eos_token": "ban_eos_token",
}
_SIGNS_OF_SETTINGS = frozenset(
    {"truncation_length", "chat_prompt_size", "name1", "user_bio", "custom_system_message", "custom_stopping_strings"}
    | {"dark_theme", "mode", "preset", "chat_style", "character", "default_extensions", "power_user", "main_api"}
)
_SIGNS_OF_A_MODEL = frozenset({"loader", "wbits", "n_ctx", "ctx_size", "load_in_4bit", "load_in_8bit", "cache_type"})
_MODES = {"chat": "transcript", "chat-instruct": "template", "instruct": "template"}
_SAMPLERS_OF_API = {"textgenerationwebui": "textgenerationwebui_settings", "kobold": "kai_settings"}


@dataclass(frozen=True)
class ImportedSettings:
    values: Mapping[str, Any] = field(default_factory=dict)
    preset: str = ""
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def is_settings(document: Any) -> bool:
    """Old presets name `max_new_tokens` too, and today's settings hold samplers too."""
    if not isinstance(document, dict) or "temp" in document:  # SillyTavern's presets may hold any of these
        return False
    return bool(_SIGNS_OF_SETTINGS & document.keys() or (_TEXTGEN_NAMES.keys() & document and not is_preset(document)))


def is_model_settings(document: Any) -> bool:
    models = document.values() if isinstance(document, dict) else []
    return any(isinstance(model, dict) and _SIGNS_OF_A_MODEL & model.keys() for model in models)


def read_settings(document: dict[str, Any], reply_tokens: int) -> ImportedSettings:
    """`reply_tokens` holds where the file gives no size for the reply."""
    if "power_user" in document or "main_api" in document:
        document = _in_textgen_terms(Fields(document, "The settings"))
    theirs = Fields(document, "The settings")
    given = {ours: value for key, ours in _TEXTGEN_NAMES.items() if (value := theirs.take(key)) is not None}
    if given.get("user_name") == "You":  # the name of those who never gave one
        del given["user_name"]
    if mode := theirs.text("mode").strip().lower():
        given["chat_mode"] = _MODES.get(mode, mode)
    if document.get("dark_theme") not in (None, ""):
        given["theme"] = "dark" if theirs.flag("dark_theme") else "light"
    samplers = read_samplers(document)
    notes = list(samplers.notes)
    try:
        if stops := quoted(theirs.take("custom_stopping_strings")):
            given["stop_strings"] = stops
    except ValueError as error:
        notes.append(f"Left out custom_stopping_strings: it {error}.")
    values, refusals = usable(Settings, given)
    limit, too_small = usable(Settings, _prompt_limit(theirs, values.get("max_new_tokens", reply_tokens)))
    preset = theirs.text("preset")
    notes += [*refusals, *too_small, *left_behind(without_samplers(theirs.rest).unread())]
    return ImportedSettings(limit | values | {**samplers.values}, preset, notes=tuple(notes))


def foreign_settings(file: Path, reply_tokens: int) -> dict[str, Any]:
    """What a file that is given to --settings says in another program's words, unless it says so in ours too."""
    if not file.is_file():
        raise BadInput(f"--settings names {file}, and there is no such file.")
    try:
        document = read_document(file)
        values = read_settings(document, reply_tokens).values if is_settings(document) else {}
    except BadInput:  # the settings' own reader names what is wrong with it
        return {}
    return {key: value for key, value in values.items() if key not in document}


def read_model_settings(document: dict[str, Any]) -> ImportedSettings:
    """config-user.yaml, whose keys are the models' names with `$` after them."""
    models, notes = {}, []
    for pattern, saved in document.items():
        values, refusals = usable(ModelSettings, model_settings_in(saved, pattern))
        notes += [f"{pattern}: {refusal}" for refusal in refusals]
        if own := {key: value for key, value in values.items() if value != getattr(ModelSettings(), key)}:
            models[pattern.removesuffix("$")] = own
    return ImportedSettings(models=models, notes=tuple(notes))


def model_settings_in(saved: Any, what: str) -> dict[str, Any]:
    theirs = Fields(saved, what)
    given = {key: theirs.take(key) for key in ("disk", "alpha_value", "compress_pos_emb", "rope_freq_base")}
    if theirs.rest.keys() & {"load_in_8bit", "load_in_4bit"}:
        chosen = (f"bnb-{bits}-bit" for bits in (4, 8) if theirs.flag(f"load_in_{bits}bit"))
        given["precision"] = next(chosen, "as-saved")
    if theirs.rest.keys() & {"cache_8bit", "cache_type"}:
        is_small = theirs.flag("cache_8bit") or theirs.text("cache_type") not in ("", "fp16", "16")
        given["cache_type"] = 8 if is_small else 16
    return {key: value for key, value in given.items() if value is not None}


def _prompt_limit(theirs: Fields, reply_tokens: int) -> dict[str, int]:
    """`chat_prompt_size` counts the prompt alone, and `truncation_length` the reply too. With both, both held."""
    prompt, whole = theirs.number("chat_prompt_size"), theirs.number("truncation_length")
    limits = ([prompt] if prompt else []) + ([whole - reply_tokens] if whole else [])
    return {"max_prompt_tokens": min(limits)} if limits else {}


def _in_textgen_terms(tavern: Fields) -> dict[str, Any]:
    advanced = tavern.part("power_user")
    samplers = tavern.part(_SAMPLERS_OF_API.get(tavern.text("main_api"), "")).rest
    ours = {
        "truncation_length": tavern.take("max_context"),
        "max_new_tokens": tavern.take("amount_gen"),
        "name1": tavern.take("username"),
        "user_bio": advanced.take("persona_description"),
        "custom_stopping_strings": advanced.take("custom_stopping_strings"),
    }
    others = {name: rest.rest[name] for rest in (tavern, advanced) for name in rest.unread()}
    # Only their names are of use, and must not be taken for text-generation-webui's.
    others = {name: value for name, value in others.items() if name not in {*_TEXTGEN_NAMES, *_SIGNS_OF_SETTINGS}}
    return others | {key: value for key, value in samplers.items() if key not in ("preset", "mode")} | ours
