"""What hf, bnb and gptq share: everything but the way in which the torch model is built."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors import safe_open
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)

from ..contracts.errors import BadModel
from ..contracts.models import Backend, ModelInfo, ModelSpec, Progress, Report, Tokenizer, context_tokens_of
from ..contracts.plan import CPU, DISK
from ..engine.backend import TorchBackend
from ..engine.names import Names
from ..engine.placement import Placement, device_named
from ..engine.reader import Reader
from ..engine.rehearsal import rehearse
from ..engine.rope import override_rope
from ..kernels.precompile import precompile
from .allocator import returning_freed_memory
from .tokenizer import PretrainedTokenizer

Built = tuple[PreTrainedModel, Placement]
Build = Callable[[ModelSpec, PreTrainedConfig, Report], Built]


def load_with(build: Build, spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    config = read_config(spec)
    tokenizer = _read_tokenizer(spec, config)
    precompile(
        _kernels_for(spec, config), lambda: report(Progress("Compiling for this processor (only the first time)"))
    )
    report(Progress("Reading the weights"))
    with returning_freed_memory():
        model, placement = build(spec, config, report)
        model.eval().requires_grad_(False)
        placement.finish()

    text = config.get_text_config(decoder=True)
    context_tokens = context_tokens_of(lambda key: getattr(text, key, None))
    context_tokens = min(context_tokens, spec.plan.context_tokens) if spec.plan else context_tokens
    reader = Reader(model, placement, spec.wishes, context_tokens)
    report(Progress("Trying it out"))
    rehearse(reader, placement)
    places = spec.plan.layers if spec.plan else {CPU: 0}
    device = " and ".join(name.upper() if name != DISK else name for name in places)
    return tokenizer, TorchBackend(
        reader, placement, tokenizer, ModelInfo(context_tokens, device, tokenizer.has_template)
    )


def _kernels_for(spec: ModelSpec, config: PreTrainedConfig) -> Iterator[str]:
    if spec.precision in ("4-bit", "8-bit"):
        yield from ("rounding", *{"4-bit": ("packed-4", "packed-6"), "8-bit": ("packed-8",)}[spec.precision])
    if spec.plan and CPU not in spec.plan.blocks and DISK not in spec.plan.blocks:
        return
    yield f"attention-{spec.wishes.cache_bits}"
    if spec.loader == "gptq":
        yield from ("half-float16", f"packed-{spec.metadata.get('bits') or 4}")
    elif config.dtype in (torch.float16, torch.bfloat16) and spec.precision not in ("4-bit", "8-bit"):
        yield f"half-{str(config.dtype).removeprefix('torch.')}"


def is_split(spec: ModelSpec) -> bool:
    return spec.plan is not None and len({spec.plan.outer, *spec.plan.blocks}) > 1


def read_config(spec: ModelSpec) -> PreTrainedConfig:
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
    config: PreTrainedConfig = AutoConfig.from_pretrained(spec.location, trust_remote_code=spec.trust_remote_code)
    override_rope(config, spec.rope)
    return config


def auto_class(config: PreTrainedConfig) -> Any:
    """Some chat models, such as Mistral Small, exist only in a form that also takes pictures."""
    with_pictures = (
        type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    )
    return AutoModelForImageTextToText if with_pictures else AutoModelForCausalLM


def from_pretrained(spec: ModelSpec, config: PreTrainedConfig, **options: Any) -> Built:
    """Let transformers read the weights, but never invent the ones that are missing."""
    # A model that is split starts in main memory, since accelerate would stream layers to the card.
    device = device_named(spec.plan.outer if spec.plan and not is_split(spec) else CPU, config)
    on_cpu = not device.is_card
    # A mapped file is the best home for weights that are used as they are. Of weights that are
    # converted or moved it would be a second copy, and transformers has no option against that.
    backend = "mmap" if on_cpu and spec.loader == "hf" and sys.platform != "win32" else "pread"
    with patch(
        "transformers.modeling_utils.safe_open", lambda *file, **how: safe_open(*file, **how | {"backend": backend})
    ):
        loaded: Any = auto_class(config).from_pretrained(
            spec.location,
            config=config,
            dtype="auto" if on_cpu else device.dtype,
            device_map={"": device.where},
            trust_remote_code=spec.trust_remote_code,
            weights_only=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    model: PreTrainedModel = loaded[0]
    loading = loaded[1]
    surplus = filter(Names(model).is_of_a_missing_block, loading["unexpected_keys"])
    if wrong := [*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"]), *surplus]:
        raise mismatch(spec, min(wrong))
    return model, Placement(model, spec.plan, spec.cache_folder)


def mismatch(spec: ModelSpec, tensor: str) -> BadModel:
    return BadModel(
        f"The weights of {spec.name} do not match its config.json ({tensor} is missing or has another size); "
        "download both again from the same place."
    )


def _read_tokenizer(spec: ModelSpec, config: PreTrainedConfig) -> PretrainedTokenizer:
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            spec.location, config=config, trust_remote_code=spec.trust_remote_code
        )
        return PretrainedTokenizer(tokenizer, _declared_end_ids(spec, config))
    except Exception as error:
        raise BadModel(f"The tokenizer of {spec.name} cannot be read; download its tokenizer files again.") from error


def _declared_end_ids(spec: ModelSpec, config: PreTrainedConfig) -> Iterator[int]:
    declarations = [getattr(part, "eos_token_id", None) for part in (config, config.get_text_config(decoder=True))]
    if (file := Path(spec.location, "generation_config.json")).is_file():
        declarations.append(json.loads(file.read_bytes()).get("eos_token_id"))
    for declared in declarations:
        yield from [declared] if isinstance(declared, int) else declared or []
