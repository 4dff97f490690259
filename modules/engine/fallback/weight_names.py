"""From the names in a file to the names in the model, which transformers changes over the years."""

import re

from transformers import PreTrainedModel

from ..internals import (
    WeightRenaming,
    get_checkpoint_conversion_mapping,
    get_model_conversion_mapping,
    rename_source_key,
    unused_tensor_patterns,
)
from ..lora import kind_of

# Mixtral's files number an expert's three matrices; `layers.Experts` names them.
EXPERT_PARTS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


class WeightNames:
    def __init__(self, model: PreTrainedModel) -> None:
        self._renamings = [rule for rule in get_model_conversion_mapping(model) if isinstance(rule, WeightRenaming)]
        self._prefix = model.base_model_prefix
        # Not `state_dict`, which spoils the layers that bitsandbytes has repacked for AVX-512.
        tensors = dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])
        self._known = dict.fromkeys([*(f"{name}.weight" for name, _ in model.named_modules()), *tensors], True)
        self._kinds = set(map(kind_of, self._known))
        self._unused_by_design = unused_tensor_patterns(model)

    def of_tensor(self, stored: str) -> str:
        stored = re.sub(r"(\.experts\.\d+\.)(w[123])\b", lambda found: found[1] + EXPERT_PARTS[found[2]], stored)
        name, _ = rename_source_key(stored, self._renamings, [], self._prefix, self._known)
        return name

    def of_layer(self, stored: str) -> str:
        return self.of_tensor(f"{stored}.weight").removesuffix(".weight")

    def is_of_a_missing_block(self, name: str) -> bool:
        """Whether the tensor is from a deeper model, and not just a part that chat does without."""
        is_expected = any(re.search(pattern, name) for pattern in self._unused_by_design)
        return name not in self._known and kind_of(name) in self._kinds and not is_expected


def needs_no_conversion(family: str) -> bool:
    """Whether the family's files need only new names, their experts apart."""
    rules = get_checkpoint_conversion_mapping(family) or ()
    return all(isinstance(rule, WeightRenaming) or "experts" in str(rule.target_patterns) for rule in rules)
