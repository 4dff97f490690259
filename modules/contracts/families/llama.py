"""Llama, and the dense families that differ from it in details."""

from collections.abc import Callable

from ..architecture import Architecture, Branch, Layer, Part, Rotary
from .config import FULL, SLIDING, Config
from .parts import Parts, blocks_of, model


def llama(config: Config) -> Architecture:
    return model(config, (block.layer(block.attention()) for block in blocks_of(config)))


def mistral(config: Config) -> Architecture:
    window = config.size("sliding_window", 0)
    return model(config, (block.layer(block.attention(window)) for block in blocks_of(config)))


def ministral3(config: Config) -> Architecture:
    growth, tokens = config.rope.number("llama_4_scaling_beta"), config.rope.size("original_max_position_embeddings")
    rotary, window = Rotary(None, config.head_size, False, growth, tokens), config.size("sliding_window", 0)
    return model(config, (block.layer(block.attention(window, rotary=rotary)) for block in blocks_of(config)))


def qwen2(config: Config, has_norms: bool = False) -> Architecture:
    first_sliding = config.size("max_window_layers", 0) if config.get("use_sliding_window") else len(config.blocks)
    config = config.with_defaults(layer_types=[FULL if block < first_sliding else SLIDING for block in config.blocks])
    blocks = zip(blocks_of(config), config.windows(), strict=True)
    return model(config, (block.layer(block.attention(window, has_norms=has_norms)) for block, window in blocks))


def qwen3(config: Config) -> Architecture:
    return qwen2(config.with_defaults(head_dim=128), has_norms=True)


def smollm3(config: Config) -> Architecture:
    config, interval = config.with_defaults(tie_word_embeddings=True), config.size("no_rope_layer_interval", 4)
    has_rope = config.per_block("no_rope_layers", [(block + 1) % interval for block in config.blocks])
    layers = (
        block.layer(block.attention(window, rotary=Rotary(None, config.head_size) if turns else None))
        for block, window, turns in zip(blocks_of(config), config.windows(), has_rope, strict=True)
    )
    return model(config, layers)


def phi3(config: Config) -> Architecture:
    window = config.size("sliding_window", 0)
    layers = (
        block.layer(block.attention(window, is_fused=True, rotary=block.partial_rotary()), block.mlp(is_fused=True))
        for block in blocks_of(config)
    )
    return model(config, layers)


def granite(config: Config, feed_forward: Callable[[Parts], Part] = Parts.mlp) -> Architecture:
    scaling = config.number("attention_multiplier", 1)
    return model(
        config,
        (block.layer(block.attention(scaling=scaling), feed_forward(block)) for block in blocks_of(config)),
        embedding_scale=config.number("embedding_multiplier", 1),
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / (config.number("logits_scaling", 1) or 1),
    )


def _glm_layer(block: Parts) -> Layer:
    return block.layer(block.attention(rotary=block.partial_rotary(is_interleaved=True)), block.mlp(is_fused=True))


def glm(config: Config, layer: Callable[[Parts], Layer] = _glm_layer) -> Architecture:
    config = config.with_defaults(head_dim=128, partial_rotary_factor=0.5)
    return model(config, map(layer, blocks_of(config)))


def glm4(config: Config) -> Architecture:
    def with_post_norms(block: Parts) -> Layer:
        mixer, feed_forward, *_ = _glm_layer(block)
        mixer = Branch(mixer.norm, mixer.part, block.norm("post_self_attn_layernorm"))
        return Layer(mixer, feed_forward, block.norm("post_mlp_layernorm"))

    return glm(config, with_post_norms)
