"""Families in which most layers keep a state of fixed size, in place of keys and values."""

from collections.abc import Callable

from ..architecture import Architecture, Branch, DeltaRule, Layer, Mlp, Parameter, Part, ShortConvolution
from .config import FULL, Config
from .parts import Parts, blocks_of, model


def qwen3_5(config: Config, feed_forward: Callable[[Parts], list[Part]] = lambda block: [block.mlp()]) -> Architecture:
    config = config.with_defaults(head_dim=256, partial_rotary_factor=0.25).with_values(norm_offset=1)

    def layer(block: Parts, kind: str) -> Layer:
        attention = block.attention(has_norms=True, is_gated=True, rotary=block.partial_rotary())
        return block.layer(attention if kind == FULL else _delta_rule(block), *feed_forward(block))

    kinds = config.layer_types("linear_attention", config.size("full_attention_interval", 4))
    return model(config, map(layer, blocks_of(config), kinds))


def qwen3_5_moe(config: Config) -> Architecture:
    def feed_forward(block: Parts) -> list[Part]:
        shared = block.mlp("mlp.shared_expert", config.size("shared_expert_intermediate_size"))
        return [shared._replace(output_gate=block.into("mlp.shared_expert_gate", 1)), block.mixture("mlp.gate")]

    return qwen3_5(config, feed_forward)


def _delta_rule(block: Parts) -> DeltaRule:
    config, name = block.config, f"{block.prefix}linear_attn"
    key_heads, value_heads = config.size("linear_num_key_heads"), config.size("linear_num_value_heads")
    key_size, value_size = config.size("linear_key_head_dim"), config.size("linear_value_head_dim")
    if value_heads % key_heads:
        raise config.odd("linear_num_value_heads")
    values = value_heads * value_size
    widths = {"qkv": 2 * key_heads * key_size + values, "z": values, "b": value_heads, "a": value_heads}
    return DeltaRule(
        projections=tuple(block.into(f"linear_attn.in_proj_{part}", width) for part, width in widths.items()),
        output=block.out_of("linear_attn.out_proj", values),
        convolution=Parameter(f"{name}.conv1d.weight", (widths["qkv"], 1, config.size("linear_conv_kernel_dim"))),
        log_decay=Parameter(f"{name}.A_log", (value_heads,)),
        step_bias=Parameter(f"{name}.dt_bias", (value_heads,)),
        norm=block.norm("linear_attn.norm", value_size)._replace(offset=0.0),
        key_heads=key_heads,
        value_heads=value_heads,
        key_size=key_size,
        value_size=value_size,
        is_tiled=bool(config.get("linear_heads_are_tiled")),
    )


def lfm2(config: Config) -> Architecture:
    if config.get("conv_bias"):
        raise config.odd("conv_bias")
    attending = config.listed("full_attn_idxs", list(config.blocks))
    config = config.with_values(rms_norm_eps=config.number("norm_eps", 1e-5), hidden_act="silu").with_defaults(
        tie_word_embeddings=config.get("tie_embedding", True),
        layer_types=[FULL if block in attending else "conv" for block in config.blocks],
    )
    hidden, size, inner = config.hidden_size, config.head_size, _lfm2_inner_size(config)

    def layer(block: Parts, kind: str) -> Layer:
        attention = block.attention(
            output=block.out_of("self_attn.out_proj", config.size("num_attention_heads") * size),
            query_norm=block.norm("self_attn.q_layernorm", size),
            key_norm=block.norm("self_attn.k_layernorm", size),
        )
        taps = Parameter(f"{block.prefix}conv.conv.weight", (hidden, 1, config.size("conv_L_cache", 3)))
        conv = ShortConvolution(block.into("conv.in_proj", 3 * hidden), block.out_of("conv.out_proj", hidden), taps)
        gate_and_up = block.into("feed_forward.w1", inner), block.into("feed_forward.w3", inner)
        mlp = Mlp(gate_and_up, block.out_of("feed_forward.w2", inner), config.activation)
        mixer = Branch(block.norm("operator_norm"), attention if kind == FULL else conv)
        return Layer(mixer, (Branch(block.norm("ffn_norm"), mlp),))

    return model(config, map(layer, blocks_of(config), config.layer_types("conv")), norm="embedding_norm")


def _lfm2_inner_size(config: Config) -> int:
    inner, multiple = (
        config.size("block_ff_dim", config.get("intermediate_size")),
        config.size("block_multiple_of", 256),
    )
    if not config.get("block_auto_adjust_ff_dim", True):
        return inner
    return -(-int(config.number("block_ffn_dim_multiplier", 1) * (2 * inner // 3)) // multiple) * multiple
