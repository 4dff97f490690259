"""LoRAs as hooks on any kind of layer. Removing one restores the model exactly."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers import PreTrainedModel

from ...contracts.models import Adapter
from ..internals import is_parameter
from ..lora import Delta, read_lora
from ..placement import Placement
from .layers import features
from .weight_names import WeightNames


class Adapters:
    def __init__(self, model: PreTrainedModel, placement: Placement) -> None:
        self._model, self._placement = model, placement
        self._undo = ExitStack()

    def set(self, adapters: Sequence[Adapter]) -> None:
        modules, names = dict(self._model.named_modules()), WeightNames(self._model)
        shapes = {name: shape for name, module in modules.items() if (shape := _shape_of(module))}
        deltas = [
            delta for adapter in adapters for delta in read_lora(adapter, shapes, names.of_layer, self._placement)
        ]
        self._undo.close()
        for delta in deltas:
            if _is_router(layer := modules[delta.layer]):  # it chooses inside its forward, and its weight is tiny
                weight: Any = layer.weight
                self._undo.callback(setattr, weight, "data", weight.data)
                weight.data = weight.data + (delta.up @ delta.down).to(weight)
            else:
                self._undo.enter_context(layer.register_forward_hook(partial(_add, delta)))


def _add(delta: Delta, layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
    x, down, up = inputs[0], delta.down, delta.up
    if x.is_floating_point():
        return output + F.linear(F.linear(x.to(down.dtype), down), up).to(output.dtype)
    return output + F.linear(down.T[x], up).to(output.dtype) * embedding_scale(layer)


def embedding_scale(layer: nn.Module) -> float:
    """Gemma multiplies its embeddings by this; most models leave them as they are."""
    return float(getattr(layer, "embed_scale", 1.0))


def _is_router(layer: nn.Module) -> bool:
    return type(layer).__name__.endswith("Router") and is_parameter(layer, "weight")


def _shape_of(layer: Any) -> tuple[int, int] | None:
    if hasattr(layer, "num_embeddings"):
        return layer.num_embeddings, layer.embedding_dim
    return (layer.weight.shape[1], layer.weight.shape[0]) if _is_router(layer) else features(layer)
