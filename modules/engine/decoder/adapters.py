"""Which of an `Architecture`'s layers a LoRA's factors belong to."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace

import torch

from ...contracts.architecture import Architecture, DeltaRule
from ...contracts.models import Adapter
from ...contracts.plan import NOT_TEXT
from ..lora import Delta, read_lora
from ..placement import Placement
from .weights import layer_names

OUTSIDE_THE_TEXT_MODEL = re.compile(r"^.*?(?=\b(?:layers\.\d|embed_tokens|per_layer_model_projection|lm_head))")
# What transformers once called these.
OLD_NAMES = {".block_sparse_moe.": ".mlp.", ".w1": ".gate_proj", ".w3": ".up_proj", ".w2": ".down_proj"}


def read_deltas(adapter: Adapter, architecture: Architecture, placement: Placement) -> list[Delta]:
    shapes = {name: (layer.inputs, layer.outputs) for layer in architecture.linears for name in layer_names(layer)}
    for table in (architecture.embedding, *(architecture.per_layer_embedding or ())[:1]):
        shapes[table.name] = (table.outputs, table.inputs)
    deltas = read_lora(adapter, shapes, lambda stored: _name_of(stored, shapes), placement)
    orders = dict(_tiled_orders(architecture))
    return [_reordered(delta, orders[delta.layer]) if delta.layer in orders else delta for delta in deltas]


def _name_of(stored: str, known: Container[str]) -> str | None:
    if NOT_TEXT.search(stored):
        return None
    name = OUTSIDE_THE_TEXT_MODEL.sub("", stored).replace(".router.layer", ".router")
    for old, new in () if name in known else OLD_NAMES.items():
        name = name.replace(old, new)
    return name


def _tiled_orders(architecture: Architecture) -> Iterator[tuple[str, torch.Tensor]]:
    """A LoRA has value heads in transformers' order. For each layer that has them in another, that order."""
    for rule in (layer.mixer.part for layer in architecture.layers):
        if isinstance(rule, DeltaRule) and rule.is_tiled:
            heads = torch.arange(rule.value_heads).view(rule.key_heads, -1).T.flatten()
            values, first = (
                (heads[:, None] * rule.value_size + torch.arange(rule.value_size)).flatten(),
                2 * rule.key_heads * rule.key_size,
            )
            orders = (torch.cat([torch.arange(first), first + values]), values, heads, heads, values)
            yield from zip((linear.name for linear in (*rule.projections, rule.output)), orders, strict=True)


def _reordered(delta: Delta, order: torch.Tensor) -> Delta:
    is_output = delta.layer.endswith("out_proj")
    return replace(delta, down=delta.down[:, order]) if is_output else replace(delta, up=delta.up[order])
