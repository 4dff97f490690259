"""GGUF files on our own decoder, with their weights as they are stored."""

from collections.abc import Iterator

import numpy as np
import torch
from transformers import PreTrainedConfig

from ...contracts.gguf.families import architecture_in
from ...contracts.gguf.header import Tensor
from ...contracts.gguf.tensors import ROPE_FACTORS, Target, targets_of
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...engine.decoder.decoder import Decoder
from ...engine.decoder.weights import Weights
from ...engine.placement import Placement
from ...engine.rope import Ropes
from ...kernels.cpu.jit import Array
from ...kernels.gguf_types import from_gguf
from ...kernels.projection import Stack
from .loading import decoder_for, load_model, reporting
from .weight_files import GGUF_DTYPES, gguf_header


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_model(_build, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, report: Report, capacity: int) -> Decoder:
    header, placement = gguf_header(spec.weights), Placement(config, spec.plan, spec.cache_folder)
    architecture, targets = architecture_in(header), targets_of(header)
    stacks: dict[str, Stack] = {}
    tensors: dict[str, torch.Tensor] = {}
    # The largest pass through memory while it is still empty.
    for stored in reporting(
        sorted(targets, key=lambda name: -header.tensors[name].nbytes), "Reading the weights", report
    ):
        tensor = header.tensors[stored]
        for target, rows in _rows_of(tensor, targets[stored]):
            if target.linear:
                stacks[target.linear.name] = _stack(rows, tensor, target, placement)
                continue
            values = _as_floats(rows, tensor).float().view(target.shape) - target.added
            values = values.neg().log() if target.name.endswith("A_log") else values  # the converter took -exp
            tensors[target.name] = values.to(placement.device_of(target.name).where)
    stacks.setdefault(architecture.output.name, stacks[architecture.embedding.name])
    factors = header.tensors.get(ROPE_FACTORS)
    divisors = _as_floats(_mapped(factors), factors).float() if factors else None
    weights, cache_bits = Weights(stacks, tensors), spec.memory_options.cache_bits
    return decoder_for(architecture, weights, Ropes(config, divisors), placement, capacity, cache_bits)


def _stack(rows: Array, tensor: Tensor, target: Target, placement: Placement) -> Stack:
    assert target.linear
    name, inputs, outputs, _ = target.linear
    if tensor.type.is_quantized:
        return [placement.put_quantized(name, from_gguf(rows, tensor.type.name, inputs))]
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
