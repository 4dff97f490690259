"""The decoder's operations as launches of Triton kernels, which a CUDA graph then holds."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ...contracts.architecture import Activation, Attention, DeltaRule, Rotary
from ..ops import Ops, Pool, Routes
from ..projection import Projection, Run
from ..quantized import BLOCK
from . import attention as attention_kernels
from . import experts, matmul, pointwise, recurrent
from .dequantize import form_of
from .graphs import GraphCompiler

STEP = 1024  # values for one program of a pointwise kernel
# With few rows, a sequence's keys are split among programs, until there are about this many.
ENOUGH_PROGRAMS, MAX_SPLITS, FEW_ROWS = 256, 32, 32
NO_WINDOW = 1 << 30


class Tile(NamedTuple):
    rows: int
    outputs: int
    blocks: int
    warps: int
    stages: int


# For up to so many rows. Each fits in the 64 KB of shared memory that the smallest GPUs have.
TILES = {32: Tile(16, 32, 8, 8, 2), 256: Tile(64, 64, 2, 4, 3), NO_WINDOW: Tile(128, 128, 2, 8, 3)}


class TritonOps(Ops):
    def embed(self, table: Projection, scale: float, out: Tensor) -> None:
        (run,), step = table.runs, STEP // BLOCK
        operands = (self.batch.tensors.tokens, run.panels, _orders(run), float(scale), out, out.stride(0))
        self._launch(
            matmul.embed,
            (len(out), cdiv(run.blocks, step)),
            *operands,
            run.blocks,
            table.inputs,
            form_of(run.like),
            step,
        )

    def select(self, x: Tensor, out: Tensor) -> None:
        operands = (self.batch.tensors.sources, _strided(x), _strided(out), out.shape[1], STEP)
        self._launch(pointwise.select, (len(out), cdiv(out.shape[1], STEP)), *operands)

    def matmul(
        self, x: Tensor, projection: Projection, out: Tensor, routes: Routes | None = None, accumulate: bool = False
    ) -> None:
        for run in projection.runs:
            bias = None if projection.bias is None else projection.bias[:, run.column :]
            result = (
                bias,
                projection.width,
                out[:, run.column :],
                out.stride(0),
                run.blocks,
                form_of(run.like),
                accumulate,
            )
            with self.scratch.frame():
                (self._matvec if self.batch.capacity == 1 else self._matmul)(x, run, routes, len(out), result)

    def _matvec(self, x: Tensor, run: Run, routes: Routes | None, rows: int, result: tuple[Any, ...]) -> None:
        if run.orders.numel() or x.shape[1] % BLOCK or x.data_ptr() % 16:
            x = self._gather(x, run, routes, rows, torch.float32)
        sources = routes.sources if routes and len(x) < rows else None
        panels = run.panels.shape[1]
        warps, step = matvec_shape(panels * rows, isinstance(run.like, Tensor))
        operands = (x, x.stride(0), sources, routes.experts if routes else None, run.panels, *result, step)
        self._launch(matmul.matvec, (panels, rows), *operands, num_warps=warps)

    def _matmul(self, x: Tensor, run: Run, routes: Routes | None, rows: int, result: tuple[Any, ...]) -> None:
        x, (groups, panels, _) = self._gather(x, run, routes, rows, self.dtype), run.panels.shape
        usual_rows = min(self.batch.capacity, cdiv(2 * rows, groups)) if routes else rows
        tile = next(tile for most, tile in TILES.items() if usual_rows <= most)
        grid = (cdiv(usual_rows, tile.rows), cdiv(panels * BLOCK, tile.outputs), groups)
        operands = (x, self._rows, routes.starts if routes else None, run.panels, panels, *result, *tile[:3])
        self._launch(matmul.matmul, grid, *operands, num_warps=tile.warps, num_stages=self._stages(tile.stages))

    def _gather(self, x: Tensor, run: Run, routes: Routes | None, rows: int, dtype: torch.dtype) -> Tensor:
        width = run.blocks * BLOCK
        out = self.empty(width, rows=rows, dtype=dtype)
        sources, chosen = routes.sources if routes and len(x) < rows else None, routes.experts if routes else None
        operands = (x, x.stride(0), x.shape[1], self._rows, rows // self.batch.capacity, sources, chosen, _orders(run))
        self._launch(matmul.gather, (rows, cdiv(width, STEP)), *operands, out, width, STEP)
        return out

    def norm(self, x: Tensor, weight: Tensor, epsilon: float, out: Tensor) -> None:
        room = next_power_of_2(len(weight))
        operands = (self._rows, _strided(x), weight, epsilon, _strided(out), len(weight), room)
        self._launch(pointwise.norm, out.shape[:2], *operands, num_warps=min(max(room // 256, 1), 16))

    def add(self, x: Tensor, x_scale: float, y: Tensor, y_scale: float, out: Tensor) -> None:
        operands = (self._rows, _strided(x), float(x_scale), _strided(y), float(y_scale), _strided(out))
        self._launch(pointwise.add, (len(out), cdiv(out.shape[1], STEP)), *operands, out.shape[1], STEP)

    def gate(self, gate: Tensor, up: Tensor | None, activation: Activation, out: Tensor) -> None:
        rows, groups, size = out.shape
        operands = (
            self._rows,
            _strided(gate),
            _strided(up),
            Activation._make(map(float, activation)),
            _strided(out),
            size,
        )
        self._launch(pointwise.gate, (rows, cdiv(size, STEP), groups), *operands, gate.shape[2] < size, STEP)

    def route(self, logits: Tensor, normalizes: bool, expert_scales: Tensor, out: Routes) -> None:
        (rows, used), count = out.places.shape, logits.shape[1]
        chosen = self.scratch.take((rows, used), torch.int32)
        operands = (self._rows, _strided(logits), expert_scales, chosen, out.weights, count, used, normalizes)
        self._launch(experts.choose, (rows,), *operands, next_power_of_2(count), num_warps=1)
        self._launch(experts.sort, (count + 1,), self._rows, chosen, *out[1:5], used, STEP // 4)

    def combine(self, pairs: Tensor, routes: Routes, out: Tensor) -> None:
        (rows, size), used, step = out.shape, routes.places.shape[1], STEP // 2
        operands = (self._rows, _strided(pairs), routes.places, routes.weights, _strided(out), size, used, step)
        self._launch(experts.combine, (rows, cdiv(size, step)), *operands)

    def angles(self, frequencies: Tensor, magnitude: float, out: Tensor) -> None:
        operands = (self.batch.tensors.positions, frequencies, float(magnitude), _strided(out), len(frequencies))
        self._launch(pointwise.angles, (len(out),), *operands, next_power_of_2(len(frequencies)))

    def rope_and_store(
        self, heads: tuple[Tensor, ...], rotary: Rotary, angles: Tensor, pool: Pool, slides: bool
    ) -> None:
        (rows, count, size), new = heads[0].shape, [*map(_strided, heads), None, None][:3]
        operands = (*self._tables(slides), *new, _strided(angles), *pool, pool.keys.shape[1], count, *rotary[1:])
        grid = (rows, count + len(pool.keys) * (len(heads) > 1))
        self._launch(attention_kernels.rope_and_store, grid, *operands, size, next_power_of_2(size), num_warps=1)

    def attention(self, queries: Tensor, pool: Pool, attention: Attention, sinks: Tensor, out: Tensor) -> None:
        (rows, heads, size), (key_heads, slots, _) = queries.shape, pool.keys.shape
        group, room = heads // key_heads, max(16, next_power_of_2(size))
        splits = min(MAX_SPLITS, next_power_of_2(cdiv(ENOUGH_PROGRAMS, key_heads))) if rows <= FEW_ROWS else 1
        tile_queries = 16 if rows <= FEW_ROWS else max(16, min(64, 8192 // room))
        tile_keys = max(16, min(64, 8192 // room))
        mixed = self.empty(heads * splits, size) if splits > 1 else out
        log_totals = self.scratch.take((rows, heads * splits), torch.float32)
        operands = (*self._tables(bool(attention.window)), _strided(queries), *pool, slots, sinks, _strided(mixed))
        numbers = (attention.scaling, attention.window or NO_WINDOW, attention.soft_cap, group, splits, size, room)
        grid = (cdiv(rows * group, tile_queries) * splits, key_heads, self.batch.sequences)
        self._launch(
            attention_kernels.attend,
            grid,
            *operands,
            log_totals,
            *numbers,
            tile_queries,
            tile_keys,
            num_stages=self._stages(3),
        )
        if splits > 1:
            operands = (self._rows, _strided(mixed), log_totals, _strided(out))
            self._launch(attention_kernels.join_splits, (rows, heads), *operands, splits, size, room)

    def convolve(self, x: Tensor, weight: Tensor, history: Tensor, out: Tensor) -> None:
        (taps, size), step = weight.shape, STEP // 4
        tile_rows = next_power_of_2(taps)
        operands = (self.batch.tensors, _strided(x), weight, history, _strided(out), size, taps, tile_rows, step)
        self._launch(recurrent.convolve, (cdiv(len(x), tile_rows), cdiv(size, step), self.batch.sequences), *operands)

    def delta_rule(
        self, inputs: tuple[Tensor, Tensor, Tensor], rule: DeltaRule, constants: Tensor, states: Tensor, out: Tensor
    ) -> None:
        operands, step = (self.batch.tensors, *map(_strided, inputs), constants, states, _strided(out)), 8
        sizes = (rule.key_heads, rule.value_heads, rule.is_tiled, rule.key_size, rule.value_size)
        grid = (cdiv(rule.value_size, step), rule.value_heads, self.batch.sequences)
        self._launch(recurrent.delta_rule, grid, *operands, *sizes, next_power_of_2(rule.key_size), step, num_warps=1)

    @property
    def _rows(self) -> Tensor:
        return self.batch.tensors.rows

    def _tables(self, slides: bool) -> tuple[Any, ...]:
        tables = self.batch.tensors.pages[int(slides)]
        return self.batch.tensors, tables, tables.shape[1]

    def _stages(self, wanted: int) -> int:
        """Loading ahead takes shared memory, which float32 would overfill."""
        return 1 if self.dtype == torch.float32 else wanted

    def _launch(self, kernel: Any, grid: tuple[int, ...], *operands: Any, **options: int) -> None:
        self.program.add(partial(kernel[tuple(grid)], *operands, **options), GraphCompiler(self.batch.device))


def matvec_shape(programs: int, is_floats: bool) -> tuple[int, int]:
    """Warps, and the blocks that they read at a time."""
    warps = 4 if programs > 2 * ENOUGH_PROGRAMS else 8 if programs > ENOUGH_PROGRAMS else 16
    return warps, warps if is_floats else 4 * warps


def _strided(x: Tensor | None) -> pointwise.Strided | None:
    return None if x is None else pointwise.Strided(x, x.stride(0), x.stride(1) if x.ndim == 3 else 0)


def _orders(run: Run) -> Tensor | None:
    return run.orders if run.orders.numel() else None
