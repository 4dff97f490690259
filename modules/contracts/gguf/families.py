"""A GGUF header as the config.json that it stands for."""

from collections.abc import Callable
from typing import Any

from ..architecture import Architecture
from ..families import FAMILIES as DESCRIBED
from ..families.config import FULL, MAX_BLOCKS, SLIDING, Unsupported
from ..families.config import Config as Checked
from .header import Header
from .keys import Keys

OUTPUT = "output.weight"
# These say where a file came from, or are the tokenizer's.
OTHER_NAMESPACES = ("general.", "split.", "quantize.", "mradermacher.", "tokenizer.")

Config = dict[str, Any]


def _llama(keys: Keys, config: Config) -> Config:
    return {"model_type": "mixtral", **_experts(keys)} if keys.get("expert_count") else {"model_type": "llama"}


def _mistral3(keys: Keys, config: Config) -> Config:
    if not (growth := keys.get("attention.temperature_scale")):
        return {"model_type": "llama"}
    if config["rope_parameters"]["rope_type"] != "yarn":
        raise keys.odd("attention.temperature_scale")
    own = {
        "llama_4_scaling_beta": growth,
        "mscale": 1.0,
        "mscale_all_dim": keys.number("rope.scaling.yarn_log_multiplier"),
    }
    return {"model_type": "ministral3", "rope_parameters": config["rope_parameters"] | own}


def _granite(keys: Keys, config: Config) -> Config:
    if keys.get("rope.scaling.finetuned") is False:  # which here means that it has no rope
        raise keys.odd("rope.scaling.finetuned")
    keys.expect("expert_shared_feed_forward_length", 0)
    return (_experts(keys) if keys.get("expert_count") else {}) | {
        "model_type": "granitemoe" if keys.get("expert_count") else "granite",
        "attention_multiplier": keys.number("attention.scale", config["head_dim"] ** -0.5),
        "embedding_multiplier": keys.number("embedding_scale", 1),
        "residual_multiplier": keys.number("residual_scale", 1),
        "logits_scaling": keys.number("logit_scale"),
    }


def _gemma2(keys: Keys, config: Config) -> Config:
    is_27b = config["num_hidden_layers"] == 46  # as in Gemma 3
    return {
        "query_pre_attn_scalar": config["hidden_size"] // config["num_attention_heads"]
        if is_27b
        else config["head_dim"],
        "sliding_window": keys.size("attention.sliding_window", 4096),
        "attn_logit_softcapping": keys.number("attn_logit_softcapping", 50),
        "final_logit_softcapping": keys.number("final_logit_softcapping", 30),
    }


def _smollm3(keys: Keys, config: Config) -> Config:
    has_rope = [int(block % 4 < 3) for block in range(config["num_hidden_layers"])]
    keys.expect("attention.rope_pattern", tuple(has_rope))
    return {"no_rope_layers": has_rope}


def _phi3(keys: Keys, config: Config) -> Config:
    keys.expect("attention.sliding_window", 0)  # llama.cpp ignores any other, and transformers does not
    if config["rope_parameters"]["rope_type"] != "default":
        raise keys.odd("rope.scaling.factor")
    return {}


def _gemma3(keys: Keys, config: Config) -> Config:
    blocks, local_base = config["num_hidden_layers"], keys.number("rope.freq_base_swa", 10_000)
    # Files leave this out, and llama.cpp knows the one model that differs, the 27B, by its depth.
    query_size = config["hidden_size"] // config["num_attention_heads"] if blocks == 62 else config["head_dim"]
    return {
        "model_type": "gemma3_text",
        "query_pre_attn_scalar": query_size,
        "sliding_window": keys.size("attention.sliding_window"),
        "layer_types": ["sliding_attention" if block % 6 < 5 else "full_attention" for block in range(blocks)],
        "rope_parameters": {
            "full_attention": config["rope_parameters"],
            "sliding_attention": {"rope_type": "default", "rope_theta": local_base},
        },
    }


