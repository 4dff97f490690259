"""These tests use the first card. Without one, the CPU plays it in 16 bits, and Triton is interpreted."""

import pytest
import torch

from modules.engine.model import cuda_graphs as graphs
from modules.engine.model import placement
from modules.kernels.cuda import dispatch as card_kernels
from modules.loaders.checkpoints import from_pretrained as stock

HAS_CARD = torch.cuda.is_available()


@pytest.fixture
def card(monkeypatch):
    card_kernels._best_matmul.cache_clear()
    if not HAS_CARD:
        real = placement.device_named

        def played(name, config):
            return (
                placement.Device(torch.device("cpu"), config.dtype if config.dtype == torch.bfloat16 else torch.float16)
                if "cuda" in name
                else real(name, config)
            )

        monkeypatch.setattr(placement, "device_named", played)
        monkeypatch.setattr(stock, "device_named", played)
        monkeypatch.setattr(graphs, "record", lambda step: step)
    yield torch.device("cuda:0" if HAS_CARD else "cpu")
    card_kernels._best_matmul.cache_clear()
