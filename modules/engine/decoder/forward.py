"""The forward pass of every family, written once. It runs once too: its operations are recorded, and then replayed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from torch import Tensor

from ...contracts.architecture import (
    IDENTITY,
    SIGMOID,
    SILU,
    Architecture,
    Attention,
    Branch,
    DeltaRule,
    DraftHead,
    Layer,
    MixtureOfExperts,
    Mlp,
    PerLayerInput,
    Rotary,
    ShortConvolution,
    soft_cap,
)
from ...contracts.plan import DISK
from ...kernels.ops import Routes
from ..cache.paged_storage import PagedStorage
from ..placement import Device, Placement
from .operations import Operations

NOT_TURNED = Rotary(None, 0)


class Rows(NamedTuple):
    """Which of a step's rows a batch has. See `Batch.fill`."""

    only_scored: bool = False
    is_shifted: bool = False


class Forward:
    def __init__(
        self,
        architecture: Architecture,
        placement: Placement,
        storage: PagedStorage,
        operations: Callable[[Device, Rows], Operations],
        pause: Callable[[], None],
    ) -> None:
        """`pause` is called wherever a step may be given up."""
        self._pause = pause
        self._architecture, self._placement, self._storage = architecture, placement, storage
        self._operations, self._rows = operations, Rows()
        self._per_layer_inputs: Tensor | None = None
        self._is_in_head = False

    def logits(self, head: DraftHead | None) -> tuple[Tensor, Tensor]:
        """And the hidden states that they come from."""
        model, outer = self._architecture, self._placement.outer
        on = self._on(outer)
        x = on.embed(model.embedding, model.embedding_scale)
        if per_layer := model.per_layer_embedding:
            self._per_layer_inputs = on.embed(per_layer.table, per_layer.norm.size**0.5)
            with self._frame():
                projected = on.scale(on.project(x, [per_layer.projection])[0], model.hidden_size**-0.5)
                on.add(self._per_layer_inputs, on.norm(projected, per_layer.norm), x_scale=0.5**0.5, y_scale=0.5**0.5)

        last_to_cache = max(index for index, layer in enumerate(model.layers) if layer.attention or layer.states)
        if head and head.keeps_keys:
            last_to_cache = len(model.layers)
        for index, layer in enumerate(model.layers):
            sender, on = on, self._on(self._device_of(index))
            x = on.receive(x, sender)
            if isinstance(attention := layer.mixer.part, Attention) and attention.rotary:
                on.angles(attention.rotary)
            self._add_branches(on, x, index, [layer.mixer], None)
            if index == last_to_cache:  # of the rows that are not scored, nothing more is ever used
                on, x = self._keep_scored_rows(x, index)
            self._finish_layer(on, x, index, layer)

        sender, on = on, self._on(outer)
        hidden = on.norm(on.receive(x, sender), model.norm)
        if head and head.keeps_keys:
            self._cache_for(head, on, hidden)
            on, hidden = self._keep_scored_rows(hidden, last_to_cache)
        logits = on.scale(on.project(hidden, [model.output])[0], model.logit_scale)
        return on.gate(logits, None, soft_cap(model.logit_cap)) if model.logit_cap else logits, hidden

    def guess(self, head: DraftHead, hidden: Tensor) -> list[Tensor]:
        """A draft head's logits, its hidden state for the next guess, and its logits for any clusters."""
        model, on = self._architecture, self._on(self._placement.outer)
        x, self._is_in_head = self._head_input(head, on, hidden), True
        for index, layer in enumerate(head.layers, start=len(model.layers)):
            if isinstance(attention := layer.mixer.part, Attention) and attention.rotary:
                on.angles(attention.rotary)
            self._add_branches(on, x, index, [layer.mixer], None)
            self._finish_layer(on, x, index, layer)
        x = on.norm(x, head.norm)
        layers = (head.output, head.back, *head.clusters[:1]) if head.clusters else (head.output, head.back)
        return [on.project(x, [layer])[0] if layer else x for layer in layers]

    def _head_input(self, head: DraftHead, on: Operations, hidden: Tensor) -> Tensor:
        """Each row has a token, and the hidden state that it was picked from."""
        embedded = on.embed(self._architecture.embedding, self._architecture.embedding_scale)
        both = on.side_by_side(on.norm(embedded, head.embedding_norm), on.norm(hidden, head.hidden_norm))
        return on.project(both, [head.projection])[0]

    def _cache_for(self, head: DraftHead, on: Operations, hidden: Tensor) -> None:
        """The head's keys and values for every token, so that it has nothing to catch up on when it guesses."""
        index, mixer, attention = len(self._architecture.layers), head.layers[0].mixer, head.layers[0].attention
        assert attention and attention.rotary
        angles, shifted = on.angles(attention.rotary), self._operations(self._placement.outer, Rows(is_shifted=True))
        with self._frame():
            x = on.norm(self._head_input(head, on, on.previous(hidden, self._storage.states[index][0])), mixer.norm)
            keys, values = (
                part.unflatten(1, (attention.key_heads, -1)) for part in on.project(x, attention.projections[1:])
            )
            new = (keys[:, :0], on.norm(keys, attention.key_norm), values)
            shifted.ops.rope_and_store(new, attention.rotary, angles, self._storage.pools[index], False)

    def _keep_scored_rows(self, x: Tensor, index: int) -> tuple[Operations, Tensor]:
        self._rows = Rows(only_scored=len(x) > 1)
        on = self._on(self._device_of(index))
        if self._rows.only_scored and self._per_layer_inputs is not None:
            self._per_layer_inputs = self._on(self._placement.outer).select(self._per_layer_inputs)
        return on, on.select(x) if self._rows.only_scored else x

    def _finish_layer(self, on: Operations, x: Tensor, index: int, layer: Layer) -> None:
        self._add_branches(on, x, index, layer.feed_forward, layer)
        if layer.per_layer_input:
            self._add_branches(on, x, index, [layer.per_layer_input], None)
        if layer.scale:
            on.scale(x, on.weights.number(layer.scale))
        if self._placement.device_name_of(f"layers.{index}") == DISK:
            on.ops.program.add(self._placement.disk.let_go)

    def _add_branches(
        self, on: Operations, x: Tensor, index: int, branches: Sequence[Branch], layer: Layer | None
    ) -> None:
        post_norm, scale = layer.post_norm if layer else None, self._architecture.residual_scale
        self._pause()
        with self._frame():
            normed = {norm: on.norm(x, norm) for norm in dict.fromkeys(branch.norm for branch in branches)}
            results = []
            for norm, part, own_norm in branches:
                if isinstance(part, MixtureOfExperts):
                    results.append(on.norm(self._mixture(on, normed[norm], x, part), own_norm))
                elif len(branches) == 1 and scale == 1 and not (own_norm or post_norm):
                    on.project(self._inner(on, normed[norm], index, part), [part.output], onto=x)
                else:
                    (y,) = on.project(self._inner(on, normed[norm], index, part), [part.output])
                    if isinstance(part, Mlp) and part.output_gate:
                        y = on.gate(on.project(normed[norm], [part.output_gate])[0], y, SIGMOID)
                    results.append(on.norm(y, own_norm))
            for y in results[1:]:
                on.add(results[0], y)
            if results:
                on.add(x, on.norm(results[0], post_norm), y_scale=scale)

    def _inner(
        self,
        on: Operations,
        x: Tensor,
        index: int,
        part: Attention | DeltaRule | ShortConvolution | Mlp | PerLayerInput,
    ) -> Tensor:
        """All of a part but its output layer."""
        match part:
            case Attention():
                return self._attention(on, x, index, part)
            case DeltaRule():
                return self._delta_rule(on, x, index, part)
            case ShortConvolution():
                before, after, values = on.project(x, [part.projection])[0].chunk(3, dim=1)
                return on.gate(after, self._convolve(on, on.gate(before, values, IDENTITY), index, part), IDENTITY)
            case Mlp():
                return _gated(on, x, part)
            case PerLayerInput():
                assert self._per_layer_inputs is not None
                own = self._per_layer_inputs.split(part.gate.outputs, dim=1)[index]
                return on.gate(
                    on.project(x, [part.gate])[0], on.receive(own, self._on(self._placement.outer)), part.activation
                )

    def _attention(self, on: Operations, x: Tensor, index: int, attention: Attention) -> Tensor:
        heads, size = attention.heads, attention.head_size
        queries, *others = on.project(x, attention.projections)
        if queries.shape[1] > heads * size and not attention.is_gated:  # one layer makes all three
            queries, *others = queries.split([heads * size, *[attention.key_heads * size] * 2], dim=1)
        queries, *gates = queries.unflatten(1, (heads, -1)).split(size, dim=2)
        new = [on.norm(queries, attention.query_norm)]
        if others:
            keys, values = (part.unflatten(1, (-1, size)) for part in (others[0], others[-1]))
            new += [on.norm(keys, attention.key_norm), on.norm(values, attention.value_norm)]

        owner = index if attention.borrows_from is None else attention.borrows_from
        pool, at_pool = self._storage.pools[owner], self._on(self._device_of(owner))
        angles = on.angles(attention.rotary) if attention.rotary else on.ops.empty(2, 1)
        if at_pool is not on:  # it borrows from a layer on another device
            new, angles = [at_pool.receive(new[0], on)], at_pool.receive(angles, on)
        paged = self._operations(self._device_of(owner), Rows(is_shifted=True)) if self._is_in_head else at_pool
        paged.ops.rope_and_store(tuple(new), attention.rotary or NOT_TURNED, angles, pool, bool(attention.window))
        mixed, sinks = at_pool.ops.empty(heads, size), on.weights.sinks(attention, at_pool.device)
        paged.ops.attention(new[0], pool, attention, sinks, mixed)
        mixed = on.receive(mixed, at_pool)
        return (on.gate(gates[0], mixed, SIGMOID) if gates else mixed).flatten(1)

    def _delta_rule(self, on: Operations, x: Tensor, index: int, rule: DeltaRule) -> Tensor:
        mixed, gates, betas, steps = on.project(x, rule.projections)
        mixed, out = (
            on.gate(self._convolve(on, mixed, index, rule), None, SILU),
            on.ops.empty(rule.value_heads, rule.value_size),
        )
        on.ops.delta_rule(
            (mixed, betas, steps), rule, on.weights.delta_constants(rule), self._storage.states[index][1], out
        )
        return on.gate(gates, on.norm(out, rule.norm).flatten(1), SILU)

    def _convolve(self, on: Operations, x: Tensor, index: int, part: DeltaRule | ShortConvolution) -> Tensor:
        out = on.ops.empty(x.shape[1])
        on.ops.convolve(x, on.weights.taps(part.convolution), self._storage.states[index][0], out)
        return out

    def _mixture(self, on: Operations, x: Tensor, stream: Tensor, mixture: MixtureOfExperts) -> Tensor:
        (logits,) = on.project(on.norm(stream, mixture.router_norm) if mixture.router_norm else x, [mixture.router])
        there = self._on(self._placement.device_of(mixture.experts.output.name))
        x, logits = there.receive(x, on), there.receive(logits, on)
        routes = there.ops.empty_routes(mixture.router.outputs, mixture.used)
        there.ops.route(logits, mixture.normalizes, on.weights.expert_scales(mixture, there.device), routes)
        (pairs,) = there.project(_gated(there, x, mixture.experts, routes), [mixture.experts.output], routes)
        there.ops.combine(pairs, routes, out := there.ops.empty(x.shape[1]))
        return on.receive(out, there)

    def _device_of(self, index: int) -> Device:
        return self._placement.device_of(f"layers.{index}")

    def _on(self, device: Device) -> Operations:
        return self._operations(device, self._rows)

    @contextmanager
    def _frame(self) -> Iterator[None]:
        with ExitStack() as frames:
            for device in self._placement.devices:
                frames.enter_context(self._on(device).ops.scratch.frame())
            yield


def _gated(on: Operations, x: Tensor, mlp: Mlp, routes: Routes | None = None) -> Tensor:
    parts = on.project(x, mlp.projections, routes)
    gate, up = parts if len(parts) == 2 else parts[0].chunk(2, dim=1)
    return on.gate(gate, up, mlp.activation)
