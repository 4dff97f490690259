"""A model as plain data. The planner prices it, a loader fills it and the decoder runs it, so they cannot disagree.

Tensors go by their names in transformers' text model, such as `layers.0.mlp.up_proj`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Shape = tuple[int, ...]


class Parameter(NamedTuple):
    """A small tensor, which is held in float32."""

    name: str
    shape: Shape


class Linear(NamedTuple):
    """It has a bias if the file does. A table of embeddings is one too, with an output for each token."""

    name: str
    inputs: int
    outputs: int
    experts: int = 0


class Norm(NamedTuple):
    """RMSNorm of each run of `size` values, times (weight + offset) * scale."""

    name: str  # of the weight; empty if there is none
    size: int
    epsilon: float
    offset: float = 0.0
    scale: float = 1.0


class Activation(NamedTuple):
    """((slope * gate + base) * sigmoid(linear * gate + cubic * gate³) + shift) * (up + up_offset)

    Every activation in use has this form, so one kernel computes them all. `limit` clamps `up`, and `gate` from above.
    """

    slope: float = 1.0
    base: float = 0.0
    linear: float = 1.0
    cubic: float = 0.0
    shift: float = 0.0
    up_offset: float = 0.0
    limit: float = math.inf


SILU = Activation()
GELU_TANH = Activation(linear=math.sqrt(8 / math.pi), cubic=0.044715 * math.sqrt(8 / math.pi))
SIGMOID = Activation(slope=0.0, base=1.0)
IDENTITY = Activation(slope=2.0, linear=0.0)


def soft_cap(cap: float) -> Activation:
    """cap * tanh(gate / cap)"""
    return Activation(slope=0.0, base=2.0 * cap, linear=2 / cap, shift=-1.0 * cap)


class Rotary(NamedTuple):
    """Which of the model's ropes turns the first `size` values of each head."""

    layer_type: str | None  # None where all layers have the same
    size: int
    is_interleaved: bool = False  # it turns neighbouring values together, and not the two halves
    # Queries are multiplied by 1 + growth * log(1 + position // growth_tokens).
    growth: float = 0.0
    growth_tokens: int = 1


class Attention(NamedTuple):
    # Their outputs, side by side, are the queries, then any keys, then any values. Without values, the keys serve.
    projections: tuple[Linear, ...]
    output: Linear
    heads: int
    key_heads: int
    head_size: int
    scaling: float
    rotary: Rotary | None
    window: int = 0  # 0 sees every token
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    soft_cap: float = 0.0
    sinks: Parameter | None = None
    is_gated: bool = False  # each query is followed by a gate for its head's result
    borrows_from: int | None = None  # the layer whose keys and values it reads, having none of its own


class DeltaRule(NamedTuple):
    """Gated DeltaNet."""

    projections: tuple[Linear, ...]  # queries, keys and values; the result's gate; beta; the time step
    output: Linear
    convolution: Parameter
    log_decay: Parameter
    step_bias: Parameter
    norm: Norm
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    # Value heads take turns at the key heads, as in GGUF files. Otherwise neighbours share one.
    is_tiled: bool = False


class ShortConvolution(NamedTuple):
    projection: Linear  # a gate before, a gate after, and what is convolved
    output: Linear
    convolution: Parameter


class Mlp(NamedTuple):
    projections: tuple[Linear, ...]  # side by side: gate, then up
    output: Linear
    activation: Activation
    output_gate: Linear | None = None  # one sigmoid for the whole result


class MixtureOfExperts(NamedTuple):
    router: Linear
    experts: Mlp
    used: int
    normalizes: bool = True  # the weights of the experts that are used add up to 1
    router_norm: Norm | None = None  # in place of the branch's own
    expert_scales: Parameter | None = None


class PerLayerInput(NamedTuple):
    """Gates this layer's part of the per-layer embeddings."""

    gate: Linear
    output: Linear
    activation: Activation


Part = Attention | DeltaRule | ShortConvolution | Mlp | MixtureOfExperts | PerLayerInput


