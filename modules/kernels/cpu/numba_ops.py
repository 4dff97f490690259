"""The decoder's operations as tasks for Numba's kernels, on a tape."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...contracts.architecture import Activation, Attention, DeltaRule, Rotary
from ..ops import Pool, Routes
from ..projection import Projection
from ..quantized import QuantizedWeight
from ..torch_ops import TorchOps
from . import attention as attention_kernels
from . import embedding, experts, paging, pointwise, recurrent
from .jit import Array
from .matmul import activation_bytes, matmul_tasks
from .tape import Tape, Task
from .vectors import rows_of

# A row's keys are split until there are about this many jobs. It is the same on every machine, and so are the sums.
ENOUGH_JOBS, MAX_SPLITS = 16, 8
NO_WINDOW = 1 << 30


class NumbaOps(TorchOps):
    def embed(self, table: Projection, scale: float, out: Tensor) -> None:
        (weight,) = table.weights_of(0)
        if not isinstance(weight, QuantizedWeight):  # torch takes one call for it, before the tape begins
            return super().embed(table, scale, out)
        operands = (self.batch.arrays.tokens, *embedding.operands_of(weight), float(scale), out.numpy())
        return self._by_rows(embedding.embed, *operands)

    def select(self, x: Tensor, out: Tensor) -> None:
        self._by_rows(pointwise.add, self.batch.arrays.sources, x.numpy(), 1.0, x.numpy(), 0.0, out.numpy())

    def matmul(
        self, x: Tensor, projection: Projection, out: Tensor, routes: Routes | None = None, accumulate: bool = False
    ) -> None:
        in_order, busy = np.arange(len(out), dtype=np.int32), self._in_order
        if routes:
            sources, busy = routes.sources.numpy() if len(x) < len(out) else in_order, routes.busy.numpy()
            groups = (sources, routes.experts.numpy(), routes.starts.numpy())
        else:
            groups = (in_order, np.zeros_like(in_order), self.batch.arrays.bounds)
        with self.scratch.frame():
            room = self.scratch.take([len(out) * activation_bytes(projection)], torch.uint8).numpy()
            for task in matmul_tasks(x.numpy(), projection, out.numpy(), groups, busy, accumulate, room):
                self.program.add(task, Tape)

    def norm(self, x: Tensor, weight: Tensor, epsilon: float, out: Tensor) -> None:
        self._by_rows(pointwise.norm, x.numpy(), weight.numpy(), epsilon, out.numpy())

    def add(self, x: Tensor, x_scale: float, y: Tensor, y_scale: float, out: Tensor) -> None:
        self._by_rows(pointwise.add, self._in_order, x.numpy(), float(x_scale), y.numpy(), float(y_scale), out.numpy())

    def gate(self, gate: Tensor, up: Tensor | None, activation: Activation, out: Tensor) -> None:
        ups = out[:0] if up is None else up
        self._by_rows(pointwise.gate, gate.numpy(), ups.numpy(), np.array(activation, np.float32), out.numpy())

    def route(self, logits: Tensor, normalizes: bool, expert_scales: Tensor, out: Routes) -> None:
        weights, places, *lists = (part.numpy() for part in out)
        self._by_rows(experts.choose, logits.numpy(), normalizes, expert_scales.numpy(), places, weights)
        self.program.add(Task(experts.sort, (self.batch.arrays.rows, places, *lists)), Tape)

    def combine(self, pairs: Tensor, routes: Routes, out: Tensor) -> None:
        self._by_rows(experts.combine, pairs.numpy(), routes.places.numpy(), routes.weights.numpy(), out.numpy())

    def angles(self, frequencies: Tensor, magnitude: float, out: Tensor) -> None:
        self._by_rows(pointwise.angles, self.batch.arrays.positions, frequencies.numpy(), float(magnitude), out.numpy())

    def rope_and_store(
        self, heads: tuple[Tensor, ...], rotary: Rotary, angles: Tensor, pool: Pool, slides: bool
    ) -> None:
        batch, no_heads = self.batch.arrays, heads[0][:, :0]
        all_heads = tuple(map(rows_of, (*heads, no_heads, no_heads)[:3]))
        rows = (batch.positions, batch.indices, batch.sequence_of)
        turning = (rotary.size, rotary.is_interleaved, float(rotary.growth), rotary.growth_tokens)
        stored = paging.cache_of(pool)
        self._by_rows(paging.rope_and_store, rows, batch.pages[int(slides)], all_heads, turning, angles.numpy(), stored)

    def attention(self, queries: Tensor, pool: Pool, attention: Attention, sinks: Tensor, out: Tensor) -> None:
        batch, (rows, heads, size), key_heads = self.batch.arrays, queries.shape, attention.key_heads
        splits = min(MAX_SPLITS, -(-ENOUGH_JOBS // key_heads))
        with self.scratch.frame():
            shape = (key_heads, splits, rows * heads // key_heads)
            mixed, sums = (self.scratch.take((*shape, width), torch.float32) for width in (size, 2))
            partial = (rows_of(mixed), sums.numpy())
            operands = (
                (batch.rows, batch.positions, batch.indices, batch.masks, batch.sequence_of, batch.pasts),
                batch.pages[int(bool(attention.window))],
                rows_of(queries),
                paging.cache_of(pool),
                (attention.window or NO_WINDOW, float(attention.scaling), float(attention.soft_cap)),
                partial,
            )
            jobs = (batch.rows, attention_kernels.BLOCK_ROWS, key_heads * splits)
            self.program.add(Task(attention_kernels.attend, operands, *jobs), Tape)
            self._by_rows(attention_kernels.join_splits, partial, sinks.numpy(), rows_of(out))

    def convolve(self, x: Tensor, weight: Tensor, history: Tensor, out: Tensor) -> None:
        jobs = -(-x.shape[1] // recurrent.CHANNELS_PER_JOB)
        self._by_sequences(recurrent.convolve, jobs, x.numpy(), weight.numpy(), history.numpy(), out.numpy())

    def delta_rule(
        self, inputs: tuple[Tensor, Tensor, Tensor], rule: DeltaRule, constants: Tensor, states: Tensor, out: Tensor
    ) -> None:
        queries_and_keys, values = inputs[0].tensor_split([2 * rule.key_heads * rule.key_size], dim=1)
        arrays = (queries_and_keys.numpy(), inputs[1].numpy(), inputs[2].numpy())
        width = math.gcd(rule.value_size, recurrent.COLUMNS_PER_JOB)
        values, out = (part.view(len(part), -1, width) for part in (values, out))
        by_columns = rows_of(states.view(len(states), -1, rule.key_size, width))  # no one else reads a state
        operands = (arrays, rows_of(values), rule.is_tiled, constants.numpy(), by_columns, rows_of(out))
        self._by_sequences(recurrent.delta_rule, out.shape[1], *operands)

    @cached_property
    def _in_order(self) -> Array:
        return np.arange(self.batch.capacity, dtype=np.int32)

    def _by_rows(self, kernel: Callable[..., None], *operands: Any) -> None:
        rows = self.batch.arrays.rows
        self.program.add(Task(kernel, (rows, *operands), rows, pointwise.ROWS_PER_JOB), Tape)

    def _by_sequences(self, kernel: Callable[..., None], jobs: int, *operands: Any) -> None:
        batch = self.batch.arrays
        self.program.add(Task(kernel, (batch.starts, batch.state_slots, *operands), batch.sequences, 1, jobs), Tape)
