"""How fast a device reads its memory, which bounds how fast a model writes."""

import time

import torch

SIZE_BYTES = 1 << 30


def read_bandwidth(device: torch.device) -> float:
    """Bytes a second, at best."""
    data, seconds = torch.ones(SIZE_BYTES // 4, device=device), []
    for _ in range(10):
        started = time.perf_counter()
        float(data.sum())
        seconds.append(time.perf_counter() - started)
    return SIZE_BYTES / min(seconds)
