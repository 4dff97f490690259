"""Takes the tensors out of a transformers model that a loader has filled, for our own decoder."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from ...contracts.architecture import Architecture
from ...contracts.plan import NOT_TEXT
from ...engine.decoder.weights import Weights, layer_names
from ...engine.fallback.placement import ModulePlacement
from ...engine.internals import has_forward_hooks
from ...kernels.projection import Weight, format_of
from ...kernels.quantized import QuantizedWeight


def weights_of(model: PreTrainedModel, placement: ModulePlacement, architecture: Architecture) -> Weights | None:
    """None if the model holds anything that its family's description leaves out."""
    modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
    if not type(model).__module__.startswith("transformers.models.") or any(map(has_forward_hooks, modules.values())):
        return None
    embedding = next(name for name in modules if name.endswith(".embed_tokens") and not NOT_TEXT.search(name))
    prefix = embedding.removesuffix("embed_tokens")

    def full_name(name: str) -> str:
        return name if name == architecture.output.name else prefix + name

    layers = {linear.name: [full_name(name) for name in layer_names(linear)] for linear in architecture.linears}
    for names in layers.values():
        if (
            not all(name in modules for name in names)
            or len({format_of(_held_by(modules[name])) for name in names}) > 1
        ):
            return None

    placed: dict[int, torch.Tensor] = {}  # tied layers move once

    def weight_of(name: str) -> Weight:
        if isinstance(weight := _held_by(modules[name]), QuantizedWeight):
            return weight
        if weight.data_ptr() not in placed:
            placed[weight.data_ptr()] = placement.put(name, weight.detach())
        return placed[weight.data_ptr()]

    tensors = {}
    for layer, names in layers.items():
        biases = [getattr(modules[name], "bias", None) for name in names]
        if any(bias is not None for bias in biases):
            like = next(bias for bias in biases if bias is not None)
            stacked = torch.stack([torch.zeros_like(like) if bias is None else bias.detach() for bias in biases])
            tensors[f"{layer}.bias"] = stacked.to(placement.device_of(names[0]).where)
    for name in architecture.shapes.keys() - {f"{layer}.weight" for layer in layers}:
        owner, _, attribute = full_name(name).rpartition(".")
        tensors[name] = getattr(modules[owner], attribute).detach().to(placement.device_of(owner).where)
    return Weights({layer: list(map(weight_of, names)) for layer, names in layers.items()}, tensors)


def _held_by(layer: nn.Module) -> Weight:
    held: Any = layer.quantized if hasattr(layer, "quantized") else layer.weight
    weight: Weight = held
    return weight
