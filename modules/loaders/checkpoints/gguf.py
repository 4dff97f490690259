"""GGUF files on our own engine, with their weights as they are stored."""

import numpy as np
import torch
from transformers import PreTrainedConfig

from ...contracts.gguf.families import EMBEDDING, ROPE_FACTORS, weights_of
from ...contracts.gguf.header import Tensor
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...engine.model.rope import divide_frequencies
from ...kernels.cpu.jit import Array
from ...kernels.gguf_types import from_gguf
from .meta_model import MetaModel, reporting
from .pretrained import Built, load_with
from .weight_files import GGUF_DTYPES, gguf_header


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_with(_build, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    header, meta_model = gguf_header(spec.weights), MetaModel(spec, config)
    weights = weights_of(header)
    # The largest pass through memory while it is still empty, and so a bias comes after its layer's weight.
    largest_first = sorted(weights, key=lambda stored: -header.tensors[stored].nbytes)
    for stored in reporting(largest_first, "Reading the weights", report):
        tensor, (name, shape, permuted_heads, added) = header.tensors[stored], weights[stored]
        rows = _unpermuted(_rows_of(tensor), permuted_heads)
        if not tensor.type.is_quantized:
            values = _as_floats(rows, tensor)
            meta_model.put_tensor(name, values.float() - added if added else values)
            continue
        layer = name.removesuffix(".weight")
        quantized = meta_model.placement.put_quantized(layer, from_gguf(rows, tensor.type.name, shape[1]))
        meta_model.put_quantized(layer, quantized)
        if stored == EMBEDDING and config.tie_word_embeddings:
            meta_model.put_quantized("lm_head", quantized)
    if factors := header.tensors.get(ROPE_FACTORS):
        divide_frequencies(meta_model.model, _as_floats(_rows_of(factors), factors))
    return meta_model.finish()


def _rows_of(tensor: Tensor) -> Array:
    """uint8 [outputs, bytes of a row]. Each tensor is mapped alone, so that its pages are let go with it."""
    mapped = np.memmap(tensor.file, np.uint8, "c", tensor.offset, tensor.nbytes)
    return np.asarray(mapped).reshape(tensor.shape[0], -1)


def _unpermuted(rows: Array, heads: int) -> Array:
    """A row is quantized alone, so rows move without being rounded again."""
    return rows.reshape(heads, -1, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape) if heads else rows


def _as_floats(rows: Array, tensor: Tensor) -> torch.Tensor:
    return torch.tensor(rows).view(GGUF_DTYPES[tensor.type.name]).view(tensor.shape)
