"""Random weights in GGUF's quantized types."""

from functools import cache

import gguf
import numpy as np
import torch


def dense_of(data, kind):
    return torch.from_numpy(gguf.dequantize(data, gguf.GGMLQuantizationType[kind]))


@cache
def random_rows(kind, inputs, outputs):
    """Any bytes are a valid block, so they are drawn until the gguf package finds weights of a sane size in them."""
    size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    count = outputs * inputs // size
    blocks = np.random.default_rng(0).integers(256, size=(100 * count, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = dense_of(blocks, kind).abs().amax(1).numpy()
    return blocks[(largest > 0.5) & (largest < 16)][:count].reshape(outputs, inputs // size * block_bytes)
