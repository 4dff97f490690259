"""A GGUF header in transformers' terms: the config.json that it stands for, and the names and shapes of its tensors."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, NamedTuple

from .header import Header

EMBEDDING, OUTPUT, ROPE_FACTORS = "token_embd.weight", "output.weight", "rope_freqs.weight"
MAX_BLOCKS = 512  # the deepest models have a quarter of this


class Unsupported(Exception):
    """The file asks for something that our engine is not known to compute rightly. The text is a clause: "it has…"."""


# These say where a file came from, or are the tokenizer's.
OTHER_NAMESPACES = ("general.", "split.", "quantize.", "mradermacher.", "tokenizer.")


class Weight(NamedTuple):
    name: str  # in transformers
    shape: tuple[int, ...]
    permuted_heads: int = 0
    added: float = 0  # to each value, by the converter


class Keys:
    """Notes which keys were understood. Any other might change the computation."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._metadata, self._unread = metadata, set(metadata)

    def get(self, key: str, default: Any = None) -> Any:
        self._unread.discard(key)
        return self._metadata.get(key, default)

    def size(self, key: str, default: int | None = None) -> int:
        if type(value := self.get(key, default)) is not int or value <= 0:
            raise self.odd(key)
        return value

    def number(self, key: str, default: float | None = None) -> float:
        if type(value := self.get(key, default)) not in (int, float) or not 0 < value < math.inf:
            raise self.odd(key)
        return float(value)

    def expect(self, key: str, value: object) -> None:
        """It may be left out."""
        if self.get(key, value) != value:
            raise self.odd(key)

    def odd(self, key: str) -> Unsupported:
        if key not in self._metadata:
            return Unsupported(f"its header lacks {key}")
        return Unsupported(f"its header sets {key[:80]} to {str(self._metadata[key])[:40]}")

    def unread(self) -> list[str]:
        return sorted(self._unread)


Config = dict[str, Any]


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


class Family(NamedTuple):
    own_config: Callable[[Keys, Config], Config] = lambda keys, config: {}
    # llama.cpp rotates neighbouring values of a head, and transformers its two halves, so q and k are stored permuted.
    is_permuted: bool = False
    is_fused: bool = False  # q, k and v are one tensor, and so are the MLP's gate and up
    has_qkv_bias: bool = False
    has_head_norms: bool = False
    has_post_norms: bool = False
    added_to_norms: float = 0


# By their names in GGUF. Mistral's files are Llama's.
FAMILIES = {
    "llama": Family(is_permuted=True),
    "qwen2": Family(has_qkv_bias=True),
    "qwen3": Family(has_head_norms=True),
    "smollm3": Family(_smollm3, is_permuted=True),
    "phi3": Family(_phi3, is_fused=True),
    "gemma": Family(added_to_norms=1),
    "gemma3": Family(_gemma3, has_head_norms=True, has_post_norms=True, added_to_norms=1),
}


def config_of(header: Header) -> Config:
    """Raises Unsupported unless it accounts for every key of the model's."""
    keys = Keys(header.metadata)
    name = keys.get("general.architecture")
    if not (family := FAMILIES.get(str(name))):
        raise Unsupported(f"it is of the family {str(name)[:40]}")
    hidden, heads, blocks = map(keys.size, ("embedding_length", "attention.head_count", "block_count"))
    key_heads = keys.size("attention.head_count_kv", heads)
    head_size = keys.size("attention.key_length", hidden // heads)
    if hidden % heads or heads % key_heads or head_size % 2 or blocks > MAX_BLOCKS:
        raise Unsupported("its sizes do not go together")
    tokens, context = header.token_types.total(), keys.size("context_length")
    usual = {"attention.value_length": head_size, "rope.dimension_count": head_size, "vocab_size": tokens}
    usual |= {"expert_count": 0, "expert_used_count": 0, "attention.causal": True}
    for key, value in usual.items():
        keys.expect(key, value)
    keys.expect("general.type", "model")

    config = {
        "model_type": name,
        "vocab_size": tokens,
        "hidden_size": hidden,
        "intermediate_size": keys.size("feed_forward_length"),
        "num_hidden_layers": blocks,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_size,
        "max_position_embeddings": context,
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _rope(keys, context),
        "tie_word_embeddings": OUTPUT not in header.tensors,
    }
    config |= family.own_config(keys, config)
    if unknown := [key for key in keys.unread() if not key.startswith(OTHER_NAMESPACES)]:
        raise keys.odd(unknown[0])
    return config


def _rope(keys: Keys, context_tokens: int) -> dict[str, Any]:
    """Llama 3's scaling is not among the keys: it is the tensor ROPE_FACTORS, which divides the frequencies."""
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
    return rope | ({"original_max_position_embeddings": trained_tokens} if kind == "yarn" else {})


def weights_of(header: Header) -> dict[str, Weight]:
    """Every tensor that the file should hold, but ROPE_FACTORS, by its name there."""
    config, family = config_of(header), FAMILIES[header.metadata["general.architecture"]]
    table = (config["vocab_size"], config["hidden_size"])
    weights = {
        EMBEDDING: Weight("model.embed_tokens.weight", table),
        "output_norm.weight": Weight("model.norm.weight", table[1:], added=family.added_to_norms),
    }
    if not config["tie_word_embeddings"]:
        weights[OUTPUT] = Weight("lm_head.weight", table)
    for index, (stored, weight) in product(
        range(config["num_hidden_layers"]), _layers_of_a_block(family, config).items()
    ):
        layer = f"model.layers.{index}.{weight.name}"
        weights[f"blk.{index}.{stored}.weight"] = weight._replace(name=f"{layer}.weight")
        if family.has_qkv_bias and stored in ("attn_q", "attn_k", "attn_v"):
            weights[f"blk.{index}.{stored}.bias"] = weight._replace(name=f"{layer}.bias", shape=weight.shape[:1])
    return weights


def _layers_of_a_block(family: Family, config: Config) -> dict[str, Weight]:
    hidden, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]

    def norm(name: str, width: int = hidden) -> Weight:
        return Weight(name, (width,), added=family.added_to_norms)

    layers = {
        "attn_norm": norm("input_layernorm"),
        "attn_output": Weight("self_attn.o_proj", (hidden, heads * size)),
        "ffn_norm": norm("pre_feedforward_layernorm" if family.has_post_norms else "post_attention_layernorm"),
        "ffn_down": Weight("mlp.down_proj", (hidden, inner)),
    }
    if family.is_fused:
        layers["attn_qkv"] = Weight("self_attn.qkv_proj", ((heads + 2 * key_heads) * size, hidden))
        layers["ffn_up"] = Weight("mlp.gate_up_proj", (2 * inner, hidden))
    else:
        layers["attn_q"] = Weight("self_attn.q_proj", (heads * size, hidden), heads * family.is_permuted)
        layers["attn_k"] = Weight("self_attn.k_proj", (key_heads * size, hidden), key_heads * family.is_permuted)
        layers["attn_v"] = Weight("self_attn.v_proj", (key_heads * size, hidden))
        layers |= {f"ffn_{part}": Weight(f"mlp.{part}_proj", (inner, hidden)) for part in ("gate", "up")}
    if family.has_head_norms:
        layers |= {f"attn_{part}_norm": norm(f"self_attn.{part}_norm", size) for part in "qk"}
    if family.has_post_norms:
        layers["post_attention_norm"] = norm("post_attention_layernorm")
        layers["post_ffw_norm"] = norm("post_feedforward_layernorm")
    return layers
