"""Triton compiles for a GPU that is not here, and says how much shared memory each kernel would take on it."""

from types import SimpleNamespace

import pytest
import torch

from modules.contracts.plan import Plan
from modules.engine import placement
from modules.engine.decoder.decoder import Decoder
from tests.support.configurations import OWN_FAMILIES
from tests.support.torch_models import load, save_tiny

triton = pytest.importorskip("triton", reason="Triton exists only for Linux")

# The RTX 20 and 30 series.
SHARED_BYTES = {75: 64 << 10, 86: 99 << 10}
LARGEST_HEADS = {"head_dim": 256, "global_head_dim": 512, "hidden_size": 256, "intermediate_size": 256}


@pytest.mark.parametrize(
    ("capability", "family", "sizes"),
    [(86, "qwen3_5_moe_text", {}), pytest.param(75, "gemma4_text", LARGEST_HEADS, marks=pytest.mark.soak)],
)
def test_the_kernels_compile_for_small_gpus(gpu, capability, family, sizes, tmp_path, monkeypatch):
    if gpu.type == "cuda":
        pytest.skip("the other tests compile them for this GPU")
    from triton.backends.compiler import GPUTarget

    from modules.kernels.cuda.triton_ops import TritonOps

    target, needs = GPUTarget("cuda", capability, 32), {}
    driver = SimpleNamespace(
        get_current_device=lambda: capability, get_current_stream=id, get_current_target=lambda: target
    )

    def compile_only(_, kernel, grid, *operands, **options):
        needs[kernel.warmup(*operands, grid=grid, **options).metadata.shared] = kernel

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(TritonOps, "_launch", compile_only)
    monkeypatch.setattr(placement.Device, "fastest_ops", lambda _: TritonOps)
    monkeypatch.setattr(Decoder, "_check_gpu_kernels", lambda *_: None)
    folder = save_tiny(tmp_path, family, torch.float16, **OWN_FAMILIES[family] | sizes)
    plan = Plan(1024, ("cuda:0",) * OWN_FAMILIES[family]["num_hidden_layers"], "cuda:0", {}, {}, has_long_chunks=True)
    load(folder, plan=plan, precision="4-bit", cache_folder=tmp_path / "cache")
    assert max(needs) <= SHARED_BYTES[capability], needs[max(needs)]
