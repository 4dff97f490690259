"""How GPTQ, AWQ and compressed-tensors files store one layer. Bits and groups come from the tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch

from ...kernels.quantized import PLANE_WIDTHS, QuantizedWeight, pack

MAIN_TENSORS = ("qweight", "weight_packed")
OTHER_TENSORS = (
    *("qzeros", "zeros", "scales", "g_idx"),
    *("weight_scale", "weight_zero_point", "weight_shape", "weight_g_idx"),
)
# The field of a word that holds each of its eight AWQ outputs.
AWQ_FIELDS = (0, 4, 1, 5, 2, 6, 3, 7)

Tensors = Mapping[str, torch.Tensor]


class WrongShape(ValueError):
    """The tensors cannot belong to a layer of the size that the model has."""


@dataclass(frozen=True)
class StoredLayer:
    codes: torch.Tensor  # uint8 [inputs, outputs]
    scales: torch.Tensor  # [groups, outputs]
    zeros: torch.Tensor  # [groups, outputs]
    group_of: torch.Tensor  # [inputs], or one such row for each projection of a fused layer
    bits: int

    def split(self, widths: list[int]) -> list[Self]:
        """The projections that were fused into this layer."""
        if len(self.group_of) // len(self.codes) not in (1, len(widths)):
            raise WrongShape
        orders = self.group_of.view(-1, len(self.codes)).expand(len(widths), -1)
        parts = (tensor.split(widths, dim=1) for tensor in (self.codes, self.scales, self.zeros))
        return [
            replace(self, codes=codes, scales=scales, zeros=zeros, group_of=group_of)
            for codes, scales, zeros, group_of in zip(*parts, orders, strict=True)
        ]

    def pack(self) -> QuantizedWeight:
        return pack(self.codes, self.scales, self.zeros, self.group_of, self.bits)


def read_layer(tensors: Tensors, inputs: int, outputs: int, *, zeros_less_one: bool) -> StoredLayer:
    """`zeros_less_one` says that a GPTQ file is of the first version, where the tensors do not tell."""
    try:
        if "weight_packed" in tensors:
            layer = _compressed(tensors, inputs)
        elif tensors["qweight"].shape[1] * 8 == outputs and len(tensors["qweight"]) == inputs:
            layer = _awq(tensors, inputs)
        else:
            layer = _gptq(tensors, inputs, zeros_less_one)
    except (LookupError, TypeError, ZeroDivisionError) as error:  # a tensor is missing, empty or of another rank
        raise WrongShape from error
    consistent = (
        layer.codes.shape == (inputs, outputs)
        and layer.scales.shape == layer.zeros.shape == (*layer.scales.shape[:1], outputs)
        and layer.group_of.ndim == 1
        and len(layer.group_of) % inputs == 0 < len(layer.group_of)
        and 0 <= layer.group_of.min() <= layer.group_of.max() < len(layer.scales)
    )
    if not consistent:
        raise WrongShape
    return layer


def _gptq(tensors: Tensors, inputs: int, zeros_less_one: bool) -> StoredLayer:
    words, scales = tensors["qweight"], tensors["scales"]
    bits = _bits(len(words), inputs)
    if "qzeros" in tensors:
        if tensors["qzeros"].shape[1] * 32 != bits * words.shape[1]:
            raise WrongShape
        zeros = unpack_bits(tensors["qzeros"].T, bits).T.int()
        # A symmetric layer's zero is the middle code, which shows how it was stored.
        middle = 1 << (bits - 1)
        if (zeros == middle - 1).all() or (zeros_less_one and not (zeros == middle).all()):
            zeros = (zeros + 1) % (1 << bits)
    else:  # March 2023: one scale an output, and zeros that are already multiplied by it
        scales = scales.reshape(1, -1).float()
        zeros = (tensors["zeros"].reshape(1, -1) / scales).nan_to_num(0, 0, 0)
    group_of = tensors["g_idx"] if "g_idx" in tensors else _consecutive_groups(inputs, len(scales))
    return StoredLayer(unpack_bits(words, bits), scales, zeros, group_of, bits)


def _awq(tensors: Tensors, inputs: int) -> StoredLayer:
    def unpack_outputs(words: torch.Tensor) -> torch.Tensor:
        return torch.stack([(words >> 4 * field & 15).byte() for field in AWQ_FIELDS], dim=-1).flatten(1)

    scales = tensors["scales"]
    codes, zeros = unpack_outputs(tensors["qweight"]), unpack_outputs(tensors["qzeros"])
    return StoredLayer(codes, scales, zeros, _consecutive_groups(inputs, len(scales)), bits=4)


def _compressed(tensors: Tensors, inputs: int) -> StoredLayer:
    words, scales = tensors["weight_packed"].T, tensors["weight_scale"]
    bits = _bits(len(words), inputs)
    scales = scales.T if scales.ndim == 2 else scales.expand(1, words.shape[1])
    if "weight_zero_point" in tensors:
        zeros = unpack_bits(tensors["weight_zero_point"], bits)[: words.shape[1]].T
    else:
        zeros = torch.full_like(scales, 1 << (bits - 1))
    group_of = tensors.get("weight_g_idx")
    if group_of is None or group_of.min() < 0:  # -1 marks an order that was never filled in
        group_of = _consecutive_groups(inputs, len(scales))
    return StoredLayer(unpack_bits(words, bits)[:inputs], scales, zeros, group_of, bits)


def _bits(words: int, inputs: int) -> int:
    for bits in PLANE_WIDTHS:
        if words == -(-inputs * bits // 32):
            return bits
    raise WrongShape


def _consecutive_groups(inputs: int, groups: int) -> torch.Tensor:
    size = -(-inputs // groups)
    # Sizes are powers of two nearly always, and the last group is short where that does not divide.
    power_of_two = 1 << (size - 1).bit_length()
    if -(-inputs // power_of_two) == groups and (size % 32 or inputs % size):
        size = power_of_two
    return torch.arange(inputs) // size


def unpack_bits(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Read each column of int32 `words` as one little-endian stream of `bits`-wide values."""
    if words.dtype != torch.int32 or words.ndim != 2:
        raise WrongShape
    values = torch.empty((len(words) * 32 // bits, words.shape[1]), dtype=torch.uint8)
    scratch = torch.empty_like(words[::bits])  # fresh memory for each step would take longer than the work
    for index in range(min(32, len(values))):  # the pattern repeats every 32 values, or `bits` words
        word, shift = divmod(index * bits, 32)
        count, low_bits = len(values[index::32]), 32 - shift
        value = torch.bitwise_right_shift(words[word::bits][:count], shift, out=scratch[:count])
        if low_bits < bits:
            value = value & ((1 << low_bits) - 1) | words[word + 1 :: bits] << low_bits
        values[index::32] = value
    return values.bitwise_and_((1 << bits) - 1)
