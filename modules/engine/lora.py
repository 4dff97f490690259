"""Reads PEFT's LoRAs, and checks them against a model's layers."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..contracts.errors import BadModel
from ..contracts.models import ADAPTER_FILES, Adapter
from .placement import Placement

BLOCK_NUMBER = re.compile(r"\.\d+(?=\.)")
FACTOR = re.compile(
    r"(?:base_model\.model\.)?(?P<layer>.+)\.lora_(?:embedding_)?(?P<side>[AB])(?:\.default)?(?:\.weight)?"
)
# These were trained on weights that their set-up had altered, or apply to only some tokens.
UNSUPPORTED_OPTIONS = ("use_dora", "alora_invocation_tokens", "target_parameters", "layer_replication")
ALTERED_BASES = ("pissa", "olora", "corda")


@dataclass(frozen=True)
class Delta:
    layer: str
    down: torch.Tensor  # [rank, inputs], or [rank, vocabulary] for an embedding
    up: torch.Tensor  # [outputs, rank], already scaled


def read_lora(
    adapter: Adapter, shapes: Mapping[str, tuple[int, int]], name_of: Callable[[str], str | None], placement: Placement
) -> list[Delta]:
    """`shapes` has each layer's inputs and outputs. `name_of` gives None for a layer that a chat does not run."""
    config, factors = _read_files(adapter)
    deltas = []
    for stored, (down, up) in factors.items():
        if (layer := name_of(stored)) is None:
            continue
        if layer not in shapes and ".experts." in stored and not any(".experts." in name for name in shapes):
            raise BadModel(f"The LoRA {adapter.name} adapts single experts; load the model at 8 or 4 bits to use it.")
        if not (
            down.ndim == up.ndim == 2 and shapes.get(layer) == (down.shape[1], len(up)) and len(down) == up.shape[1]
        ):
            raise _for_another_model(adapter, config, f"its layer {stored} does not match")
        scale, device = adapter.weight * _scaling(config, stored, rank=len(down)), placement.device_of(layer)
        deltas.append(Delta(layer, device.take(down), device.take(up.float() * scale)))

    adapted = {delta.layer for delta in deltas}
    if _targets_every_block(config) and set(map(kind_of, adapted)) & set(map(kind_of, shapes.keys() - adapted)):
        raise _for_another_model(adapter, config, "it has fewer layers")
    if not (deltas and any(up.any() for _, up in factors.values())):
        raise BadModel(f"The LoRA {adapter.name} changes no layer of this model; it may be untrained, so try another.")
    return deltas


def kind_of(name: str) -> str:
    """What the same part of every block has in common."""
    return BLOCK_NUMBER.sub("", name)


def _read_files(adapter: Adapter) -> tuple[dict[str, Any], dict[str, tuple[torch.Tensor, torch.Tensor]]]:
    """The adapter's configuration, and the two factors for each layer."""
    from .internals import load_state_dict  # it takes two seconds, which a GGUF file without LoRAs is spared

    try:
        config = dict(json.loads((adapter.folder / "adapter_config.json").read_bytes()))
        weights = next(file for name in ADAPTER_FILES if (file := adapter.folder / name).is_file())
        tensors = load_state_dict(str(weights), weights_only=True)
    except Exception as error:
        raise BadModel(
            f"The LoRA {adapter.name} has no readable adapter_config.json and {ADAPTER_FILES[0]}; download it again."
        ) from error

    unsupported = [option for option in UNSUPPORTED_OPTIONS if config.get(option)]
    if str(config.get("init_lora_weights")).startswith(ALTERED_BASES):
        unsupported.append(config["init_lora_weights"])
    if config.get("peft_type", "LORA") != "LORA":
        unsupported.append(config["peft_type"])
    sides: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if found := FACTOR.fullmatch(name):
            sides[found["layer"]][found["side"]] = tensor
        elif ".base_layer." not in name:  # PEFT saves untouched copies of adapted embeddings
            unsupported.append(name)
    unsupported += [f"half of {layer}" for layer, pair in sides.items() if len(pair) != 2]
    if unsupported:
        raise BadModel(
            f"The adapter {adapter.name} is more than a plain LoRA ({unsupported[0]}); "
            "use a model that has it merged in."
        )
    return config, {layer: (pair["A"], pair["B"]) for layer, pair in sides.items()}


def _scaling(config: dict[str, Any], layer: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", layer))
    alpha = next(matching, config.get("lora_alpha", 8))
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def _targets_every_block(config: dict[str, Any]) -> bool:
    targets = config.get("target_modules")
    by_kind_alone = isinstance(targets, list) and not re.search(r"(^|\.)\d+\.", "\n".join(targets), re.MULTILINE)
    return by_kind_alone and config.get("layers_to_transform") is None and not config.get("exclude_modules")


def _for_another_model(adapter: Adapter, config: dict[str, Any], evidence: str) -> BadModel:
    base = config.get("base_model_name_or_path") or "the model that it was trained on"
    return BadModel(f"The LoRA {adapter.name} was made for another model ({evidence}); use it with {base}.")
