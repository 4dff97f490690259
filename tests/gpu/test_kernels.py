import os
import subprocess
import sys
from functools import cache

import pytest
import torch

from modules.kernels import reference
from modules.kernels.cuda import dispatch
from modules.kernels.gguf_types import GGUF_TYPES, from_gguf
from modules.kernels.quantized import PLANE_WIDTHS, pack
from tests.support.files import ROOT
from tests.support.gguf_blocks import dense_of, random_rows
from tests.support.torch_models import relative_error


@pytest.mark.parametrize("bits", PLANE_WIDTHS)
def test_the_portable_matmul_in_16_bits(gpu, bits):
    assert dispatch.disagreement(reference.quantized_matmul, gpu, torch.float16, bits) < 0.003


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_a_gguf_weight_is_multiplied_in_16_bits(gpu, kind, monkeypatch):
    monkeypatch.setattr(dispatch, "_best_matmul", cache(lambda *_: broken))
    data, x = random_rows(kind, 768, 70), torch.randn(5, 768).half()
    matmul = dispatch.gpu_matmul(from_gguf(data, kind, 768).map(lambda part: part.to(gpu)), torch.float16)
    assert relative_error(matmul(x.to(gpu)).float().cpu(), x.float() @ dense_of(data, kind).T) < 0.003


def test_the_triton_kernel(gpu):
    """In a process of its own, because Triton chooses between compiling and interpreting when it is imported."""
    pytest.importorskip("triton", reason="Triton exists only for Linux")
    check = f"""
import torch
from modules.kernels.cuda import dispatch, triton_matmul
from modules.kernels.quantized import PLANE_WIDTHS
for triton_matmul.ENOUGH_PROGRAMS in (1, 1024):
    for bits in PLANE_WIDTHS:
        assert dispatch.disagreement(triton_matmul.quantized_matmul, torch.device("{gpu}"), torch.float16, bits) < 0.003
"""
    environment = os.environ | {"TRITON_INTERPRET": str(int(gpu.type == "cpu"))}
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, env=environment, check=True)


@pytest.mark.parametrize(("capability", "dtype", "planes"), [(75, "fp16", (4, 0)), (86, "bf16", (2, 1))])
def test_the_triton_kernel_compiles_for_real_gpus(capability, dtype, planes):
    triton = pytest.importorskip("triton", reason="Triton exists only for Linux")
    from triton.backends.compiler import GPUTarget

    from modules.kernels.cuda.triton_matmul import _matmul

    constants = dict(zip(_matmul.arg_names[10:], (*planes, 16, 32, 32), strict=True))
    types = [f"*{dtype}", "*i32", "*fp16", "*fp16", "*fp32", *["i32"] * 5, *["constexpr"] * 5]
    source = triton.compiler.ASTSource(_matmul, dict(zip(_matmul.arg_names, types, strict=True)), constants)
    assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]


def wrong(x, weight):
    return reference.quantized_matmul(x, weight) * 1.1


def broken(x, weight):
    raise RuntimeError("no compiler")


def not_a_number(x, weight):
    return reference.quantized_matmul(x, weight) * torch.nan


@pytest.mark.parametrize(("fast", "words"), [(wrong, "off by 10%"), (broken, "no compiler"), (not_a_number, "nan")])
def test_a_fast_kernel_that_fails_or_disagrees_is_replaced(gpu, fast, words, monkeypatch, capsys):
    monkeypatch.setattr(dispatch, "fast_matmul", lambda device: fast)
    codes = torch.ones(32, 32, dtype=torch.uint8)
    weight = pack(codes, torch.ones(1, 32), torch.zeros(1, 32), torch.zeros(32), 4).map(lambda part: part.to(gpu))
    matmul = dispatch.gpu_matmul(weight, torch.float16)
    assert matmul(torch.ones(1, 32, device=gpu).half()).tolist() == [[32] * 32]
    assert words in capsys.readouterr().err