def _gemma4(keys: Keys, config: Config) -> Config:
    blocks, size = config["num_hidden_layers"], keys.size("attention.key_length_swa")
    slides = keys.per_block("attention.sliding_window_pattern", blocks)
    key_heads, inner = keys.per_block("attention.head_count_kv", blocks), keys.per_block("feed_forward_length", blocks)
    if slides[-1]:
        raise keys.odd("attention.sliding_window_pattern")
    for key in ("attention.value_length_swa", "rope.dimension_count_swa"):
        keys.expect(key, size)
    larger = {"head_dim": config["head_dim"], "num_key_value_heads": key_heads[-1]}
    own = _gemma3(keys, config) | {
        "model_type": "gemma4_text",
        "layer_types": [SLIDING if is_sliding else FULL for is_sliding in slides],
        "head_dim": size,
        "num_key_value_heads": key_heads[0],
        "per_layer_config": {block: larger for block in range(blocks) if not slides[block]},
        "attention_k_eq_v": f"blk.{slides.index(False)}.attn_v.weight" not in keys.tensors,
        "num_kv_shared_layers": keys.get("attention.shared_kv_layers", 0),
        "intermediate_size": inner[0],
        "use_double_wide_mlp": inner[-1] > inner[0],
        "hidden_size_per_layer_input": keys.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": config["vocab_size"],
        "final_logit_softcapping": keys.get("final_logit_softcapping") or None,
    }
    if keys.get("expert_count"):
        own |= {"enable_moe_block": True, "moe_intermediate_size": keys.size("expert_feed_forward_length")}
        own |= {"num_experts": keys.size("expert_count"), "top_k_experts": keys.size("expert_used_count")}
    return own


def _qwen3_moe(keys: Keys, config: Config) -> Config:
    inner = keys.size("expert_feed_forward_length")
    return {"model_type": "qwen3_moe", "norm_topk_prob": True, "moe_intermediate_size": inner, **_experts(keys)}


def _qwen3_5(keys: Keys, config: Config) -> Config:
    blocks, interval = config["num_hidden_layers"], keys.size("full_attention_interval", 4)
    usual = [(block + 1) % interval for block in range(blocks)]
    keys.get("rope.dimension_sections")  # they divide the rope among a picture's axes, and text is alike on all
    return _partial_rope(keys, config) | {
        "model_type": "qwen3_5_text",
        "layer_types": [
            "linear_attention" if recurs else FULL
            for recurs in keys.per_block("attention.recurrent_layers", blocks, usual)
        ],
        "linear_conv_kernel_dim": keys.size("ssm.conv_kernel"),
        "linear_key_head_dim": keys.size("ssm.state_size"),
        "linear_num_key_heads": keys.size("ssm.group_count"),
        "linear_num_value_heads": keys.size("ssm.time_step_rank"),
        "linear_value_head_dim": keys.size("ssm.inner_size") // keys.size("ssm.time_step_rank"),
        "linear_heads_are_tiled": True,
    }


def _qwen3_5_moe(keys: Keys, config: Config) -> Config:
    return _qwen3_5(keys, config) | {
        "model_type": "qwen3_5_moe_text",
        "num_experts": keys.size("expert_count"),
        "num_experts_per_tok": keys.size("expert_used_count"),
        "moe_intermediate_size": keys.size("expert_feed_forward_length"),
        "shared_expert_intermediate_size": keys.size("expert_shared_feed_forward_length"),
    }


def _gpt_oss(keys: Keys, config: Config) -> Config:
    rope = config["rope_parameters"]
    return _experts(keys) | {
        "model_type": "gpt_oss",
        "intermediate_size": keys.size("expert_feed_forward_length"),
        "sliding_window": keys.size("attention.sliding_window"),
        "rope_parameters": {"truncate": False} | rope if rope["rope_type"] == "yarn" else rope,  # older files omit it
    }


def _lfm2(keys: Keys, config: Config) -> Config:
    key_heads = keys.per_block("attention.head_count_kv", config["num_hidden_layers"])
    return {
        "layer_types": [FULL if count else "conv" for count in key_heads],
        "conv_L_cache": keys.size("shortconv.l_cache"),
        "norm_eps": config["rms_norm_eps"],
        "block_auto_adjust_ff_dim": False,
    }


def _experts(keys: Keys) -> Config:
    return {"num_local_experts": keys.size("expert_count"), "num_experts_per_tok": keys.size("expert_used_count")}


def _partial_rope(keys: Keys, config: Config) -> Config:
    if (size := keys.size("rope.dimension_count")) > config["head_dim"] or size % 2:
        raise keys.odd("rope.dimension_count")
    share = {"partial_rotary_factor": size / config["head_dim"]}
    return share | {"rope_parameters": config["rope_parameters"] | share}


