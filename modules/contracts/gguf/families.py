"""A GGUF header in transformers' terms: the config.json that it stands for, and the names and shapes of its tensors."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from .header import Header

EMBEDDING, OUTPUT, ROPE_FACTORS = "token_embd.weight", "output.weight", "rope_freqs.weight"
MAX_BLOCKS = 512  # the deepest models have a quarter of this


class Unsupported(Exception):
    """The file asks for something that our engine is not known to compute rightly. The text is a clause: "it has…"."""


class Family(NamedTuple):
    # llama.cpp rotates neighbouring values of a head, and transformers its two halves, so q and k are stored permuted.
    is_permuted: bool = False
    has_qkv_bias: bool = False
    has_head_norms: bool = False
    no_rope_every: int = 0


# By their names in GGUF, which are also transformers'. Mistral's files are Llama's.
FAMILIES = {
    "llama": Family(is_permuted=True),
    "qwen2": Family(has_qkv_bias=True),
    "qwen3": Family(has_head_norms=True),
    "smollm3": Family(is_permuted=True, no_rope_every=4),
}
# These say where a file came from, or are the tokenizer's.
OTHER_NAMESPACES = ("general.", "split.", "quantize.", "mradermacher.", "tokenizer.")


class Weight(NamedTuple):
    name: str  # in transformers
    shape: tuple[int, ...]
    permuted_heads: int = 0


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


def config_of(header: Header) -> dict[str, Any]:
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
    if family.no_rope_every:
        config["no_rope_layers"] = [int((block + 1) % family.no_rope_every > 0) for block in range(blocks)]
        keys.expect("attention.rope_pattern", tuple(config["no_rope_layers"]))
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


def weights_of(config: Mapping[str, Any]) -> dict[str, Weight]:
    """Every tensor that a file of this configuration holds, but ROPE_FACTORS, by its name there."""
    family = FAMILIES[config["model_type"]]
    hidden, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    qkv = {
        "attn_q": Weight("self_attn.q_proj", (heads * size, hidden), heads * family.is_permuted),
        "attn_k": Weight("self_attn.k_proj", (key_heads * size, hidden), key_heads * family.is_permuted),
        "attn_v": Weight("self_attn.v_proj", (key_heads * size, hidden)),
    }
    block = qkv | {
        "attn_norm": Weight("input_layernorm", (hidden,)),
        "attn_output": Weight("self_attn.o_proj", (hidden, heads * size)),
        "ffn_norm": Weight("post_attention_layernorm", (hidden,)),
        "ffn_gate": Weight("mlp.gate_proj", (inner, hidden)),
        "ffn_up": Weight("mlp.up_proj", (inner, hidden)),
        "ffn_down": Weight("mlp.down_proj", (hidden, inner)),
    }
    if family.has_head_norms:
        block |= {f"attn_{part}_norm": Weight(f"self_attn.{part}_norm", (size,)) for part in "qk"}

    weights = {
        EMBEDDING: Weight("model.embed_tokens.weight", (config["vocab_size"], hidden)),
        "output_norm.weight": Weight("model.norm.weight", (hidden,)),
    }
    if not config["tie_word_embeddings"]:
        weights[OUTPUT] = weights[EMBEDDING]._replace(name="lm_head.weight")
    for index in range(config["num_hidden_layers"]):
        for stored, (name, shape, permuted_heads) in block.items():
            layer = f"model.layers.{index}.{name}"
            weights[f"blk.{index}.{stored}.weight"] = Weight(f"{layer}.weight", shape, permuted_heads)
            if family.has_qkv_bias and stored in qkv:
                weights[f"blk.{index}.{stored}.bias"] = Weight(f"{layer}.bias", shape[:1], permuted_heads)
    return weights
