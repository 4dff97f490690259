"""These tests use the first GPU. Without one, the CPU plays it in 16 bits: in torch, or in Triton's interpreter."""

import os

import pytest
import torch

from modules.engine import placement
from modules.engine.decoder import decoder
from modules.loaders.checkpoints import from_pretrained

HAS_GPU = torch.cuda.is_available()


@pytest.fixture
def gpu(monkeypatch):
    if HAS_GPU:
        return torch.device("cuda:0")
    real, real_ops = placement.device_named, placement.Device.fastest_ops

    def played(name, config):
        dtype = config.dtype if config.dtype == torch.bfloat16 else torch.float16
        return placement.Device(torch.device("cpu"), dtype, is_gpu=True) if "cuda" in name else real(name, config)

    monkeypatch.setattr(placement, "device_named", played)
    monkeypatch.setattr(from_pretrained, "device_named", played)
    if os.environ.get("TRITON_INTERPRET") == "1":
        from modules.kernels.cuda import triton_ops

        monkeypatch.setattr(
            placement.Device, "fastest_ops", lambda it: triton_ops.TritonOps if it.is_gpu else real_ops(it)
        )
        # The interpreter takes milliseconds for each program, used or not.
        monkeypatch.setattr(triton_ops, "MAX_SPLITS", 2)
        monkeypatch.setattr(decoder, "GPU_BATCH_TOKENS", (1, 8, 48))
        monkeypatch.setattr(decoder.Decoder, "warm_up", lambda *_: None)
    return torch.device("cpu")
