"""The decoder's operations in plain torch: they run on any device, and define the right answers."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Concatenate

import torch
import torch.nn.functional as F
from torch import Tensor

from ..contracts.architecture import Activation, Attention, DeltaRule, Rotary
from . import reference
from .batch import MASKED_ROWS
from .kv_format import PAGE_TOKENS, from_stored, to_stored
from .ops import Ops, Pool, Routes
from .projection import Projection

# The most attention scores that exist at one time.
SLAB_SCORES = 1 << 22


def deferred[AnyOps: Ops, **Arguments](
    method: Callable[Concatenate[AnyOps, Arguments], None],
) -> Callable[Concatenate[AnyOps, Arguments], None]:
    """The method's body runs at each replay."""

    @wraps(method)
    def record(ops: AnyOps, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        ops.program.add(partial(method, ops, *arguments, **keywords))

    return record


class TorchOps(Ops):
    @property
    def _used(self) -> slice:
        return slice(len(self.batch))

    @deferred
    def embed(self, table: Projection, scale: float, out: Tensor) -> None:
        rows = reference.rows_of(table.weights_of(0)[0], self.batch.tensors.tokens[self._used].long())
        out[self._used] = rows[:, : table.inputs] * scale

    @deferred
    def select(self, x: Tensor, out: Tensor) -> None:
        out[self._used] = x[self.batch.tensors.sources[self._used]]

    @deferred
    def matmul(
        self, x: Tensor, projection: Projection, out: Tensor, routes: Routes | None = None, accumulate: bool = False
    ) -> None:
        starts = routes.starts.tolist() if routes else [0, len(self.batch)]
        for expert, rows in enumerate(map(slice, starts, starts[1:])):
            if rows.start == rows.stop:
                continue
            inputs = x[routes.sources[rows] if routes and len(x) < len(out) else rows].to(self.dtype)
            for weight, target in zip(projection.weights_of(expert), projection.split(out[rows]), strict=True):
                target.copy_(reference.matmul(inputs, weight) + (target if accumulate else 0))
            if projection.bias is not None:
                out[rows] += projection.bias[expert, : out.shape[1]]

    @deferred
    def norm(self, x: Tensor, weight: Tensor, epsilon: float, out: Tensor) -> None:
        out[self._used] = F.rms_norm(x[self._used], weight.shape, weight, epsilon)

    @deferred
    def add(self, x: Tensor, x_scale: float, y: Tensor, y_scale: float, out: Tensor) -> None:
        out[self._used] = x[self._used] * x_scale + y[self._used] * y_scale

    @deferred
    def gate(self, gate: Tensor, up: Tensor | None, activation: Activation, out: Tensor) -> None:
        slope, base, linear, cubic, shift, up_offset, limit = activation
        x = gate[self._used].clamp(max=limit)
        curve = (slope * x + base) * torch.sigmoid(x * (linear + cubic * x * x)) + shift
        out[self._used] = curve if up is None else curve * (up[self._used].clamp(-limit, limit) + up_offset)

    @deferred
    def route(self, logits: Tensor, normalizes: bool, expert_scales: Tensor, out: Routes) -> None:
        weights, chosen = logits[self._used].softmax(-1).topk(out.weights.shape[1])
        out.weights[self._used] = weights / (weights.sum(-1, keepdim=True) if normalizes else 1) * expert_scales[chosen]
        experts, choices = chosen.flatten().sort(stable=True)
        out.experts[: len(experts)], out.sources[: len(experts)] = experts, choices // chosen.shape[1]
        out.places[self._used] = choices.argsort().view_as(chosen)
        out.starts[:] = torch.searchsorted(experts, torch.arange(len(out.starts), device=experts.device))

    @deferred
    def combine(self, pairs: Tensor, routes: Routes, out: Tensor) -> None:
        out[self._used] = (routes.weights[self._used, None] @ pairs[routes.places[self._used]])[:, 0]

    @deferred
    def angles(self, frequencies: Tensor, magnitude: float, out: Tensor) -> None:
        turns = self.batch.tensors.positions[self._used, None] * frequencies
        out[self._used] = torch.stack([turns.cos(), turns.sin()], dim=1) * magnitude

    @deferred
    def rope_and_store(
        self, heads: tuple[Tensor, ...], rotary: Rotary, angles: Tensor, pool: Pool, slides: bool
    ) -> None:
        batch, used, half = self.batch.tensors, self._used, rotary.size // 2
        cos, sin = angles[used, :, None, :half].unbind(1)
        for x in heads[:2]:
            turned = x[used, :, : rotary.size]
            low, high = (turned[..., ::2], turned[..., 1::2]) if rotary.is_interleaved else turned.tensor_split(2, -1)
            low[:], high[:] = low * cos - high * sin, high * cos + low * sin
        if rotary.growth:
            heads[0][used] *= 1 + rotary.growth * (batch.positions[used, None, None] // rotary.growth_tokens).log1p()
        slots = self._slots(batch.sequence_of[used], batch.indices[used], slides)
        for storage, x in zip(pool, heads[1:], strict=False):
            storage[:, slots] = to_stored(x[used].transpose(0, 1), 8 * storage.itemsize)

    @deferred
    def attention(self, queries: Tensor, pool: Pool, attention: Attention, sinks: Tensor, out: Tensor) -> None:
        batch, arrays, window = self.batch.tensors, self.batch.arrays, attention.window
        for sequence, rows in enumerate(self.batch.rows_by_sequence()):
            first = max(0, int(arrays.positions[rows].min()) + 1 - window) if window else 0
            index = torch.arange(first, int(arrays.indices[rows.stop - 1]) + 1, device=out.device)
            new = index - int(arrays.pasts[sequence])
            is_masked = (batch.masks[rows, None] >> new.clamp(0, MASKED_ROWS - 1) & 1).bool() & (new >= 0)
            hidden = is_masked | (index > batch.indices[rows, None])
            if window:
                hidden |= index <= batch.positions[rows, None] - window
            slots, group = self._slots(sequence, index, bool(window)), attention.heads // attention.key_heads
            step = max(1, SLAB_SCORES // (group * hidden.numel() + 2 * len(index) * attention.head_size))
            for key_head in range(0, attention.key_heads, step):
                heads = slice(key_head * group, (key_head + step) * group)
                keys, values = (from_stored(part[key_head : key_head + step, slots], torch.float32) for part in pool)
                grouped = queries[rows, heads].unflatten(1, (-1, group))
                scores = torch.einsum("rkgs,kts->kgrt", grouped * attention.scaling, keys)
                if attention.soft_cap:
                    scores = (scores / attention.soft_cap).tanh() * attention.soft_cap
                scores = scores.masked_fill_(hidden, -torch.inf)
                total = scores.logsumexp(-1, keepdim=True).logaddexp(sinks[heads].view(-1, group, 1, 1))
                out[rows, heads] = torch.einsum("kgrt,kts->rkgs", (scores - total).exp_(), values).flatten(1, 2)

    @deferred
    def convolve(self, x: Tensor, weight: Tensor, history: Tensor, out: Tensor) -> None:
        for slot, rows in zip(self.batch.arrays.state_slots.tolist(), self.batch.rows_by_sequence(), strict=False):
            inputs, count = torch.cat([history[slot], x[rows]]), rows.stop - rows.start
            out[rows] = sum(inputs[tap : tap + count] * factors for tap, factors in enumerate(weight))
            history[slot] = inputs[count:]

    @deferred
    def delta_rule(
        self, inputs: tuple[Tensor, Tensor, Tensor], rule: DeltaRule, constants: Tensor, states: Tensor, out: Tensor
    ) -> None:
        mixed, beta, step = (x[self._used] for x in inputs)
        width, head = 2 * rule.key_heads * rule.key_size, torch.arange(rule.value_heads, device=out.device)
        key_head = head % rule.key_heads if rule.is_tiled else head // (rule.value_heads // rule.key_heads)
        both = mixed[:, :width].unflatten(1, (2, -1, rule.key_size))[:, :, key_head, None]
        queries, keys = (both * (both.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).unbind(1)
        values = mixed[:, width:].unflatten(1, (-1, 1, rule.value_size))
        decay = (-constants[0] * F.softplus(step + constants[1])).exp()[..., None, None]
        beta = beta.sigmoid()[..., None, None]
        for slot, rows in zip(self.batch.arrays.state_slots.tolist(), self.batch.rows_by_sequence(), strict=False):
            state = states[slot]
            for row in range(rows.start, rows.stop):
                state *= decay[row]
                state += keys[row].mT * (values[row] - keys[row] @ state) * beta[row]
                out[row] = (queries[row] @ state)[:, 0] * rule.key_size**-0.5

    def _slots(self, sequences: Tensor | int, indices: Tensor, slides: bool) -> Tensor:
        pages = self.batch.tensors.pages[int(slides)][sequences, indices // PAGE_TOKENS]
        return (pages * PAGE_TOKENS + indices % PAGE_TOKENS).long()
