"""Reads a GGUF file's tensors into our decoder's forms, with their values as they are stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import torch

from ...contracts.gguf.header import Header, Tensor
from ...contracts.gguf.tensors import Target
from ...engine.decoder.weights import Weights
from ...engine.placement import Placement
from ...kernels.cpu.jit import Array
from ...kernels.gguf_types import from_gguf
from ...kernels.projection import Stack
from .weight_files import GGUF_DTYPES


def read_weights(
    header: Header,
    targets: Mapping[str, list[Target]],
    placement: Placement,
    reporting: Callable[[list[str]], Iterable[str]] = iter,
) -> Weights:
    """The largest pass through memory first, while it is still empty."""
    stacks: dict[str, Stack] = {}
    tensors: dict[str, torch.Tensor] = {}
    for stored in reporting(sorted(targets, key=lambda name: -header.tensors[name].nbytes)):
        tensor = header.tensors[stored]
        for target, rows in _rows_of(tensor, targets[stored]):
            if target.linear:
                stacks[target.linear.name] = _stack(rows, tensor, target, placement)
                continue
            values = _as_floats(rows, tensor).float().view(target.shape) - target.added
            values = values.neg().log() if target.name.endswith("A_log") else values  # the converter took -exp
            tensors[target.name] = values.to(placement.device_of(target.name).where)
    return Weights(stacks, tensors)


def read_floats(tensor: Tensor) -> torch.Tensor:
    return _as_floats(_mapped(tensor), tensor).float()


def _stack(rows: Array, tensor: Tensor, target: Target, placement: Placement) -> Stack:
    assert target.linear
    name, inputs, outputs, _ = target.linear
    if tensor.type.is_quantized:
        return [placement.put_quantized(name, from_gguf(rows, tensor.type.name, inputs, placement.empty_for(name)))]
    return placement.put(name, _as_floats(rows, tensor).view(-1, outputs, inputs)).unbind()


def _rows_of(tensor: Tensor, targets: list[Target]) -> Iterator[tuple[Target, Array]]:
    """uint8 [outputs, bytes of a row], of all experts in turn. A row is quantized alone, so it moves as it is."""
    first = targets[0]
    outputs = [target.linear.outputs if target.linear else target.shape[-1] for target in targets]
    experts = int(np.prod(first.shape[: -2 if first.linear else -1]))
    parts = np.split(_mapped(tensor).reshape(experts, sum(outputs), -1), np.cumsum(outputs)[:-1], axis=1)
    for target, rows in zip(targets, parts, strict=True):
        width, heads = rows.shape[-1], target.permuted_heads
        yield target, (rows.reshape(heads, -1, 2, width).swapaxes(1, 2) if heads else rows).reshape(-1, width)


def _mapped(tensor: Tensor) -> Array:
    """Each tensor is mapped alone, so that its pages are let go with it."""
    return np.asarray(np.memmap(tensor.file, np.uint8, "c", tensor.offset, tensor.nbytes))


def _as_floats(rows: Array, tensor: Tensor) -> torch.Tensor:
    return torch.tensor(rows).view(GGUF_DTYPES[tensor.type.name])
