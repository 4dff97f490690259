"""One token's attention on the CPU, read straight from the cache (see cache_rows.py)."""

from typing import Any

import numba
import numpy as np
import torch

from .cache_rows import SCALE_BYTES
from .jit import Array, bits_of, kernel, widen


def attend(query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scaling: float) -> torch.Tensor:
    """float32 `query` [heads, size] over `keys` and `values` [key heads, tokens, size].

    Each head's tokens must be contiguous in memory.
    """
    return torch.from_numpy(_attend(query.contiguous().numpy(), bits_of(keys), bits_of(values), np.float32(scaling)))


@kernel()
def _scale_of(rows: Array, token: int) -> Any:
    return rows[token, -SCALE_BYTES:].view(np.float32)[0] if rows.itemsize == 1 else np.float32(1)


@kernel()
def _attend_head(query: Array, keys: Array, values: Array, scaling: np.float32, out: Array) -> None:
    scores = np.empty(len(keys), np.float32)
    for token in range(len(keys)):
        score = np.float32(0)
        for i in range(len(query)):
            score += query[i] * widen(keys[token, i])
        scores[token] = score * scaling * _scale_of(keys, token)

    highest, total = scores.max(), np.float32(0)
    out[:] = 0
    for token in range(len(values)):
        share = np.exp(scores[token] - highest)
        total += share
        share *= _scale_of(values, token)
        for i in range(len(out)):
            out[i] += share * widen(values[token, i])
    out /= total


@kernel(parallel=True)
def _attend(query: Array, keys: Array, values: Array, scaling: np.float32) -> Array:
    out = np.empty(query.shape, np.float32)
    heads_per_key = len(query) // len(keys)
    for head in numba.prange(len(query)):
        shared = np.int64(head) // heads_per_key
        # No copy is made; it tells the compiler that it may use vector loads.
        head_keys, head_values = np.ascontiguousarray(keys[shared]), np.ascontiguousarray(values[shared])
        _attend_head(query[head], head_keys, head_values, scaling, out[head])
    return out
