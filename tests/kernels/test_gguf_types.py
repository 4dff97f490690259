import numpy as np
import pytest
import torch

from modules.kernels import reference
from modules.kernels.cpu import precompile
from modules.kernels.cpu.linear import CpuMatmul
from modules.kernels.gguf_types import GGUF_TYPES, from_gguf
from modules.kernels.projection import Projection
from tests.support.gguf_blocks import dense_of, random_rows
from tests.support.kernels import multiplied
from tests.support.torch_models import relative_error

ACTIVATION_ERROR = 0.01


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_a_weight_keeps_the_files_values_and_size(kind):
    data = random_rows(kind, 768, 70)[:64]
    assert from_gguf(data, kind, 768).nbytes == data.nbytes
    for rows in (data, data[::-1][5:42]):
        weight, dense = from_gguf(rows, kind, 768).map(torch.clone), dense_of(rows.copy(), kind)
        assert torch.equal(reference.dequantize(weight), dense)
        assert torch.equal(reference.dequantize_rows(weight, torch.tensor([36, 2, 36])), dense[[36, 2, 36]])


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_both_kernels_multiply_by_the_files_weight(kind):
    data, x = random_rows(kind, 768, 70), torch.randn(23, 768, generator=torch.Generator().manual_seed(0))
    weight, expected = from_gguf(data, kind, 768), x @ dense_of(data, kind).T
    matmul = CpuMatmul(weight)
    assert relative_error(reference.quantized_matmul(x, weight), expected) < 1e-5
    assert relative_error(matmul(x), expected) < ACTIVATION_ERROR
    for rows in range(1, 12):
        assert torch.equal(matmul(x[-rows:]), matmul(x)[-rows:])


@pytest.mark.parametrize("kind", ["Q4_K", "Q6_K"])
def test_an_outlier_coarsens_no_more_than_its_own_block(kind):
    data, x = random_rows(kind, 768, 70), torch.randn(23, 768, generator=torch.Generator().manual_seed(0))
    x[:, 5::256] = 20
    actual = CpuMatmul(from_gguf(data, kind, 768))(x)
    assert relative_error(actual, x @ dense_of(data, kind).T) < ACTIVATION_ERROR * 1.5


@pytest.mark.parametrize("kind", GGUF_TYPES)
@pytest.mark.parametrize("is_lowest", [False, True])
def test_the_largest_codes_and_activations_do_not_overflow(kind, is_lowest):
    source = GGUF_TYPES[kind]
    largest = np.argmax(source.encoding.table) if source.encoding.table else 127 if kind == "Q8_0" else 255
    if is_lowest:
        largest = np.argmin(source.encoding.table) if source.encoding.table else 128 if kind == "Q8_0" else 0
    bits = np.unpackbits(random_rows(kind, 768, 70).reshape(-1, source.block_bytes), axis=1, bitorder="little")
    bits[:, source.codes] = largest >> np.arange(source.codes.shape[1]) & 1
    data, x = np.packbits(bits, bitorder="little").reshape(70, -1), torch.tensor([[1.0], [-1.0]]).expand(2, 768)
    assert relative_error(CpuMatmul(from_gguf(data, kind, 768))(x), x @ dense_of(data, kind).T) < 1e-5


@pytest.mark.parametrize(
    ("first", "second", "runs"), [("Q4_K", "Q4_K", 1), ("Q4_K", "IQ4_XS", 2), ("Q4_0", "IQ4_NL", 2)]
)
def test_only_weights_of_one_type_are_multiplied_as_one(first, second, runs):
    weights = [
        from_gguf(random_rows(kind, 768, 70)[rows], kind, 768)
        for kind, rows in ((first, slice(32)), (second, slice(32, 70)))
    ]
    projection, x = Projection([[weight] for weight in weights]), torch.randn(5, 768)
    assert len(projection.runs) == runs
    assert all(map(torch.equal, multiplied(x, projection), (CpuMatmul(weight)(x) for weight in weights), strict=False))


@pytest.mark.parametrize(
    ("kind", "inputs", "words"),
    [("IQ1_S", 768, "no kernel for IQ1_S"), ("Q4_K", 512, "512 inputs"), ("Q4_K", 800, "800"), ("Q6_K", 768, "Q6_K")],
)
def test_bytes_that_are_not_such_a_weight_are_refused(kind, inputs, words):
    with pytest.raises(ValueError, match=words):
        from_gguf(random_rows("Q4_K", 768, 70), kind, inputs)


def test_a_type_is_precompiled_by_its_name(monkeypatch):
    used = []
    monkeypatch.setattr(precompile, "CpuMatmul", lambda weight: used.append(weight) or CpuMatmul(weight))
    precompile._use_once("matmul-Q6_K")
    assert [weight.encoding for weight in used] == [GGUF_TYPES["Q6_K"].encoding]
