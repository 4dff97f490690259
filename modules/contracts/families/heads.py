"""Multi-token prediction: the few layers that guess a model's later tokens from its last hidden state."""

from collections.abc import Mapping
from typing import Any

from ..architecture import Architecture, Clusters, DraftHead, Layer, Linear, Norm, Parameter
from .config import Config, Unsupported
from .gemma import gemma4_borrowing

ASSISTANTS = ("gemma4_assistant", "gemma4_unified_assistant")
ASSISTANT_PREFIX = "assistant."


def qwen_head(model: Architecture) -> DraftHead | None:
    """One more block of attention, as Qwen3.5 has it, under the names of the block after the last."""
    attending = (index for index, layer in enumerate(model.layers) if layer.attention and layer.attention.is_gated)
    if (like := next(attending, None)) is None or not any(layer.states for layer in model.layers):
        return None
    prefix, hidden = f"layers.{len(model.layers)}.", model.hidden_size
    embedding_norm, hidden_norm, norm = (
        model.norm._replace(name=f"{prefix}{name}.weight") for name in ("enorm", "hnorm", "head_norm")
    )
    layer: Layer = _renamed(model.layers[like], f"layers.{like}.", prefix)
    projection = Linear(f"{prefix}eh_proj", 2 * hidden, hidden)
    return DraftHead(projection, (layer,), norm, model.output, embedding_norm, hidden_norm)


def assistant_head(stored: Mapping[str, Any], model: Architecture) -> DraftHead | None:
    """From the config.json of a Gemma 4 assistant. None unless it was made for this model."""
    try:
        outer = Config(stored)
        own, hidden = gemma4_borrowing(outer.section("text_config"), model), model.hidden_size
        if outer.size("backbone_hidden_size", 1536) != hidden or own.output.outputs != model.output.outputs:
            return None
        count, used = outer.size("num_centroids", 2048), outer.size("centroid_intermediate_top_k", 32)
    except Unsupported:
        return None
    centroids = Linear("masked_embedding.centroids", own.hidden_size, count)
    clusters = Clusters(centroids, Parameter("masked_embedding.token_ordering", (own.output.outputs,)), used)
    head = DraftHead(
        Linear("pre_projection", 2 * hidden, own.hidden_size),
        own.layers,
        own.norm,
        own.embedding if stored.get("tie_word_embeddings", True) else own.output,
        back=Linear("post_projection", own.hidden_size, hidden),
        clusters=clusters if stored.get("use_ordered_embeddings") else None,
    )
    renamed: DraftHead = _renamed(head, "", ASSISTANT_PREFIX)
    return renamed


def _renamed(part: Any, old: str, new: str) -> Any:
    if isinstance(part, Linear | Norm | Parameter):
        return part._replace(name=part.name and new + part.name.removeprefix(old))
    if not isinstance(part, tuple):
        return part
    members = (_renamed(member, old, new) for member in part)
    return part._make(members) if hasattr(part, "_make") else tuple(members)
