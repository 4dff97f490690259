import numpy as np
import pytest
import torch
import torch.nn.functional as F

from modules.contracts.architecture import GELU_TANH, SILU, Attention, Linear, Rotary
from modules.kernels.batch import Span
from modules.kernels.cpu.attention import MIN_SPLIT_TOKENS
from modules.kernels.cpu.numba_ops import MAX_SPLITS
from modules.kernels.kv_format import PAGE_TOKENS, from_stored, to_stored
from modules.kernels.ops import Pool
from tests.support.kernels import numba_ops, ops_for_rows
from tests.support.torch_models import relative_error

HEADS, KEY_HEADS, TOKENS = 6, 2, 5
# The new tokens lie on both sides of a page's end, and of the length at which every split is full.
START = MAX_SPLITS * MIN_SPLIT_TOKENS - 2
SHAPES = [(16, 42), (8, 16)]


def ops_for(tokens, start):
    pages = np.arange(-(-(start + tokens) // PAGE_TOKENS), dtype=np.int32)
    return numba_ops(Span([0] * tokens, start, np.stack([pages, pages])))


def attended(queries, keys, values, start, window):
    ops, out = ops_for(len(queries), start), torch.empty_like(queries)
    attention = Attention((), Linear("", 0, 0), HEADS, KEY_HEADS, queries.shape[-1], 0.2, None, window)
    ops.attention(queries, Pool(keys, values), attention, torch.full((HEADS,), -torch.inf), out)
    ops.program.compile()()
    return out


def example(tokens, start, bits, size, window):
    """The operands, and torch's result. The slots after the newest token hold what no kernel may read."""
    queries, end = 3 * torch.randn(tokens, HEADS, size), start + tokens
    written = torch.cat([torch.randn(2, KEY_HEADS, end, size), torch.full((2, KEY_HEADS, 50, size), torch.nan)], dim=2)
    stored, slots, own = to_stored(written, bits), torch.arange(end), torch.arange(start, end)[:, None]
    wide, visible = from_stored(stored[:, :, :end], torch.float32), (slots <= own) & (slots > own - window)
    expected = F.scaled_dot_product_attention(queries.transpose(0, 1), *wide, visible, scale=0.2, enable_gqa=True)
    return queries, *stored, expected.transpose(0, 1)


@pytest.mark.parametrize("window", [10_000, 700, 2])
@pytest.mark.parametrize(("bits", "size"), SHAPES)
def test_attention_matches_torch_and_is_the_same_a_token_at_a_time(bits, size, window):
    queries, keys, values, expected = example(TOKENS, START, bits, size, window)
    together = attended(queries, keys, values, START, window)
    assert relative_error(together, expected) < 1e-5
    alone = [attended(queries[token : token + 1], keys, values, START + token, window) for token in range(TOKENS)]
    assert torch.equal(torch.cat(alone), together)


@pytest.mark.parametrize("window", [10_000, 100, 2])
@pytest.mark.parametrize(("tokens", "start"), [(33, 0), (128, 64), (150, 301)])
@pytest.mark.parametrize(("bits", "size"), SHAPES)
def test_attention_for_a_prompt_matches_torch(bits, size, tokens, start, window):
    *operands, expected = example(tokens, start, bits, size, window)
    assert relative_error(attended(*operands, start, window), expected) < 1e-5


@pytest.mark.parametrize(("bits", "size"), SHAPES)
def test_the_kernel_stores_what_torch_would(bits, size):
    heads = torch.randn(TOKENS, HEADS + 2 * KEY_HEADS, size)
    heads[0] = 0
    keys, values = (to_stored(torch.zeros(KEY_HEADS, 9, size), bits) for _ in range(2))
    ops, no_turn = ops_for(TOKENS, 3), torch.tensor([[1.0], [0.0]]).repeat(TOKENS, 1, 8)
    ops.rope_and_store(
        heads.split([HEADS, KEY_HEADS, KEY_HEADS], 1), Rotary(None, 16), no_turn, Pool(keys, values), False
    )
    ops.program.compile()()

    expected = from_stored(to_stored(heads[:, HEADS:].transpose(0, 1), bits), torch.float32)
    assert torch.allclose(from_stored(torch.cat([keys, values])[:, 3:8], torch.float32), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("curve", "expected_of"), [(SILU, F.silu), (GELU_TANH, lambda x: F.gelu(x, approximate="tanh"))]
)
def test_activations_match_torch_far_into_both_tails(curve, expected_of):
    gate = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e4, -90, 90, 1e4, torch.nan])])
    ops, ours = ops_for_rows(1), torch.empty(1, len(gate))
    ops.gate(gate[None, None], torch.full_like(ours, 2)[None], curve, ours[None])
    ops.program.compile()()
    assert torch.allclose(ours[0], 2 * expected_of(gate), rtol=1e-5, atol=1e-6, equal_nan=True)