# By their names in GGUF, each with what its config.json has beyond the usual. Mistral's files are Llama's.
FAMILIES: dict[str, Callable[[Keys, Config], Config]] = {
    **dict.fromkeys(("qwen2", "qwen3", "gemma"), lambda keys, config: {}),
    "llama": _llama,
    "mistral3": _mistral3,
    "smollm3": _smollm3,
    "phi3": _phi3,
    "granite": _granite,
    "granitemoe": _granite,
    "glm4": _partial_rope,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "qwen3moe": _qwen3_moe,
    "qwen35": _qwen3_5,
    "qwen35moe": _qwen3_5_moe,
    "gpt-oss": _gpt_oss,
    "lfm2": _lfm2,
}


def architecture_in(header: Header) -> Architecture:
    """Raises Unsupported."""
    config = config_of(header)
    return DESCRIBED[config["model_type"]](Checked(config))


def config_of(header: Header) -> Config:
    """Raises Unsupported unless it accounts for every key of the model's."""
    keys = Keys(header.metadata, header.tensors)
    name = keys.get("general.architecture")
    if not (own_config := FAMILIES.get(str(name))):
        raise Unsupported(f"it is of the family {str(name)[:40]}")
    hidden, heads, blocks = map(keys.size, ("embedding_length", "attention.head_count", "block_count"))
    if keys.get("nextn_predict_layers"):  # they only guess at later tokens
        blocks -= keys.size("nextn_predict_layers")
    head_size = keys.size("attention.key_length", hidden // heads)
    if (hidden % heads and name == "llama") or head_size % 2 or not 0 < blocks <= MAX_BLOCKS:
        raise Unsupported("its sizes do not go together")
    tokens, context = header.token_types.total(), keys.size("context_length")
    key_heads = max(keys.per_block("attention.head_count_kv", blocks, heads))
    if not key_heads or heads % key_heads:
        raise Unsupported("its sizes do not go together")

    config = {
        "model_type": name,
        "vocab_size": tokens,
        "hidden_size": hidden,
        "intermediate_size": max(keys.per_block("feed_forward_length", blocks, 0)),
        "num_hidden_layers": blocks,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_size,
        "max_position_embeddings": context,
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _rope(keys, context),
        "tie_word_embeddings": OUTPUT not in header.tensors,
    }
    if name not in ("gemma4", "lfm2"):  # in the others, all blocks are alike
        keys.size("attention.head_count_kv", heads)
    config |= own_config(keys, config)
    usual = {
        "attention.value_length": head_size,
        "vocab_size": tokens,
        "attention.causal": True,
        "general.type": "model",
    }
    usual |= {"rope.dimension_count": head_size, "expert_used_count": 0}
    for key in usual.keys() & keys.unread():
        keys.expect(key, usual[key])
    if "experts" not in " ".join(config):
        keys.expect("expert_count", 0)
    if unknown := [key for key in keys.unread() if not key.startswith(OTHER_NAMESPACES)]:
        raise keys.odd(unknown[0])
    return config


def _rope(keys: Keys, context_tokens: int) -> dict[str, Any]:
    """Llama 3's scaling is not among the keys: it is the tensor rope_freqs, which divides the frequencies."""
    rope = {"rope_type": "default", "rope_theta": keys.number("rope.freq_base", 10_000)}
    kind = keys.get("rope.scaling.type", "linear")
    factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 1))
    trained_tokens = keys.size("rope.scaling.original_context_length", context_tokens)
    keys.get("rope.scaling.finetuned")  # only a remark
    if kind not in ("none", "linear", "yarn"):
        raise keys.odd("rope.scaling.type")
    if factor < 1:
        raise keys.odd("rope.scaling.factor")
    if kind == "none" or factor == 1:
        return rope
    rope |= {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        rope["original_max_position_embeddings"] = trained_tokens
        rope |= {
            key: keys.number(f"rope.scaling.yarn_{key}")
            for key in ("beta_fast", "beta_slow")
            if keys.get(f"rope.scaling.yarn_{key}")
        }
        if (truncates := keys.get("rope.scaling.yarn_truncate")) is not None:
            rope["truncate"] = bool(truncates)
    return rope
