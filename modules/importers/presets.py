"""Sampler presets of text-generation-webui and SillyTavern."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..config.controls import Schema
from ..config.sampler_lists import kobold_order
from ..config.sampler_settings import PresetSettings
from ..config.store import validated
from ..contracts.errors import BadInput
from ..conversation.characters.formats.fields import Fields
from .left_behind import left_behind

_OUR_NAMES = {
    "temp": "temperature",
    "rep_pen": "repetition_penalty",
    "rep_pen_range": "repetition_penalty_range",
    "typical": "typical_p",
    "freq_pen": "frequency_penalty",
    "presence_pen": "presence_penalty",
    "mirostat": "mirostat_mode",
    "nsigma": "top_n_sigma",
}
# Samplers that Longtalk lacks, and the value at which nothing is lost by that.
_LACKING = {
    **dict.fromkeys(("tfs", "num_beams", "guidance_scale", "encoder_repetition_penalty", "encoder_rep_pen"), 1),
    **dict.fromkeys(("top_a", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "no_repeat_ngram_size"), 0),
    **dict.fromkeys(("smoothing_factor", "adaptive_target", "dynamic_temperature", "dynatemp", "min_length"), 0),
}
_KNOWN = frozenset({*PresetSettings.model_fields, *_OUR_NAMES, *_LACKING, "do_sample", "temperature_last"})
# A preset of Longtalk's holds no sizes, and no bans by number. The other spellings of the order say nothing new.
_NUMBERS_ELSEWHERE = ("max_new_tokens", "genamt", "max_length", "logit_bias")
_ORDERS = ("sampler_order", "samplers", "samplers_priorities")
_ASSIGNMENT = re.compile(r"(\w+)\s*=(.*)")


@dataclass(frozen=True)
class Preset:
    values: Mapping[str, Any]
    notes: tuple[str, ...]


def is_preset(document: Any) -> bool:
    return isinstance(document, dict) and bool(_KNOWN & document.keys())


def parse_assignments(text: str) -> dict[str, str]:
    """The `name=value` lines of early 2023. They were Python then; here they are only text."""
    lines = (_ASSIGNMENT.fullmatch(line.partition("#")[0].strip()) for line in text.splitlines())
    return {line[1]: line[2].strip().removesuffix(",").strip() for line in lines if line}


def read_preset(document: Mapping[str, Any]) -> Preset:
    samplers, others = read_samplers(document), without_samplers(document)
    unread = [*others.unread(), *(name for name in _NUMBERS_ELSEWHERE if others.rest.get(name))]
    return Preset(samplers.values, (*samplers.notes, *left_behind(unread)))


def without_samplers(document: Mapping[str, Any]) -> Fields:
    return Fields({key: value for key, value in document.items() if key not in (*_KNOWN, *_ORDERS)}, "The file")


def read_samplers(document: Mapping[str, Any]) -> Preset:
    given = {_OUR_NAMES.get(key, key): value for key, value in document.items() if value not in (None, "")}
    switches = Fields(given, "The preset")
    if "sampler_priority" not in given and (order := switches.words("sampler_order")):
        given["sampler_priority"] = kobold_order(order)
    if str(given.get("top_k")) == "-1":  # "off" for some of SillyTavern's backends
        given["top_k"] = 0
    if not switches.flag("do_sample", default=True):
        given["temperature"] = 0
    values, notes = usable(PresetSettings, {key: given[key] for key in PresetSettings.model_fields if key in given})
    if switches.flag("temperature_last"):
        order = values.get("sampler_priority", PresetSettings().sampler_priority)
        values["sampler_priority"] = sorted(order, key=lambda step: (step == "xtc", step == "temperature"))
    if lacking := [key for key, off in _LACKING.items() if key in given and not _is_off(given[key], off)]:
        notes.append(f"Longtalk has no {', '.join(lacking)}, so replies may differ.")
    return Preset(values, tuple(notes))


def usable(schema: type[Schema], given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The values that are good, and a note on each that is not."""
    values: dict[str, Any] = {}
    notes = []
    for key, value in given.items():
        is_digits = isinstance(value, str) and re.fullmatch(r"\d", value)  # a choice among numbers takes no text
        try:
            values |= validated(schema, {key: int(value) if is_digits else value})
        except BadInput as error:
            notes.append(f"Left out {key} = {str(value)[:40]}: {error}")
    return values, notes


def _is_off(value: Any, off: int) -> bool:
    return str(value).lower() in (f"{off}", f"{off}.0", "false")
