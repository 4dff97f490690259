"""Tiny configurations of each family that our own decoder runs, with every option that changes its computation."""

GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
SLIDING = GROUPED | {"sliding_window": 24}
ALTERNATING = SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2.0}
DELTA = GROUPED | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
GEMMA_4 = ALTERNATING | {"global_head_dim": 32, "final_logit_softcapping": 3.0, "vocab_size_per_layer_input": 320}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 32.0, "original_max_position_embeddings": 32}

# What follows a slash in a name tells two configurations of one family apart.
OWN_FAMILIES = {
    "llama": GROUPED | {"attention_bias": True, "mlp_bias": True},
    "llama/odd sizes": {"hidden_size": 72, "intermediate_size": 100, "num_attention_heads": 3, "vocab_size": 333},
    "mistral": SLIDING,
    "ministral3": GROUPED
    | {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}},
    "qwen2": ALTERNATING | {"use_sliding_window": True},
    "qwen3": ALTERNATING | {"use_sliding_window": True},
    "smollm3": GROUPED | {"no_rope_layers": [0, 1]},
    "phi3": {"num_key_value_heads": 2, "sliding_window": 24, "partial_rotary_factor": 0.75},
    "granite": {"num_key_value_heads": 2, **GRANITE},
    "glm": GROUPED,
    "glm4": GROUPED,
    "gemma": GROUPED,
    "gemma2": ALTERNATING | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16},
    "gemma3_text": ALTERNATING,
    "gemma4_text": GEMMA_4
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
    },
    "gemma4_text/experts": GEMMA_4
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
    "mixtral": SLIDING | {"num_local_experts": 4},
    "qwen3_moe": GROUPED | EXPERTS | {"mlp_only_layers": [0]},
    "granitemoe": {"num_key_value_heads": 2, "num_local_experts": 4, **GRANITE},
    "gpt_oss": ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 1.0},
    "qwen3_5_text": DELTA,
    "qwen3_5_moe_text": DELTA | EXPERTS | {"shared_expert_intermediate_size": 32},
    "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
}
