"""From a config.json to an `Architecture`: one short function for each family that our decoder runs."""

from collections.abc import Callable, Mapping
from typing import Any

from ..architecture import Architecture
from . import gemma, hybrids, llama, mixtures
from .config import Config, Unsupported

FAMILIES: dict[str, Callable[[Config], Architecture]] = {
    "llama": llama.llama,
    "mistral": llama.mistral,
    "ministral3": llama.ministral3,
    "qwen2": llama.qwen2,
    "qwen3": llama.qwen3,
    "smollm3": llama.smollm3,
    "phi3": llama.phi3,
    "granite": llama.granite,
    "glm": llama.glm,
    "glm4": llama.glm4,
    "gemma": gemma.gemma,
    "gemma2": gemma.gemma2,
    "gemma3_text": gemma.gemma3,
    "gemma4_text": gemma.gemma4,
    "mixtral": mixtures.mixtral,
    "qwen3_moe": mixtures.qwen3_moe,
    "granitemoe": mixtures.granite_moe,
    "gpt_oss": mixtures.gpt_oss,
    "qwen3_5_text": hybrids.qwen3_5,
    "qwen3_5_moe_text": hybrids.qwen3_5_moe,
    "lfm2": hybrids.lfm2,
}
# Models that also take pictures, and run their text model as it is.
WITH_A_TEXT_MODEL = frozenset({"gemma3", "gemma4", "mistral3", "qwen3_5", "qwen3_5_moe"})


def architecture_of(stored: Mapping[str, Any]) -> Architecture | None:
    """None for a model that is left to transformers."""
    if str(stored.get("model_type")) in WITH_A_TEXT_MODEL:
        shared = {key: stored[key] for key in ("tie_word_embeddings",) if key in stored}
        stored = (text if isinstance(text := stored.get("text_config"), dict) else {}) | shared
    describe = FAMILIES.get(str(stored.get("model_type")))
    try:
        return describe(Config(stored)) if describe else None
    except Unsupported:
        return None
