"""The operations of one device on one batch, in the terms of an `Architecture`. Each returns its result's buffer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...contracts.architecture import Activation, Linear, Norm, Rotary
from ...kernels.ops import Ops, Routes
from ..rope import Ropes
from .weights import Weights


class Operations:
    def __init__(self, ops: Ops, weights: Weights, ropes: Ropes) -> None:
        self.ops, self.weights, self.device = ops, weights, ops.batch.device
        self._ropes = ropes
        self._angles: dict[str | None, Tensor] = {}

    def embed(self, table: Linear, scale: float) -> Tensor:
        out = self.ops.empty(table.inputs)
        self.ops.embed(self.weights.projection(table), scale, out)
        if lora := self.weights.lora(table, is_embedding=True, scale=scale):
            self.ops.embed(lora[0], 1.0, ranks := self.ops.empty(lora[0].inputs))
            self.ops.matmul(ranks, lora[1], out, accumulate=True)
        return out

    def project(
        self, x: Tensor, linears: Sequence[Linear], routes: Routes | None = None, onto: Tensor | None = None
    ) -> list[Tensor]:
        """Each layer's outputs. With `onto`, the one layer's are added to that."""
        projection, rows = self.weights.projection(*linears), len(routes.sources) if routes else 0
        if onto is not None and projection.bias is not None:
            return [self.add(onto, *self.project(x, linears))]
        out = self.ops.empty(projection.width, rows=rows) if onto is None else onto
        self.ops.matmul(x, projection, out, routes, accumulate=onto is not None)
        parts = projection.split(out)
        for linear, part in zip(linears, parts, strict=True):
            if lora := self.weights.lora(linear):
                self.ops.matmul(x, lora[0], ranks := self.ops.empty(lora[0].widths[0], rows=rows), routes)
                self.ops.matmul(ranks, lora[1], part, routes, accumulate=True)
        return parts

    def norm(self, x: Tensor, norm: Norm | None) -> Tensor:
        if norm is None:
            return x
        out, weight = self.ops.empty(*x.shape[1:]), self.weights.norm(norm, self.device)
        self.ops.norm(x.view(len(x), -1, norm.size), weight, norm.epsilon, out.view(len(x), -1, norm.size))
        return out

    def add(self, x: Tensor, y: Tensor, *, x_scale: float = 1.0, y_scale: float = 1.0) -> Tensor:
        """Into `x`."""
        self.ops.add(x, x_scale, y, y_scale, x)
        return x

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.add(x, x, x_scale=factor, y_scale=0.0)

    def gate(self, gate: Tensor, up: Tensor | None, activation: Activation) -> Tensor:
        """Also of pairs of a row and an expert."""

        def grouped(x: Tensor) -> Tensor:
            return x.view(self.ops.batch.capacity, -1, x.shape[-1])

        rows, *shape = (gate if up is None else up).shape
        out = self.ops.empty(*shape, rows=rows)
        self.ops.gate(grouped(gate), None if up is None else grouped(up), activation, grouped(out))
        return out

    def angles(self, rotary: Rotary) -> Tensor:
        """Computed once for all layers, so the first call must not be within a frame of scratch."""
        if rotary.layer_type not in self._angles:
            frequencies, magnitude = self._ropes.frequencies(rotary)
            self._angles[rotary.layer_type] = out = self.ops.empty(2, len(frequencies))
            self.ops.angles(frequencies.to(self.device), magnitude, out)
        return self._angles[rotary.layer_type]

    def side_by_side(self, first: Tensor, second: Tensor) -> Tensor:
        out = self.ops.empty(2 * first.shape[1])
        for x, half in zip((first, second), out.chunk(2, dim=1), strict=True):
            self.ops.add(x, 1.0, x, 0.0, half)
        return out

    def previous(self, x: Tensor, history: Tensor) -> Tensor:
        """For each row, the one before it in its sequence: a convolution of two taps."""
        taps = torch.tensor([[1.0], [0.0]], device=self.device).repeat(1, x.shape[1])
        self.ops.convolve(x, taps, history, out := self.ops.empty(x.shape[1]))
        return out

    def select(self, x: Tensor) -> Tensor:
        self.ops.select(x, out := self.ops.empty(x.shape[1]))
        return out

    def receive(self, x: Tensor, sender: "Operations") -> Tensor:
        if sender is self:
            return x
        out, batch = self.ops.empty(*x.shape[1:]), self.ops.batch
        self.ops.program.add(lambda: out[: len(batch)].copy_(x[: len(batch)]))
        return out
