"""Position encodings: the user's overrides, and each kind of layer's frequencies."""

from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from ..contracts.architecture import Rotary
from ..contracts.errors import BadModel
from ..contracts.models import Rope


def override_rope(config: PreTrainedConfig, rope: Rope) -> None:
    if rope == Rope():
        return
    text: Any = config.get_text_config(decoder=True)
    parameters = getattr(text, "rope_parameters", None)
    if not parameters:
        raise BadModel(f"A {text.model_type} model has no rope settings to override; clear them and load it again.")
    # Where each kind of layer has its own, only the layers that see the whole context need stretching.
    parameters = parameters.get("full_attention", parameters)
    size = getattr(_config_of(text, "full_attention"), "head_dim", None) or text.hidden_size // text.num_attention_heads
    rotated = int(size * parameters.get("partial_rotary_factor", 1))
    parameters["rope_theta"] = rope.base(parameters["rope_theta"], rotated)
    if rope.compression:
        parameters.update(rope_type="linear", factor=rope.compression)
    text.max_position_embeddings = int(text.max_position_embeddings * rope.context_factor)


def long_rope_tokens(config: Any) -> int | None:
    """LongRoPE has a second set of frequencies, for requests that are longer than this."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return parameters["original_max_position_embeddings"] if parameters.get("rope_type") == "longrope" else None


class Ropes:
    """`divisors` are one for each frequency, which is how a GGUF file holds some kinds of scaling."""

    def __init__(self, config: PreTrainedConfig, divisors: torch.Tensor | None = None) -> None:
        self._config: Any = config.get_text_config(decoder=True)
        self._divisors, self.is_long = divisors, False
        self.long_rope_tokens = long_rope_tokens(self._config)

    def frequencies(self, rotary: Rotary) -> tuple[torch.Tensor, float]:
        """And the magnitude of its cosines and sines."""
        kind, parameters = rotary.layer_type, self._config.rope_parameters
        parameters, magnitude = parameters[kind] if kind else parameters, 1.0
        if parameters["rope_type"] == "default":
            frequencies = 1 / parameters["rope_theta"] ** (torch.arange(0, rotary.size, 2).float() / rotary.size)
        else:
            tokens = parameters["original_max_position_embeddings"] + 1 if self.is_long else None
            compute = ROPE_INIT_FUNCTIONS[parameters["rope_type"]]
            frequencies, magnitude = compute(_config_of(self._config, kind), seq_len=tokens, layer_type=kind)
        if self._divisors is not None and kind != "sliding_attention":
            frequencies = frequencies / self._divisors
        return frequencies[: rotary.size // 2].float().contiguous(), magnitude


def _config_of(config: Any, layer_type: str | None) -> Any:
    """Gemma 4's heads have another size in each kind of layer."""
    return config.per_layer_config[layer_type] if config.model_type == "gemma4_text" else config
