"""How fast a device reads its memory, which bounds how fast a model writes."""

import time

import torch

from modules.catalog.footprint import Footprint
from modules.contracts.architecture import MixtureOfExperts
from modules.contracts.gguf.families import OUTPUT
from modules.contracts.gguf.header import Header

SIZE_BYTES = 1 << 30


def read_bandwidth(device: torch.device) -> float:
    """Bytes a second, at best."""
    data, seconds = torch.ones(SIZE_BYTES // 4, device=device), []
    for _ in range(10):
        started = time.perf_counter()
        float(data.sum())
        seconds.append(time.perf_counter() - started)
    return SIZE_BYTES / min(seconds)


def bytes_for_a_token(model: Footprint, header: Header, context_tokens: int) -> float:
    """What a token of a GGUF file reads: the blocks, less the experts that it passes over; the output; the KV cache."""
    assert model.architecture
    parts = [branch.part for layer in model.architecture.layers for branch in layer.feed_forward]
    unused = max(
        (1 - part.used / part.router.outputs for part in parts if isinstance(part, MixtureOfExperts)), default=0
    )
    output = header.tensors.get(OUTPUT) or header.tensors["token_embd.weight"]
    in_window = min(context_tokens, model.architecture.window_tokens)
    cache = 2 * (sum(model.cached_values) * context_tokens + sum(model.sliding_values) * in_window)
    return sum(model.block_bytes) - unused * sum(model.expert_bytes) + output.nbytes + cache
