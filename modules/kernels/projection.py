"""Linear layers that read the same input, side by side, as tables of panels for the kernels to walk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from .quantized import BLOCK, PANEL, QuantizedWeight

# A tensor is [outputs, inputs], in any type of float.
Weight = QuantizedWeight | torch.Tensor
# One layer: a weight for each expert, or one weight in which the experts' outputs follow each other.
Stack = Sequence[Weight]


class Run(NamedTuple):
    """Neighbouring layers that one kernel can multiply."""

    like: Weight
    column: int  # its first
    # int64 [experts, panels, 4]. Where each panel's codes, scales, zeros and subscales begin; or for floats, where its
    # rows begin and how many there are.
    panels: torch.Tensor
    orders: torch.Tensor  # int32 [experts, stored positions or 0]

    @property
    def blocks(self) -> int:
        return self.like.codes.shape[1] if isinstance(self.like, QuantizedWeight) else self.like.shape[1] // BLOCK


class Projection:
    """No weight is copied. Each layer's outputs begin at a whole panel."""

    def __init__(self, stacks: Sequence[Stack], biases: Sequence[torch.Tensor | None] = (), experts: int = 1) -> None:
        self.experts = experts
        self.inputs = inputs_of(stacks[0][0])
        self._stacks = [[_in_whole_blocks(weight) for weight in stack] for stack in stacks]
        self.widths = [sum(map(outputs_of, stack)) // experts for stack in stacks]
        *self.columns, self.width = accumulate(map(padded, self.widths), initial=0)
        self.bias: torch.Tensor | None = None  # float32 [experts, width]
        for column, width, bias in zip(self.columns, self.widths, biases, strict=False):
            if bias is not None:
                self.bias = bias.new_zeros(experts, self.width, dtype=torch.float32) if self.bias is None else self.bias
                self.bias[:, column : column + width] = bias.view(experts, width)

    def split(self, out: torch.Tensor) -> list[torch.Tensor]:
        return [out[:, column : column + width] for column, width in zip(self.columns, self.widths, strict=True)]

    def weights_of(self, expert: int) -> list[Weight]:
        return [_of_expert(stack, expert, self.experts) for stack in self._stacks]

    @cached_property
    def runs(self) -> list[Run]:
        runs = []
        for _, alike in groupby(zip(self._stacks, self.columns, strict=True), lambda pair: _reading(pair[0])):
            stacks, columns = zip(*alike, strict=True)
            first = stacks[0][0]
            device = first.codes.device if isinstance(first, QuantizedWeight) else first.device
            tables = [np.concatenate(list(map(_panels_of, stack))).reshape(self.experts, -1, 4) for stack in stacks]
            orders = _orders(stacks[0]).expand(self.experts, -1).contiguous().to(device)
            runs.append(Run(first, columns[0], torch.from_numpy(np.concatenate(tables, axis=1)).to(device), orders))
        return runs


def padded(width: int) -> int:
    return width + -width % PANEL


def inputs_of(weight: Weight) -> int:
    return weight.inputs if isinstance(weight, QuantizedWeight) else weight.shape[1]


def outputs_of(weight: Weight) -> int:
    return weight.outputs if isinstance(weight, QuantizedWeight) else len(weight)


def format_of(weight: Weight) -> object:
    """All the weights of a stack must have the same."""
    if isinstance(weight, torch.Tensor):
        return weight.dtype
    return weight.codes.shape[1:], weight.blocks_per_group, weight.encoding, len(weight.order)


def _reading(stack: Stack) -> object:
    return format_of(stack[0]), _orders(stack).numpy().tobytes()


def _orders(stack: Stack) -> torch.Tensor:
    orders = [weight.order for weight in stack if isinstance(weight, QuantizedWeight)]
    return torch.stack(orders).cpu() if orders else torch.empty((1, 0), dtype=torch.int32)


def _in_whole_blocks(weight: Weight) -> Weight:
    if isinstance(weight, QuantizedWeight):
        return weight
    if missing := -weight.shape[1] % BLOCK:
        return F.pad(weight, (0, missing))
    return weight.contiguous()


def _of_expert(stack: Stack, expert: int, experts: int) -> Weight:
    if len(stack) == experts:
        return stack[expert]
    if isinstance(whole := stack[0], torch.Tensor):
        return whole.chunk(experts)[expert]
    own = whole.map(lambda part: part.chunk(experts)[expert] if part.ndim > 1 else part)
    return replace(own, outputs=whole.outputs // experts)


def _panels_of(weight: Weight) -> np.ndarray:
    panel = np.arange(padded(outputs_of(weight)) // PANEL)
    if isinstance(weight, torch.Tensor):
        rows = np.minimum(PANEL, len(weight) - panel * PANEL)
        return np.stack([weight.data_ptr() + panel * PANEL * weight[0].nbytes, rows, rows, rows], axis=1)
    parts = (weight.codes, weight.scales, weight.zeros, weight.subscales)
    assert all(part.is_contiguous() for part in parts)
    return np.stack([part.data_ptr() + panel * (part.nbytes // len(panel)) for part in parts], axis=1)
