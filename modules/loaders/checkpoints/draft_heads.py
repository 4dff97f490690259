"""Reads a draft head: the multi-token prediction block in a model's own files, or a Gemma 4 assistant."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from ...contracts.architecture import DraftHead, Linear, holders_in, shape_of
from ...contracts.errors import BadModel
from ...contracts.families.heads import ASSISTANT_PREFIX, ASSISTANTS, assistant_head, qwen_head
from ...contracts.gguf.tensors import head_in, targets_for
from ...contracts.models import NATIVE_GGUF, ModelSpec
from ...engine.decoder.decoder import Decoder
from ...engine.decoder.weights import Weights, layer_names
from ...kernels.cpu.quantize import quantize_weight
from ...kernels.projection import Stack, Weight
from .gguf_weights import read_weights
from .weight_files import Checkpoint, gguf_header

QWEN_NAMES = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "head_norm": "norm"}


def is_assistant(spec: ModelSpec) -> bool:
    return spec.loader != NATIVE_GGUF and _config_of(spec).get("model_type") in ASSISTANTS


def add_own_head(decoder: Decoder, spec: ModelSpec) -> None:
    """Many copies and fine-tunes leave it out."""
    if spec.loader == NATIVE_GGUF:
        header = gguf_header(spec.weights)
        if head := head_in(header):
            decoder.add_head(head, read_weights(header, targets_for(head.own_parts, header), decoder.placement))
    elif head := qwen_head(decoder.architecture):

        def stored_name(name: str) -> str:
            kind, _, rest = (within := name.split(".", 2)[2]).partition(".")
            return f"mtp.{QWEN_NAMES[kind]}.{rest}" if kind in QWEN_NAMES else f"mtp.layers.0.{within}"

        if weights := _read(head, spec, stored_name, decoder):
            decoder.add_head(head, weights)


def add_assistant(decoder: Decoder, spec: ModelSpec) -> None:
    """Unless it was made for another model."""

    def stored_name(name: str) -> str:
        name = name.removeprefix(ASSISTANT_PREFIX)
        return f"model.{name}" if name.startswith(("layers.", "norm.", "embed_tokens.")) else name

    if not (head := assistant_head(_config_of(spec), decoder.architecture)):
        return
    if not (weights := _read(head, spec, stored_name, decoder)):
        raise BadModel(f"The weights of {spec.name} do not match its config.json; download it again, or clear it.")
    decoder.add_head(head, weights)


def _config_of(spec: ModelSpec) -> Mapping[str, object]:
    return dict(json.loads(Path(spec.location, "config.json").read_bytes()))


def _read(head: DraftHead, spec: ModelSpec, stored_name: Callable[[str], str], decoder: Decoder) -> Weights | None:
    """None if a tensor is missing or has another size. Its guesses are all checked, so it is not calibrated."""
    checkpoint, placement = Checkpoint(spec.weights), decoder.placement

    def placed(name: str, weight: torch.Tensor) -> Weight:
        if spec.precision == "as-saved":
            return placement.put(name, weight)
        bits = int(spec.precision.removesuffix("-bit"))
        return placement.put_quantized(name, quantize_weight(weight, torch.ones(weight.shape[1]), bits))

    stacks, tensors = dict[str, Stack](), dict[str, torch.Tensor]()
    for holder in dict.fromkeys(holders_in(head.own_parts)):
        name, shape = shape_of(holder)
        if isinstance(holder, Linear):
            weights = _weights_of(holder, checkpoint, stored_name)
            if not weights or any(weight.shape != shape[-2:] for weight in weights):
                return None
            stacks[holder.name] = [placed(name, weight) for weight in weights]
        elif (tensor := checkpoint.get(stored_name(name))) is not None and tensor.shape == shape:
            tensors[name] = tensor.to(placement.outer.where)
        else:
            return None
    return Weights(stacks, tensors)


def _weights_of(linear: Linear, checkpoint: Checkpoint, stored_name: Callable[[str], str]) -> list[torch.Tensor]:
    """Experts are stored one by one, or stacked with gate and up together."""
    names = [stored_name(f"{name}.weight") for name in layer_names(linear)]
    if all(name in checkpoint for name in names):
        return [checkpoint[name] for name in names]
    owner, _, kind = stored_name(f"{linear.name}.weight").removesuffix(".weight").rpartition(".")
    if (stacked := checkpoint.get(f"{owner}.{kind if kind == 'down_proj' else 'gate_up_proj'}")) is None:
        return []
    own = stacked if kind == "down_proj" else stacked.chunk(2, dim=1)[kind == "up_proj"].contiguous()
    return list(own) if len(own) == linear.experts else []
