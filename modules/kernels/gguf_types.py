"""GGUF's quantized types, as data. A weight is converted by moving its bits, so it keeps its values and its size."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from .cpu.jit import Array
from .cpu.repack import moves_for, repack
from .quantized import BLOCK, PANEL, PLANE_WIDTHS, QUADS, Encoding, QuantizedWeight, fields


class GgufType(NamedTuple):
    """Each array is [values, bits]: where in a block of the file each bit of each value lies, lowest first."""

    encoding: Encoding
    codes: Array
    scale: Array
    minimum: Array = np.empty((0, 16), int)
    subscales: Array = np.empty((0, 0), int)

    @property
    def block_bytes(self) -> int:
        return sum(part.size for part in (self.codes, self.scale, self.minimum, self.subscales)) // 8


def _plane(byte: int, count: int, width: int, run: int = 1) -> Array:
    """`run` values lie in the lowest bits of as many bytes, the next `run` in the bits above, and so on."""
    turn, lane = np.divmod(np.arange(count), run)
    row, shift = np.divmod(turn * width, 8)
    lowest_bits: Array = 8 * (byte + row * run + lane) + shift
    return lowest_bits[:, None] + np.arange(width)


def _planes(*low_to_high: Array) -> Array:
    return np.hstack(low_to_high)


def _half(byte: int) -> Array:
    return _plane(byte, 1, 16)


def _nibbles(byte: int, count: int = 32) -> Array:
    return _plane(byte, count, 4, 16)


def _k_subscales() -> Array:
    """Q4_K's and Q5_K's 8 scales and 8 minimums. The first four of each lend their top bits to the last four."""
    first, last = _plane(4, 8, 8), _plane(12, 8, 4, 4)
    return np.vstack([rows for i in (0, 4) for rows in (first[i : i + 4, :6], _planes(last, first[:, 6:])[i : i + 4])])


def _table(*values: int) -> Encoding:
    return Encoding(zero=-min(values), table=tuple(value - min(values) for value in values))


_WITH_MINIMUM = Encoding(zero=0, has_minimum=True)
_K = _WITH_MINIMUM._replace(subscale_bits=6)
_IQ4 = _table(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FP4 = _table(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)

GGUF_TYPES = {
    "Q4_0": GgufType(Encoding(zero=8), _nibbles(2), _half(0)),
    "Q4_1": GgufType(_WITH_MINIMUM, _nibbles(4), _half(0), _half(2)),
    "Q5_0": GgufType(Encoding(zero=16), _planes(_nibbles(6), _plane(2, 32, 1)), _half(0)),
    "Q5_1": GgufType(_WITH_MINIMUM, _planes(_nibbles(8), _plane(4, 32, 1)), _half(0), _half(2)),
    "Q8_0": GgufType(Encoding(zero=128), _plane(2, 32, 8), _half(0)),
    "Q2_K": GgufType(
        _WITH_MINIMUM._replace(subscale_bits=4, subgroup=16),
        _plane(16, 256, 2, 32),
        _half(80),
        _half(82),
        _plane(0, 32, 4, 16),
    ),
    "Q3_K": GgufType(
        Encoding(zero=4, subscale_bits=6, subscale_zero=32, subgroup=16),
        _planes(_plane(32, 256, 2, 32), _plane(0, 256, 1, 32)),
        _half(108),
        subscales=_planes(_plane(96, 16, 4, 8), _plane(104, 16, 2, 4)),
    ),
    "Q4_K": GgufType(_K, _plane(16, 256, 4, 32), _half(0), _half(2), _k_subscales()),
    "Q5_K": GgufType(_K, _planes(_plane(48, 256, 4, 32), _plane(16, 256, 1, 32)), _half(0), _half(2), _k_subscales()),
    "Q6_K": GgufType(
        Encoding(zero=32, subscale_bits=8, subscale_zero=128, subgroup=16),
        _planes(_plane(0, 256, 4, 64), _plane(128, 256, 2, 32)),
        _half(208),
        subscales=_plane(192, 16, 8),
    ),
    "IQ4_NL": GgufType(_IQ4, _nibbles(2), _half(0)),
    "IQ4_XS": GgufType(
        _IQ4._replace(subscale_bits=6, subscale_zero=32),
        _nibbles(8, 256),
        _half(0),
        subscales=_planes(_plane(4, 8, 4), _plane(2, 8, 2)),
    ),
    "MXFP4": GgufType(_FP4._replace(has_exponents=True), _nibbles(1), _plane(0, 1, 8)),
}

# As safetensors have it, with each block's exponent put before it: neighbouring codes share a byte.
MXFP4_IN_PAIRS = "MXFP4 in pairs"
_LAYOUTS = GGUF_TYPES | {MXFP4_IN_PAIRS: GGUF_TYPES["MXFP4"]._replace(codes=_plane(1, 32, 4))}


# Takes a shape and a dtype, as torch.empty does.
Empty = Callable[..., torch.Tensor]


def from_gguf(data: Array, kind: str, inputs: int, empty: Empty = torch.empty) -> QuantizedWeight:
    """`data` is uint8 [outputs, bytes of a row], and `kind` is one of GGUF_TYPES."""
    if kind not in _LAYOUTS:
        raise ValueError(f"There is no kernel for {kind} weights, only for {', '.join(GGUF_TYPES)}.")
    source = _LAYOUTS[kind]
    encoding, (group_size, bits) = source.encoding, source.codes.shape
    groups, rest = divmod(inputs, group_size)
    if rest or data.dtype != np.uint8 or data.shape[1:] != (groups * source.block_bytes,):
        raise ValueError(f"{data.dtype} {list(data.shape)} is not the bytes of {kind} rows with {inputs} inputs.")

    panels = -(-len(data) // PANEL)
    codes = empty((panels, inputs // BLOCK, bits, PANEL, 4), dtype=torch.uint8)
    scales = empty((panels, groups, PANEL), dtype=torch.uint8 if encoding.has_exponents else torch.float16)
    zeros = empty((panels, groups * len(source.minimum), PANEL), dtype=torch.float16)
    subscales = empty((panels, groups, source.subscales.size // 8, PANEL), dtype=torch.uint8)
    repack(data, groups, (codes.view(torch.int32), scales, zeros, subscales), _moves(kind))

    # The file's whole bytes are signed, and ours count from 128: the top bit of the high plane flips.
    for part, width in ((codes, bits), (subscales, encoding.subscale_bits)):
        if width == 8:
            part.chunk(2, dim=2)[1].bitwise_xor_(0x88)
    if encoding.subscale_bits:  # these types subtract their minimums
        zeros.neg_()
    order = torch.empty(0, dtype=torch.int32)
    return QuantizedWeight(codes, scales, zeros, order, group_size // BLOCK, inputs, len(data), subscales, encoding)


@cache
def _moves(kind: str) -> tuple[Array, ...]:
    source = _LAYOUTS[kind]
    return tuple(map(moves_for, (_as_words(source.codes), source.scale, source.minimum, _as_bytes(source.subscales))))


def _as_words(codes: Array) -> Array:
    """[words, 32]: the bits of `codes` in the order of `QuantizedWeight.codes`."""
    bits = codes.shape[1]
    quads = codes.reshape(-1, QUADS, 4, bits)
    words = np.empty((len(quads), bits, 4, 8), int)
    for quad in range(QUADS):
        for word, shift, mask, lowest_bit in fields(bits, quad):
            width = mask.bit_length()
            words[:, word, :, shift : shift + width] = quads[:, quad, :, lowest_bit : lowest_bit + width]
    return words.reshape(-1, 32)


def _as_bytes(subscales: Array) -> Array:
    """[bytes, 8]: the bits of `subscales` in the order of `QuantizedWeight.subscales`."""
    if not subscales.size:
        return subscales
    widths = PLANE_WIDTHS[subscales.shape[1]]
    planes = np.hsplit(subscales, np.cumsum(widths)[:-1])
    return np.vstack([np.hstack(np.vsplit(plane, 8 // plane.shape[1])) for plane in planes])
