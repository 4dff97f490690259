"""The parts that most families share, under their usual names. A family changes what differs."""

from collections.abc import Iterable
from typing import Any

from ..architecture import Architecture, Attention, Branch, Layer, Linear, MixtureOfExperts, Mlp, Norm, Part, Rotary
from .config import Config

QKV, GATE_AND_UP = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")


class Parts:
    """Of one block, or with None, of the model outside its blocks."""

    def __init__(self, config: Config, block: int | None = None) -> None:
        self.config, self.prefix = config, "" if block is None else f"layers.{block}."
        self.hidden_size = config.hidden_size

    def norm(self, name: str, size: int | None = None) -> Norm:
        epsilon, offset = self.config.number("rms_norm_eps", 1e-6), self.config.number("norm_offset", 0)
        return Norm(name and f"{self.prefix}{name}.weight", size or self.hidden_size, epsilon, offset)

    def into(self, name: str, outputs: int, experts: int = 0) -> Linear:
        """A layer that reads the residual stream."""
        return Linear(self.prefix + name, self.hidden_size, outputs, experts)

    def out_of(self, name: str, inputs: int, experts: int = 0) -> Linear:
        return Linear(self.prefix + name, inputs, self.hidden_size, experts)

    def attention(self, window: int = 0, *, is_fused: bool = False, has_norms: bool = False, **own: Any) -> Attention:
        config = self.config
        heads, size = config.size("num_attention_heads"), config.head_size
        key_heads = config.size("num_key_value_heads", heads)
        if heads % key_heads or size % 2:
            raise config.odd("num_attention_heads")
        if "dynamic" in str(config.rope.get("rope_type")):  # its frequencies change as a chat grows
            raise config.odd("rope_parameters")
        widths = [heads * size * (2 if own.get("is_gated") else 1), key_heads * size, key_heads * size]
        layers = [("qkv_proj", sum(widths))] if is_fused else zip(QKV, widths, strict=True)
        return Attention(
            projections=tuple(self.into(f"self_attn.{name}", width) for name, width in layers),
            output=self.out_of("self_attn.o_proj", heads * size),
            heads=heads,
            key_heads=key_heads,
            head_size=size,
            scaling=size**-0.5,
            rotary=Rotary(None, size),
            window=window,
            query_norm=self.norm("self_attn.q_norm", size) if has_norms else None,
            key_norm=self.norm("self_attn.k_norm", size) if has_norms else None,
        )._replace(**own)

    def partial_rotary(self, **own: Any) -> Rotary:
        size = int(self.config.head_size * self.config.rope.number("partial_rotary_factor"))
        if not 0 < size <= self.config.head_size or size % 2:
            raise self.config.odd("partial_rotary_factor")
        return Rotary(None, size, **own)

    def mlp(self, name: str = "mlp", inner: int | None = None, *, is_fused: bool = False, experts: int = 0) -> Mlp:
        inner = inner or self.config.size("intermediate_size")
        layers = {"gate_up_proj": 2 * inner} if is_fused else dict.fromkeys(GATE_AND_UP, inner)
        projections = tuple(self.into(f"{name}.{layer}", width, experts) for layer, width in layers.items())
        return Mlp(projections, self.out_of(f"{name}.down_proj", inner, experts), self.config.activation)

    def mixture(self, router: str, name: str = "mlp.experts", **own: Any) -> MixtureOfExperts:
        config = self.config
        count, used = config.size("num_local_experts", config.get("num_experts")), config.size("num_experts_per_tok")
        if used > count:
            raise config.odd("num_experts_per_tok")
        inner = config.size("moe_intermediate_size", config.get("intermediate_size"))
        return MixtureOfExperts(self.into(router, count), self.mlp(name, inner, experts=count), used, **own)

    def layer(self, mixer: Part, *feed_forward: Part) -> Layer:
        norm = self.norm("post_attention_layernorm")
        branches = tuple(Branch(norm, part) for part in feed_forward or [self.mlp()])
        return Layer(Branch(self.norm("input_layernorm"), mixer), branches)


def model(config: Config, layers: Iterable[Layer], norm: str = "norm", **own: Any) -> Architecture:
    parts = Parts(config)
    embedding = parts.into("embed_tokens", config.size("vocab_size"))
    output, is_tied = embedding._replace(name="lm_head"), bool(config.get("tie_word_embeddings"))
    return Architecture(embedding, tuple(layers), parts.norm(norm), output, is_tied, **own)


def blocks_of(config: Config) -> list[Parts]:
    return [Parts(config, block) for block in config.blocks]
