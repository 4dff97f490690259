"""For each family of GGUF file, config.json's settings and the keys that llama.cpp's converter writes for them."""

import numpy as np

TIED = {"tie_word_embeddings": True}
ROPE = {"rope_type": "default", "rope_theta": 1e6}
LOCAL_ROPE = ROPE | {"rope_theta": 1e4}
YARN = ROPE | {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 32}
YARN_KEYS = {"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 32}
EXPERTS, USED = 4, 2
EXPERT_KEYS = {"expert_count": EXPERTS, "expert_used_count": USED, "expert_feed_forward_length": 256}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2.0}
GRANITE_KEYS = {"embedding_scale": 3.0, "residual_scale": 0.4, "attention.scale": 0.1, "logit_scale": 2.0}
DELTA = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 8,
}
DELTA_KEYS = {
    "full_attention_interval": 2,
    "rope.dimension_count": 16,
    "rope.dimension_sections": [3, 3, 2, 0],
    "ssm.conv_kernel": 4,
    "ssm.state_size": 32,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 8,
    "ssm.inner_size": 256,
}
GEMMA_4 = TIED | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 24,
    "global_head_dim": 128,
    "final_logit_softcapping": 3.0,
    "vocab_size_per_layer_input": 258,
    # Only a quarter of a full layer's frequencies turn.
    "tensors": {"rope_freqs.weight": np.array([1] * 16 + [1e30] * 48, np.float32)},
}
GEMMA_4_KEYS = {
    "attention.sliding_window_pattern": [True, False] * 2,
    "final_logit_softcapping": 3.0,
    "rope.freq_base_swa": 1e4,
    **dict.fromkeys(("attention.key_length", "attention.value_length", "rope.dimension_count"), 128),
    **dict.fromkeys(("attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"), 64),
}

# What follows a slash in a name tells two configurations of one family apart.
CONFIGURATIONS = {
    **dict.fromkeys(("llama", "qwen2"), ({}, {})),
    "qwen3": ({"head_dim": 128}, {}),
    "smollm3": (TIED | {"num_hidden_layers": 4}, {"attention.rope_pattern": [True, True, True, False]}),
    "phi3": ({}, {"attention.sliding_window": 0}),
    "mistral3": (
        {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}},
        YARN_KEYS | {"attention.temperature_scale": 0.5, "rope.scaling.yarn_log_multiplier": 1.0},
    ),
    "granite": (GRANITE, GRANITE_KEYS),
    "granitemoe": (
        GRANITE | {"num_local_experts": EXPERTS, "num_experts_per_tok": USED},
        GRANITE_KEYS | EXPERT_KEYS | {"expert_feed_forward_length": None},
    ),
    "glm4": ({}, {"rope.dimension_count": 32}),
    "gemma": (TIED, {}),
    "gemma2": (
        TIED
        | {
            "sliding_window": 24,
            "query_pre_attn_scalar": 64,
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 3.0,
        },
        {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
    "gemma3": (
        TIED
        | {
            "num_hidden_layers": 6,
            "sliding_window": 24,
            "query_pre_attn_scalar": 64,
            "rope_parameters": {
                "full_attention": ROPE | {"rope_type": "linear", "factor": 8.0},
                "sliding_attention": LOCAL_ROPE,
            },
        },
        {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    ),
    "gemma4": (
        GEMMA_4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 256},
        GEMMA_4_KEYS
        | {
            "attention.shared_kv_layers": 2,
            "feed_forward_length": [256, 256, 512, 512],
            "embedding_length_per_layer_input": 256,
        },
    ),
    "gemma4/experts": (
        GEMMA_4
        | {"enable_moe_block": True, "num_experts": EXPERTS, "top_k_experts": USED, "moe_intermediate_size": 256}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
        GEMMA_4_KEYS
        | EXPERT_KEYS
        | {
            "attention.head_count_kv": [2, 1, 2, 1],
            "attention.shared_kv_layers": 0,
            "embedding_length_per_layer_input": 0,
        },
    ),
    "qwen3moe": (
        {"num_experts": EXPERTS, "num_experts_per_tok": USED, "moe_intermediate_size": 256, "norm_topk_prob": True},
        EXPERT_KEYS,
    ),
    "qwen35": (DELTA, DELTA_KEYS),
    "qwen35/merged": (
        DELTA | {"merged": {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}},
        DELTA_KEYS | {"attention.recurrent_layers": [True, False, True], "full_attention_interval": 4},
    ),
    "qwen35moe": (
        DELTA
        | {
            "num_experts": EXPERTS,
            "num_experts_per_tok": USED,
            "num_hidden_layers": 2,
            "layer_types": DELTA["layer_types"][:2],
            "moe_intermediate_size": 256,
            "shared_expert_intermediate_size": 512,
        },
        DELTA_KEYS | EXPERT_KEYS | {"expert_shared_feed_forward_length": 512},
    ),
    "gpt-oss": (
        {
            "num_local_experts": EXPERTS,
            "num_experts_per_tok": USED,
            "sliding_window": 24,
            "rope_parameters": YARN | {"truncate": False},
        },
        EXPERT_KEYS | YARN_KEYS,
    ),
    "lfm2": (
        {"layer_types": ["conv", "full_attention"], "norm_eps": 1e-3, "block_auto_adjust_ff_dim": False},
        {"attention.head_count_kv": [0, 2], "shortconv.l_cache": 3},
    ),
}


def arguments_for(name, uses_every_expert=False):
    """For `save_gguf`."""
    family, (settings, keys) = name.partition("/")[0], CONFIGURATIONS[name]
    if uses_every_expert and "expert_count" in keys:
        settings = settings | dict.fromkeys(settings.keys() & {"num_experts_per_tok", "top_k_experts"}, EXPERTS)
        keys = keys | {"expert_used_count": EXPERTS}
    return settings | {"family": family, "keys": {f"{family}.{key}": value for key, value in keys.items()}}
