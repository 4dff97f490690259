"""The one format in which low-bit weights are held, whatever file they came from.

    weight[output, input] = scale[group, output] * (code[input, output] - zero[group, output])

GGUF's types vary this, as their `Encoding` says.

Outputs are stored in panels of 32 and inputs in blocks of 32, so that a matmul reads memory
front to back. A 32-bit word holds parts of four neighbouring inputs, one in each byte, which is
what processors' dot-product instructions take. The layout is the same on every machine.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F

PANEL = 32
BLOCK = 32
QUADS = BLOCK // 4
SUPER_BLOCK = 256
TENSORS = ("codes", "scales", "zeros", "subscales", "order")

# A code is cut into planes whose widths divide a byte, lowest bits first.
PLANE_WIDTHS = {2: (2,), 3: (2, 1), 4: (4,), 5: (4, 1), 6: (4, 2), 8: (4, 4)}


class Field(NamedTuple):
    """Where one plane of four neighbouring inputs lies within a block."""

    word: int
    shift: int
    mask: int
    lowest_bit: int


def fields(bits: int, quad: int) -> Iterator[Field]:
    lowest_bit = 0
    for width in PLANE_WIDTHS[bits]:
        word, shift = divmod(quad * width, 8)
        yield Field(lowest_bit + word, shift, (1 << width) - 1, lowest_bit)
        lowest_bit += width


class Encoding(NamedTuple):
    """How codes become weights: scale * subscale * (table[code] - zero) + minimum * subminimum.

    The default is the formula above. Whatever a type lacks is left out.
    """

    # The zero of every group. With None, each has its own in `zeros`.
    zero: int | None = None
    # `zeros` holds the minimums.
    has_minimum: bool = False
    # The scales are bytes, which stand for 2 ** (byte - 128).
    has_exponents: bool = False
    # The 16 unsigned bytes that 4-bit codes stand for.
    table: tuple[int, ...] = ()
    # A group is a super-block, and each `subgroup` inputs in it have a small integer scale, less `subscale_zero`.
    subscale_bits: int = 0
    subscale_zero: int = 0
    subgroup: int = BLOCK


PLAIN = Encoding()
NO_SUBSCALES = torch.empty(0, dtype=torch.uint8)


@dataclass(frozen=True)
class QuantizedWeight:
    codes: torch.Tensor  # uint8 [panels, blocks, bits, PANEL, 4]
    scales: torch.Tensor  # float16 [panels, groups, PANEL]
    zeros: torch.Tensor  # float16 [panels, groups or 0, PANEL]
    # The input at each stored position, with `inputs` for padding. Empty if they are the same.
    order: torch.Tensor
    blocks_per_group: int
    inputs: int
    outputs: int
    # uint8 [panels, groups, bytes, PANEL]: a group's subscales, then its subminimums, in planes.
    # They fill the lowest bits of all of a plane's bytes first, then the bits above.
    subscales: torch.Tensor = NO_SUBSCALES
    encoding: Encoding = PLAIN

    @property
    def bits(self) -> int:
        return self.codes.shape[2]

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in TENSORS)

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        return replace(self, **{name: change(getattr(self, name)) for name in TENSORS})  # type: ignore[arg-type]

    def in_stored_order(self, x: torch.Tensor) -> torch.Tensor:
        return F.pad(x, (0, 1))[:, self.order] if len(self.order) else x


def pack(
    codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor, group_of: torch.Tensor, bits: int
) -> QuantizedWeight:
    """Pack uint8 `codes` [inputs, outputs], with `scales` and `zeros` [groups, outputs].

    `group_of` [inputs] may put any input in any group, as act-order files do.
    """
    inputs, outputs = codes.shape
    order, blocks_per_group = _order_by_group(group_of)
    if torch.equal(order, torch.arange(inputs)):
        order = order[:0].clone()
    else:
        codes = codes[order.clamp(max=inputs - 1)]

    quads = _in_panels(codes).unflatten(1, (-1, QUADS, 4))  # [panels, blocks, QUADS, 4, PANEL]
    words = torch.zeros((*quads.shape[:2], bits, 4, PANEL), dtype=torch.uint8)
    plane = torch.empty_like(words[:, :, 0])
    for quad in range(QUADS):
        for field in fields(bits, quad):
            torch.bitwise_right_shift(quads[:, :, quad], field.lowest_bit, out=plane)
            words[:, :, field.word] |= plane.bitwise_and_(field.mask).bitwise_left_shift_(field.shift)
    return QuantizedWeight(
        codes=words.transpose(3, 4).contiguous(),
        scales=_in_panels(scales.half()).contiguous(),
        zeros=_in_panels(zeros.half()).contiguous(),
        order=order.int(),
        blocks_per_group=blocks_per_group,
        inputs=inputs,
        outputs=outputs,
    )


def _order_by_group(group_of: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Bring each group's inputs together, and pad the groups to the same whole number of blocks."""
    inputs = len(group_of)
    groups, members = group_of.long().sort(stable=True)
    sizes = groups.bincount()
    blocks_per_group = -(-int(sizes.max()) // BLOCK)
    first_member = sizes.cumsum(0) - sizes
    positions = groups * blocks_per_group * BLOCK + torch.arange(inputs) - first_member[groups]
    order = torch.full(((int(positions[-1]) // BLOCK + 1) * BLOCK,), inputs)
    order[positions] = members
    return order, blocks_per_group


def _in_panels(matrix: torch.Tensor) -> torch.Tensor:
    """[rows, outputs] as [panels, rows, PANEL]."""
    if missing := -matrix.shape[1] % PANEL:
        matrix = F.pad(matrix, (0, missing))
    return torch.unflatten(matrix, 1, (-1, PANEL)).transpose(0, 1)
