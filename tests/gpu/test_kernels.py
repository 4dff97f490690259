import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from modules.engine import placement
from modules.engine.fallback import matmul as fallback
from modules.kernels import reference
from modules.kernels.batch import Batch, Span
from modules.kernels.cpu.numba_ops import NumbaOps
from modules.kernels.gguf_types import GGUF_TYPES, from_gguf
from modules.kernels.program import Program, Scratch
from modules.kernels.projection import Projection
from modules.kernels.quantized import PLANE_WIDTHS, pack
from modules.kernels.torch_ops import TorchOps
from tests.support.files import ROOT
from tests.support.gguf_blocks import random_rows
from tests.support.torch_models import relative_error


def weight_of(kind):
    """Of an awkward size, and in act-order if it can be."""
    if kind in GGUF_TYPES:
        return from_gguf(random_rows(kind, 768, 70), kind, 768)
    random, (inputs, outputs, group) = torch.Generator().manual_seed(0), (608, 70, 64)
    codes = torch.randint(1 << kind, (inputs, outputs), generator=random, dtype=torch.uint8)
    scales, zeros = torch.rand(2, -(-inputs // group), outputs, generator=random)
    return pack(
        codes, scales / (1 << kind), zeros * (1 << kind), torch.randperm(inputs, generator=random) // group, kind
    )


def device_of(gpu):
    return placement.Device(gpu, torch.float16, is_gpu=True)


@pytest.mark.parametrize("kind", [*PLANE_WIDTHS, *GGUF_TYPES])
def test_each_format_is_multiplied_and_looked_up(gpu, kind):
    weight = weight_of(kind)
    projection, dense = Projection([[weight.map(lambda part: part.to(gpu))]]), reference.dequantize(weight)
    for capacity, rows in ((1, 1), (32, 5), *[(256, 70), (1024, 300)] * (gpu.type == "cuda")):
        batch, tokens, x = (
            Batch(capacity, 1, 0, gpu),
            [69 - row % 70 for row in range(rows)],
            torch.randn(capacity, weight.inputs),
        )
        batch.fill([Span(tokens, 0, np.empty((2, 0), np.int32))])
        ops = device_of(gpu).fastest_ops()(batch, Program(), Scratch(gpu), torch.float16)
        ops.matmul(x.to(gpu), projection, out := ops.empty(70))
        ops.embed(projection, 2.0, looked_up := ops.empty(weight.inputs))
        ops.program.compile()()
        assert relative_error(out[:rows].cpu(), x[:rows] @ dense.T) < 0.003
        assert relative_error(looked_up[:rows].cpu(), 2 * dense[tokens]) < 1e-5


@pytest.mark.parametrize("kind", [*PLANE_WIDTHS, *GGUF_TYPES])
def test_the_cpu_looks_each_format_up_too(kind):
    weight, tokens, cpu = weight_of(kind), [69, 0, 33, 31, 33], torch.device("cpu")
    (batch := Batch(8, 1, 0, cpu)).fill([Span(tokens, 0, np.empty((2, 0), np.int32))])
    ops = NumbaOps(batch, Program(), Scratch(cpu), torch.float32)
    ops.embed(Projection([[weight]]), 2.0, out := ops.empty(weight.inputs))
    ops.program.compile()()
    assert relative_error(out[:5], 2 * reference.dequantize(weight)[tokens]) < 1e-6


@pytest.mark.parametrize(
    "chosen",
    [
        "each_format_is and (Q4_K or [3]) or each_family and gpt_oss",
        pytest.param("each_format_is or each_family or 8_bit_cache or quantized_layers", marks=pytest.mark.soak),
    ],
    ids=["a few", "all"],
)
def test_the_triton_kernels_in_the_interpreter(gpu, chosen):
    """In a process of its own, because Triton chooses between compiling and interpreting when it is imported."""
    pytest.importorskip("triton", reason="Triton exists only for Linux")
    if gpu.type == "cuda":
        pytest.skip("the other tests run them on the GPU")
    command = [sys.executable, "-m", "pytest", "--confcutdir", "tests/gpu", "tests/gpu", "-k", chosen]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def wrong(self, x):
    return reference.quantized_matmul(x, self._weight) * 1.1


def broken(self, x):
    raise RuntimeError("no compiler")


def not_a_number(self, x):
    return wrong(self, x) * torch.nan


@pytest.mark.parametrize(("fast", "words"), [(wrong, "off by 10%"), (broken, "no compiler"), (not_a_number, "nan")])
def test_a_layer_in_transformers_replaces_a_fast_kernel_that_fails(gpu, fast, words, monkeypatch, capsys):
    monkeypatch.setattr(placement.Device, "fastest_ops", lambda device: type("Fast", (TorchOps,), {}))
    monkeypatch.setattr(fallback._GpuMatmul, "_fast", fast)
    codes = torch.ones(32, 32, dtype=torch.uint8)
    weight = pack(codes, torch.ones(1, 32), torch.zeros(1, 32), torch.zeros(32), 4).map(lambda part: part.to(gpu))
    matmul = fallback.Matmuls().for_weight(weight, device_of(gpu))
    assert matmul(torch.ones(1, 32, device=gpu).half()).tolist() == [[32] * 32]
    assert words in capsys.readouterr().err
