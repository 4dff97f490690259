"""Which of transformers' architectures a model is, from its config.json or its GGUF header."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
)

from ...contracts.errors import BadModel
from ...contracts.gguf.families import config_of
from ...contracts.models import NATIVE_GGUF, ModelSpec
from ...engine.rope import override_rope
from .text_files import without_byte_order_marks
from .weight_files import gguf_header

# The tokenizer knows them, and a family's defaults may lie outside a file's vocabulary.
NO_TOKEN_IDS: dict[str, Any] = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))


def read_config(spec: ModelSpec) -> PreTrainedConfig:
    config: PreTrainedConfig
    if spec.loader == NATIVE_GGUF:
        config = AutoConfig.for_model(**config_of(gguf_header(spec.weights)) | NO_TOKEN_IDS)
    else:
        config = _read_config_json(spec)
    override_rope(config, spec.rope)
    return config


def _read_config_json(spec: ModelSpec) -> PreTrainedConfig:
    stored = json.loads(Path(spec.location, "config.json").read_bytes())
    family, has_own_code = stored.get("model_type"), "auto_map" in stored
    known = family in CONFIG_MAPPING and any(
        CONFIG_MAPPING[family] in mapping
        for mapping in (MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    )
    if not known and not has_own_code:
        raise BadModel(
            f"{spec.name} is of the architecture {family!r}, which Longtalk cannot chat with; "
            "try a GGUF copy or another model."
        )
    if not known and not spec.trust_remote_code:
        raise BadModel(
            f"{spec.name} needs to run its own Python code; "
            "if you trust its author, start Longtalk with --trust-remote-code."
        )
    try:
        with without_byte_order_marks(spec.location) as folder:
            config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=spec.trust_remote_code)
    except StrictDataclassError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise BadModel(f"The config.json of {spec.name} has a wrong value ({cause}); download it again.") from error
    config.name_or_path = spec.location  # where a model's own code is looked for
    return config


def auto_class(config: PreTrainedConfig) -> Any:
    """Some chat models, such as Mistral Small, exist only in a form that also takes pictures."""
    with_pictures = (
        type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    )
    return AutoModelForImageTextToText if with_pictures else AutoModelForCausalLM


def mismatch(spec: ModelSpec, tensor: str) -> BadModel:
    return BadModel(
        f"The weights of {spec.name} do not match its config.json ({tensor} is missing or has another size); "
        "download both again from the same place."
    )
