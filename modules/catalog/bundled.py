"""What a model brings beside its weights, read without loading it: its chat template and its sampling values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..contracts.gguf.vocabulary import templates_of
from ..contracts.sampling import USUAL_ORDER
from .describe import read_json

GENERATION_CONFIG_SAMPLERS = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
# Our names for the keys under general.sampling.
GGUF_SAMPLERS = {
    "temp": "temperature",
    "penalty_repeat": "repetition_penalty",
    "penalty_last_n": "repetition_penalty_range",
    "mirostat": "mirostat_mode",
    **{
        key: key
        for key in ("top_k", "top_p", "min_p", "xtc_probability", "xtc_threshold", "mirostat_tau", "mirostat_eta")
    },
}


def folder_template(folder: Path) -> str:
    """The source of the template, and of any others that it has, from the files that the loader would take."""
    if (file := folder / "chat_template.jinja").is_file():
        files = [file, *folder.glob("additional_chat_templates/tool_use.jinja")]
        return "".join(each.read_text(encoding="utf-8-sig", errors="replace") for each in files)
    for name in ("tokenizer_config.json", "chat_template.json"):
        if (folder / name).is_file() and (template := read_json(folder / name).get("chat_template")):
            return str(template)  # it may be a list of named ones
    return ""


def gguf_template(metadata: Mapping[str, Any]) -> str:
    return "".join(templates_of(metadata))


def folder_sampling(folder: Path) -> dict[str, Any]:
    """do_sample is passed over: files that switch it off mostly do so because that is transformers' default."""
    given = read_json(file) if (file := folder / "generation_config.json").is_file() else {}
    return {key: given[key] for key in GENERATION_CONFIG_SAMPLERS if given.get(key) is not None}


def gguf_sampling(metadata: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: metadata.get(f"general.sampling.{key}") for key, name in GGUF_SAMPLERS.items()}
    # As a 32-bit float, 0.95 is 0.949999988.
    values: dict[str, Any] = {name: round(value, 6) for name, value in given.items() if isinstance(value, int | float)}
    steps = str(metadata.get("general.sampling.sequence", "")).replace("typ_p", "typical_p").split(";")
    order = [step for step in steps if step in USUAL_ORDER]
    return values | ({"sampler_priority": order} if order else {})
