"""Position encodings: the user's overrides, and LongRoPE's two sets of frequencies."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from ...contracts.errors import BadModel
from ...contracts.models import Rope
from .attention import head_size


def override_rope(config: PreTrainedConfig, rope: Rope) -> None:
    if rope == Rope():
        return
    text: Any = config.get_text_config(decoder=True)
    parameters = getattr(text, "rope_parameters", None)
    if not parameters:
        raise BadModel(f"A {text.model_type} model has no rope settings to override; clear them and load it again.")
    # Where each kind of layer has its own, only the layers that see the whole context need stretching.
    parameters = parameters.get("full_attention", parameters)
    rotated = int(head_size(text) * parameters.get("partial_rotary_factor", 1))
    parameters["rope_theta"] = rope.base(parameters["rope_theta"], rotated)
    if rope.compression:
        parameters.update(rope_type="linear", factor=rope.compression)
    text.max_position_embeddings = int(text.max_position_embeddings * rope.context_factor)


def divide_frequencies(model: nn.Module, factors: torch.Tensor) -> None:
    """By one factor each, which is how a GGUF file holds Llama 3's scaling."""
    for name, frequencies in model.named_buffers():
        if name.endswith("inv_freq"):
            frequencies /= factors


class LongRope:
    """Chooses the short or the long frequencies once a request.

    Left alone, the model switches as it passes its original length, and every cached key is then
    rotated by the wrong angle.
    """

    def __init__(self, model: nn.Module) -> None:
        self._modules: list[Any] = [m for m in model.modules() if getattr(m, "rope_type", None) == "longrope"]
        for module in self._modules:
            module.rope_type = "default"

    def choose_for(self, tokens: int) -> bool:
        """Return whether the frequencies changed, which makes the cache worthless."""
        changed = False
        for module in self._modules:
            frequencies, _ = ROPE_INIT_FUNCTIONS["longrope"](module.config, seq_len=tokens)
            frequencies = frequencies.to(module.inv_freq.device)
            if not frequencies.equal(module.inv_freq):  # a recorded graph holds the old tensor's address
                module.inv_freq, changed = frequencies, True
        return changed
