"""Gemma's four generations."""

from collections.abc import Iterable
from typing import Any

from ..architecture import (
    Architecture,
    Attention,
    Branch,
    Layer,
    Linear,
    Parameter,
    PerLayerEmbedding,
    PerLayerInput,
    Rotary,
)
from .config import FULL, SLIDING, Config
from .parts import Parts, blocks_of, model


def gemma(config: Config) -> Architecture:
    config = _as_usual(config)
    return _model(config, (block.layer(block.attention()) for block in blocks_of(config)))


def gemma2(config: Config) -> Architecture:
    config, cap = _as_usual(config), config.number("attn_logit_softcapping", 0)
    blocks = zip(blocks_of(config), config.windows(full_every=2), strict=True)
    layers = (
        _layer(block, block.attention(window, scaling=_scaling(config), soft_cap=cap)) for block, window in blocks
    )
    return _model(config, layers)


def gemma3(config: Config) -> Architecture:
    config = _as_usual(config)

    def layer(block: Parts, window: int) -> Layer:
        rotary = Rotary(SLIDING if window else FULL, config.head_size)
        return _layer(block, block.attention(window, has_norms=True, scaling=_scaling(config), rotary=rotary))

    return _model(config, map(layer, blocks_of(config), config.windows(config.size("sliding_window_pattern", 6))))


def gemma4(config: Config) -> Architecture:
    config = _as_usual(config.with_defaults(sliding_window=512, hidden_size_per_layer_input=256))
    config = config.with_values(norm_offset=0, num_experts_per_tok=config.get("top_k_experts"))
    windows = [*config.windows(full_every=6)[:-1], 0]
    owners = windows[: len(windows) - config.size("num_kv_shared_layers", 0)]
    if set(owners) != set(windows):
        raise config.odd("num_kv_shared_layers")
    lenders = {window: block for block, window in enumerate(owners)}
    layers = (
        _gemma4_layer(Parts(_own_sizes(config, block, window), block), window, lenders[window], block >= len(owners))
        for block, window in enumerate(windows)
    )
    if not (size := config.size("hidden_size_per_layer_input", 0)):
        return _model(config, layers)
    outer, width = Parts(config), len(windows) * size
    table = Linear("embed_tokens_per_layer", width, config.size("vocab_size_per_layer_input", config.get("vocab_size")))
    if table.outputs < config.size("vocab_size"):
        raise config.odd("vocab_size_per_layer_input")
    projection, norm = outer.into("per_layer_model_projection", width), outer.norm("per_layer_projection_norm", size)
    return _model(config, layers, per_layer_embedding=PerLayerEmbedding(table, projection, norm))


def gemma4_borrowing(config: Config, lender: Architecture) -> Architecture:
    """One whose layers all read another model's keys and values: those of its last layer of the same kind."""
    config = _as_usual(config.with_defaults(sliding_window=512)).with_values(norm_offset=0)
    owners = {bool(own.window): (block, own) for block, layer in enumerate(lender.layers) if (own := layer.attention)}

    def layer(block: int, window: int) -> Layer:
        parts, (owner, theirs) = Parts(_own_sizes(config, block, window), block), owners.get(bool(window), (0, None))
        made = _gemma4_layer(parts, window, owner, borrows=True)
        ours = made.mixer.part
        if (
            not (theirs and isinstance(ours, Attention) and ours.rotary == theirs.rotary)
            or ours.heads % theirs.key_heads
        ):
            raise config.odd("layer_types")
        return made._replace(
            mixer=made.mixer._replace(part=ours._replace(key_heads=theirs.key_heads, window=theirs.window))
        )

    return _model(config, (layer(*each) for each in enumerate([*config.windows(full_every=6)[:-1], 0])))


def _own_sizes(config: Config, block: int, window: int) -> Config:
    """Layers that see every token have larger heads. Files have two ways to say so."""
    if config.get("per_layer_config") is not None:
        overrides = config.section("per_layer_config")
        key = next((key for key in overrides.stored if key.isdecimal() and int(key) == block), "")
        return config.with_values(**overrides.section(key).stored)
    key_heads = config.get("attention_k_eq_v") and config.get("num_global_key_value_heads")
    larger = config.with_values(
        head_dim=config.size("global_head_dim", 512), num_key_value_heads=key_heads or config.get("num_key_value_heads")
    )
    return config if window else larger


def _gemma4_layer(block: Parts, window: int, lender: int, borrows: bool) -> Layer:
    config, size = block.config, block.config.head_size
    rotary = Rotary(SLIDING if window else FULL, size)
    attention = block.attention(window, has_norms=True, scaling=1.0, rotary=rotary, value_norm=block.norm("", size))
    if borrows:
        attention = attention._replace(projections=attention.projections[:1], key_norm=None, borrows_from=lender)
    elif config.get("attention_k_eq_v") and not window:
        attention = attention._replace(projections=attention.projections[:2])
    inner = config.size("intermediate_size") * (2 if borrows and config.get("use_double_wide_mlp") else 1)
    layer = _layer(block, attention, inner)._replace(scale=Parameter(f"{block.prefix}layer_scalar", (1,)))

    if config.get("enable_moe_block"):
        scales = Parameter(f"{block.prefix}router.per_expert_scale", (config.size("num_experts"),))
        norm = block.norm("")._replace(name=f"{block.prefix}router.scale", scale=block.hidden_size**-0.5)
        mixture = block.mixture("router.proj", "experts", router_norm=norm, expert_scales=scales)
        dense = layer.feed_forward[0]._replace(post_norm=block.norm("post_feedforward_layernorm_1"))
        sparse = Branch(block.norm("pre_feedforward_layernorm_2"), mixture, block.norm("post_feedforward_layernorm_2"))
        layer = layer._replace(feed_forward=(dense, sparse))
    if width := config.size("hidden_size_per_layer_input", 0):
        gate, output = block.into("per_layer_input_gate", width), block.out_of("per_layer_projection", width)
        branch = Branch(None, PerLayerInput(gate, output, config.activation), block.norm("post_per_layer_input_norm"))
        layer = layer._replace(per_layer_input=branch)
    return layer


def _as_usual(config: Config) -> Config:
    """Gemma's files leave out what is usual for it."""
    if config.get("use_bidirectional_attention") in (True, "all"):
        raise config.odd("use_bidirectional_attention")
    activation = config.get("hidden_activation", config.get("hidden_act", "gelu"))
    usual = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096}
    return config.with_defaults(**usual, vocab_size=262_208, tie_word_embeddings=True).with_values(
        norm_offset=1, hidden_act="gelu_pytorch_tanh" if activation == "gelu" else activation
    )


def _scaling(config: Config) -> float:
    return float(config.size("query_pre_attn_scalar", 256) ** -0.5)


def _layer(block: Parts, attention: Attention, inner: int | None = None) -> Layer:
    mixer = Branch(block.norm("input_layernorm"), attention, block.norm("post_attention_layernorm"))
    mlp = Branch(block.norm("pre_feedforward_layernorm"), block.mlp(inner=inner))
    return Layer(mixer, (mlp,), block.norm("post_feedforward_layernorm"))


def _model(config: Config, layers: Iterable[Layer], **own: Any) -> Architecture:
    scale, cap = config.hidden_size**0.5, config.number("final_logit_softcapping", 0)
    return model(config, layers, embedding_scale=scale, logit_cap=cap, overflows_float16=True, **own)
