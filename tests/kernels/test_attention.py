from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from modules.contracts.architecture import GELU_TANH, SILU, Attention, Linear, Rotary
from modules.kernels.batch import Span
from modules.kernels.kv_format import PAGE_TOKENS, from_stored, to_stored
from modules.kernels.ops import Pool
from tests.support.kernels import numba_ops, ops_for_rows
from tests.support.torch_models import relative_error

HEADS, KEY_HEADS = 6, 2
SHAPES = [(16, 42), (8, 16)]


def attended(heads, pool, start, window, parents=None):
    """Stores the tokens from `start` on, and attends. Pages lie in reverse."""
    pages = np.arange(pool.keys.shape[1] // PAGE_TOKENS, dtype=np.int32)[::-1]
    ops = numba_ops(Span([0] * len(heads), start, np.stack([pages, pages]), parents=parents))
    queries, *others = heads.clone().split([HEADS, KEY_HEADS, KEY_HEADS], 1)
    ops.rope_and_store((queries, *others), Rotary(None, 0), ops.empty(2, 1), pool, False)
    attention = Attention((), Linear("", 0, 0), HEADS, KEY_HEADS, heads.shape[-1], 0.2, None, window)
    ops.attention(queries, pool, attention, torch.full((HEADS,), -torch.inf), out := torch.empty(queries.shape))
    ops.program.compile()()
    return out


def example(tokens, bits, size):
    """Each token's heads, and a cache that is full of what no kernel may use."""
    heads = torch.randn(tokens, HEADS + 2 * KEY_HEADS, size)
    heads[:, :HEADS] *= 3
    heads[0] = 0
    unwritten = to_stored(torch.zeros(2, KEY_HEADS, 12 * PAGE_TOKENS, size), bits)
    unwritten.view(torch.int8).fill_(-1)  # NaN
    return heads, Pool(*unwritten)


@pytest.mark.parametrize("window", [10_000, 100, 2])
@pytest.mark.parametrize(("bits", "size"), SHAPES)
def test_attention_matches_torch_and_is_the_same_in_any_chunks(bits, size, window):
    heads, pool = example(330, bits, size)
    queries, *written = heads.transpose(0, 1).split([HEADS, KEY_HEADS, KEY_HEADS])
    keys, values = (from_stored(to_stored(part, bits), torch.float32) for part in written)
    lag = torch.arange(330)[:, None] - torch.arange(330)
    visible = (lag >= 0) & (lag < window)
    expected = F.scaled_dot_product_attention(queries, keys, values, visible, scale=0.2, enable_gqa=True)

    chunks = pairwise([0, 1, 2, 7, 40, 63, 64, 65, 67, 200, 290, 291, 295, 330])
    in_chunks = torch.cat([attended(heads[start:end], pool, start, window) for start, end in chunks])
    assert relative_error(in_chunks, expected.transpose(0, 1)) < 1e-5
    assert torch.equal(in_chunks, attended(heads, pool, 0, window))


@pytest.mark.parametrize("past", [40, 61, 62, 64])
@pytest.mark.parametrize(("bits", "size"), SHAPES)
def test_each_branch_of_a_tree_is_computed_as_if_it_were_the_only_one(bits, size, past):
    heads, pool = example(past + 6, bits, size)
    attended(heads[:past], pool, 0, window=50)
    tree = attended(heads[past:], pool, past, 50, parents=[-1, 0, 1, 0, 1, 3])
    for branch in ([0, 1, 2], [0, 1, 4], [0, 3, 5]):
        assert torch.equal(tree[branch], attended(heads[past:][branch], pool, past, 50))


@pytest.mark.parametrize(
    ("curve", "expected_of"), [(SILU, F.silu), (GELU_TANH, lambda x: F.gelu(x, approximate="tanh"))]
)
def test_activations_match_torch_far_into_both_tails(curve, expected_of):
    gate = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e4, -90, 90, 1e4, torch.nan])])
    ops, ours = ops_for_rows(1), torch.empty(1, len(gate))
    ops.gate(gate[None, None], torch.full_like(ours, 2)[None], curve, ours[None])
    ops.program.compile()()
    assert torch.allclose(ours[0], 2 * expected_of(gate), rtol=1e-5, atol=1e-6, equal_nan=True)