class Branch(NamedTuple):
    norm: Norm | None
    part: Part
    post_norm: Norm | None = None


class Layer(NamedTuple):
    """Each of these is added to the residual stream in turn."""

    mixer: Branch
    feed_forward: tuple[Branch, ...]  # they read the same input, and are summed
    post_norm: Norm | None = None  # of that sum
    per_layer_input: Branch | None = None
    scale: Parameter | None = None  # of the whole stream, at the end

    @property
    def branches(self) -> tuple[Branch, ...]:
        return (self.mixer, *self.feed_forward, *filter(None, [self.per_layer_input]))

    @property
    def attention(self) -> Attention | None:
        """If it keeps keys and values."""
        part = self.mixer.part
        return part if isinstance(part, Attention) and part.borrows_from is None else None

    @property
    def states(self) -> tuple[Shape, ...]:
        """What a recurrent layer keeps for each sequence: its convolution's last inputs, then any matrices."""
        part = self.mixer.part
        if not isinstance(part, DeltaRule | ShortConvolution):
            return ()
        channels, _, taps = part.convolution.shape
        matrices = [(part.value_heads, part.key_size, part.value_size)] if isinstance(part, DeltaRule) else []
        return ((taps - 1, channels), *matrices)


class PerLayerEmbedding(NamedTuple):
    table: Linear
    projection: Linear  # of the ordinary embedding
    norm: Norm


class Clusters(NamedTuple):
    """Only the tokens of the `used` likeliest clusters are in the running."""

    centroids: Linear
    ordering: Parameter  # the tokens of each cluster in turn
    used: int


class DraftHead(NamedTuple):
    """Guesses the token after next, from the next token's embedding and the hidden state that it was picked from."""

    projection: Linear  # of those two, side by side
    layers: tuple[Layer, ...]
    norm: Norm
    output: Linear
    embedding_norm: Norm | None = None
    hidden_norm: Norm | None = None
    back: Linear | None = None  # to the model's own size, for the next guess
    clusters: Clusters | None = None

    @property
    def keeps_keys(self) -> bool:
        """Then it is one block, with the model's output layer. Otherwise it borrows the model's keys and values."""
        return bool(self.layers[0].attention)

    @property
    def own_parts(self) -> tuple[object, ...]:
        return tuple(part for part in self if not (self.keeps_keys and part is self.output))


@dataclass(frozen=True)
class Architecture:
    embedding: Linear
    layers: tuple[Layer, ...]
    norm: Norm
    output: Linear
    is_tied: bool  # the output layer is the embedding
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    logit_cap: float = 0.0
    per_layer_embedding: PerLayerEmbedding | None = None
    overflows_float16: bool = False

    @property
    def hidden_size(self) -> int:
        return self.embedding.inputs

    @property
    def window_tokens(self) -> int:
        """The widest sliding window, or 0."""
        return max((layer.attention.window for layer in self.layers if layer.attention), default=0)

    @cached_property
    def has_experts(self) -> bool:
        return any(linear.experts for linear in self.linears)

    @property
    def linears(self) -> list[Linear]:
        return [holder for holder in self._holders() if isinstance(holder, Linear)]

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of every tensor that a file must have. Experts are stacked."""
        return dict(shape_of(holder) for holder in self._holders() if not (self.is_tied and holder == self.output))

    def _holders(self) -> Iterator[Linear | Norm | Parameter]:
        return holders_in((self.embedding, self.per_layer_embedding, self.layers, self.norm, self.output))


def holders_in(part: object) -> Iterator[Linear | Norm | Parameter]:
    """All within `part` that stands for a tensor."""
    if isinstance(part, Linear | Norm | Parameter):
        if part.name:
            yield part
    elif isinstance(part, tuple):
        for member in part:
            yield from holders_in(member)


def shape_of(holder: Linear | Norm | Parameter) -> tuple[str, Shape]:
    if isinstance(holder, Linear):
        return f"{holder.name}.weight", (holder.experts,) * bool(holder.experts) + (holder.outputs, holder.inputs)
    return holder.name, (holder.size,) if isinstance(holder, Norm) else holder.shape
