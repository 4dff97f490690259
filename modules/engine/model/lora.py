"""PEFT LoRAs, added to the output of any kind of layer. Removing one restores the model exactly."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers import PreTrainedModel

from ...contracts.errors import BadModel
from ...contracts.models import ADAPTER_FILES, Adapter
from ..internals import is_parameter, load_state_dict
from .layers import Experts, features
from .placement import Placement
from .weight_names import WeightNames, kind_of

FACTOR = re.compile(
    r"(?:base_model\.model\.)?(?P<layer>.+)\.lora_(?:embedding_)?(?P<side>[AB])(?:\.default)?(?:\.weight)?"
)
# These were trained on weights that their set-up had altered, or apply to only some tokens.
UNSUPPORTED_OPTIONS = ("use_dora", "alora_invocation_tokens", "target_parameters", "layer_replication")
ALTERED_BASES = ("pissa", "olora", "corda")


@dataclass(frozen=True)
class Delta:
    layer: nn.Module
    down: torch.Tensor  # [rank, inputs], or [rank, vocabulary] for an embedding
    up: torch.Tensor  # [outputs, rank], already scaled

    def attach(self, undo: ExitStack) -> None:
        if _is_router(self.layer):  # it makes its choice inside its forward, and its weight is tiny
            weight: Any = self.layer.weight
            undo.callback(setattr, weight, "data", weight.data)
            weight.data = weight.data + (self.up @ self.down).to(weight)
        else:
            undo.enter_context(self.layer.register_forward_hook(self))

    def __call__(self, _layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        x, down, up = inputs[0], self.down, self.up
        if x.is_floating_point():
            return output + F.linear(F.linear(x.to(down.dtype), down), up).to(output.dtype)
        return output + F.linear(down.T[x], up).to(output.dtype) * embedding_scale(self.layer)


def embedding_scale(layer: nn.Module) -> float:
    """Gemma multiplies its embeddings by this; most models leave them as they are."""
    return float(getattr(layer, "embed_scale", 1.0))


class Adapters:
    def __init__(self, model: PreTrainedModel, placement: Placement) -> None:
        self._model, self._placement = model, placement
        self._undo = ExitStack()

    def set(self, adapters: Sequence[Adapter]) -> None:
        deltas = [delta for adapter in adapters for delta in self._read(adapter)]
        self._undo.close()
        for delta in deltas:
            delta.attach(self._undo)

    def _read(self, adapter: Adapter) -> list[Delta]:
        config, factors = _read_files(adapter)
        names, modules = WeightNames(self._model), dict(self._model.named_modules())
        layers = {stored: names.of_layer(stored) for stored in factors}
        deltas = []
        for stored, (down, up) in factors.items():
            layer = modules.get(layers[stored])
            if layer is None and ".experts." in stored and not any(isinstance(m, Experts) for m in modules.values()):
                raise BadModel(
                    f"The LoRA {adapter.name} adapts single experts; load the model at 8 or 4 bits to use it."
                )
            if layer is None or not _fits(layer, down, up):
                raise _for_another_model(adapter, config, f"its layer {stored} does not match")
            scale = adapter.weight * _scaling(config, stored, rank=len(down))
            device = self._placement.device_of(layers[stored])
            deltas.append(Delta(layer, device.take(down), device.take(up.float() * scale)))

        if _targets_every_block(config):
            kinds = {kind_of(name) for name in layers.values()}
            left_out = [name for name in modules.keys() - layers.values() if kind_of(name) in kinds]
            if left_out:
                raise _for_another_model(adapter, config, "it has fewer layers")
        if not any(up.any() for _, up in factors.values()):
            raise BadModel(
                f"The LoRA {adapter.name} changes no layer of this model; it may be untrained, so try another."
            )
        return deltas


def _read_files(adapter: Adapter) -> tuple[dict[str, Any], dict[str, tuple[torch.Tensor, torch.Tensor]]]:
    """The adapter's configuration, and the two factors for each layer."""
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


def _is_router(layer: nn.Module) -> bool:
    return type(layer).__name__.endswith("Router") and is_parameter(layer, "weight")


def _fits(layer: Any, down: torch.Tensor, up: torch.Tensor) -> bool:
    shape = layer.weight.shape[::-1] if _is_router(layer) else features(layer)
    if hasattr(layer, "num_embeddings"):
        shape = (layer.num_embeddings, layer.embedding_dim)
    return down.ndim == up.ndim == 2 and shape == (down.shape[1], len(up)) and len(down) == up.shape[1]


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
