"""These tests use the first GPU. Without one, the CPU plays it in 16 bits, and Triton is interpreted."""

import pytest
import torch

from modules.engine.model import cuda_graphs, placement
from modules.kernels.cuda import dispatch
from modules.loaders.checkpoints import from_pretrained

HAS_GPU = torch.cuda.is_available()


@pytest.fixture
def gpu(monkeypatch):
    dispatch._best_matmul.cache_clear()
    if not HAS_GPU:
        real = placement.device_named

        def played(name, config):
            return (
                placement.Device(torch.device("cpu"), config.dtype if config.dtype == torch.bfloat16 else torch.float16)
                if "cuda" in name
                else real(name, config)
            )

        monkeypatch.setattr(placement, "device_named", played)
        monkeypatch.setattr(from_pretrained, "device_named", played)
        monkeypatch.setattr(cuda_graphs, "record", lambda step: step)
    yield torch.device("cuda:0" if HAS_GPU else "cpu")
    dispatch._best_matmul.cache_clear()
