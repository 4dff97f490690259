"""Moves the bits of a file's blocks to their places in panels, for all the rows of a panel at once."""

from collections import Counter
from collections.abc import Sequence

import numba
import numpy as np
import torch

from ..quantized import PANEL
from .jit import Array, kernel


def moves_for(sources: Array) -> Array:
    """`sources` [elements, bits] says where in a block each bit comes from.

    A move is (element, word of the block, rotation, mask): bits that travel alike travel together.
    """
    masks = Counter[tuple[int, int, int]]()
    for (element, bit), source in np.ndenumerate(sources):
        masks[element, source // 32, (source - bit) % 32] += 1 << bit
    return np.array([(*move, mask) for move, mask in masks.items()], np.uint32).reshape(-1, 4)


def repack(data: Array, blocks: int, parts: Sequence[torch.Tensor], moves: tuple[Array, ...]) -> None:
    """Fills four `parts`, each laid out as [panels, blocks, elements, PANEL], from `data` [outputs, bytes]."""
    data = np.ascontiguousarray(data).view()
    data.flags.writeable = False  # as a mapped file is, so that one compiled kernel serves both
    arrays = (part.numpy().view(f"u{part.itemsize}") for part in parts)
    _repack(data, blocks, *(array.reshape(len(array), array[0].size) for array in arrays), moves)


@kernel(inline=True)
def _move(words: Array, moves: Array, part: Array, panel: int, block: int, blocks: int) -> None:
    first = block * (part.shape[1] // blocks)
    for move in range(len(moves)):
        start, word, rotation, mask = first + moves[move, 0] * PANEL, moves[move, 1], moves[move, 2], moves[move, 3]
        for column in range(PANEL):
            bits = words[word, column]
            part[panel, np.uint64(start + column)] |= (bits >> rotation | bits << (32 - rotation)) & mask


@kernel()
def _repack_panel(
    data: Array, panel: int, blocks: int, a: Array, b: Array, c: Array, d: Array, moves: tuple[Array, ...]
) -> None:
    rows, size = data[panel * PANEL : (panel + 1) * PANEL], data.shape[1] // blocks
    staged = np.zeros(((size + 3) // 4, 4 * PANEL), np.uint8)
    words = staged.view(np.uint32)
    a[panel] = b[panel] = c[panel] = d[panel] = 0
    for block in range(blocks):
        for byte in range(size):
            for column in range(len(rows)):
                staged[byte >> 2, 4 * column + (byte & 3)] = rows[column, np.uint64(block * size + byte)]
        _move(words, moves[0], a, panel, block, blocks)
        _move(words, moves[1], b, panel, block, blocks)
        _move(words, moves[2], c, panel, block, blocks)
        _move(words, moves[3], d, panel, block, blocks)


@kernel(parallel=True)
def _repack(data: Array, blocks: int, a: Array, b: Array, c: Array, d: Array, moves: tuple[Array, ...]) -> None:
    for panel in numba.prange(len(a)):
        _repack_panel(data, np.int64(panel), blocks, a, b, c, d, moves)
