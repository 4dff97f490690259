"""Families whose feed-forward is a mixture of experts."""

from ..architecture import Activation, Architecture, Layer, Parameter
from .config import Config
from .llama import granite
from .parts import Parts, blocks_of, model


def mixtral(config: Config) -> Architecture:
    window = config.size("sliding_window", 0)
    layers = (block.layer(block.attention(window), block.mixture("mlp.gate")) for block in blocks_of(config))
    return model(config, layers)


def qwen3_moe(config: Config) -> Architecture:
    window = config.size("sliding_window", 0) if config.get("use_sliding_window") else 0

    def layer(index: int, block: Parts) -> Layer:
        is_dense = index in config.listed("mlp_only_layers", []) or (index + 1) % config.size("decoder_sparse_step", 1)
        mixture = block.mixture("mlp.gate", normalizes=bool(config.get("norm_topk_prob")))
        return block.layer(block.attention(window, has_norms=True), block.mlp() if is_dense else mixture)

    return model(config, map(layer, config.blocks, blocks_of(config)))


def granite_moe(config: Config) -> Architecture:
    return granite(config, lambda block: block.mixture("block_sparse_moe.router", "block_sparse_moe.experts"))


def gpt_oss(config: Config) -> Architecture:
    config = config.with_defaults(head_dim=64, sliding_window=128)
    alpha, limit = config.number("swiglu_alpha", 1.702), config.number("swiglu_limit", 7)

    def layer(block: Parts, window: int) -> Layer:
        sinks = Parameter(f"{block.prefix}self_attn.sinks", (config.size("num_attention_heads"),))
        mixture = block.mixture("mlp.router")
        experts = mixture.experts._replace(activation=Activation(linear=alpha, up_offset=1.0, limit=limit))
        return block.layer(block.attention(window, sinks=sinks), mixture._replace(experts=experts))

    return model(config, map(layer, blocks_of(config), config.windows(full_every=2)))
