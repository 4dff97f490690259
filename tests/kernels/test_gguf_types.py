import gguf
import numpy as np
import pytest
import torch

from modules.kernels import reference
from modules.kernels.cpu.quantized_matmul import QuantizedMatmul
from modules.kernels.gguf_types import GGUF_TYPES, from_gguf
from tests.support.torch_models import relative_error

ACTIVATION_ERROR = 0.01


def dense_of(data, kind):
    return torch.from_numpy(gguf.dequantize(data, gguf.GGMLQuantizationType[kind]))


def random_rows(kind, inputs, outputs):
    """Any bytes are a valid block, so they are drawn until the gguf package finds weights of a sane size in them."""
    size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    count = outputs * inputs // size
    blocks = np.random.default_rng(0).integers(256, size=(100 * count, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = dense_of(blocks, kind).abs().amax(1).numpy()
    return blocks[(largest > 0.5) & (largest < 16)][:count].reshape(outputs, inputs // size * block_bytes)


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_a_weight_keeps_the_files_values_and_size(kind):
    data = random_rows(kind, 768, 64)
    assert from_gguf(data, kind, 768).nbytes == data.nbytes
    for rows in (data, data[::-1][5:42]):
        weight, dense = from_gguf(rows, kind, 768).map(torch.clone), dense_of(rows.copy(), kind)
        assert torch.equal(reference.dequantize(weight), dense)
        assert torch.equal(reference.dequantize_rows(weight, torch.tensor([36, 2, 36])), dense[[36, 2, 36]])


@pytest.mark.parametrize("kind", GGUF_TYPES)
def test_both_kernels_multiply_by_the_files_weight(kind):
    data, x = random_rows(kind, 768, 70), torch.randn(23, 768, generator=torch.Generator().manual_seed(0))
    weight, expected = from_gguf(data, kind, 768), x @ dense_of(data, kind).T
    matmul = QuantizedMatmul(weight)
    assert relative_error(reference.quantized_matmul(x, weight), expected) < 1e-5
    assert relative_error(matmul(x), expected) < ACTIVATION_ERROR
    for rows in range(1, 12):
        assert torch.equal(matmul(x[-rows:]), matmul(x)[-rows:])
