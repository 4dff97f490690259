"""From the names in a file to the names in the model, which transformers changes over the years."""

import re

from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

# Mixtral's files number an expert's three matrices; `layers.Experts` names them.
EXPERT_PARTS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


class Names:
    def __init__(self, model: PreTrainedModel) -> None:
        self._renamings = [rule for rule in get_model_conversion_mapping(model) if isinstance(rule, WeightRenaming)]
        self._prefix = model.base_model_prefix
        self._known = {f"{name}.weight": True for name, _ in model.named_modules()}
        self._known |= dict.fromkeys(model.state_dict(), True)

    def of_tensor(self, stored: str) -> str:
        stored = (
            re.sub(r"(?<=\d\.)w[123](?=\.)", lambda found: EXPERT_PARTS[found[0]], stored)
            if ".experts." in stored
            else stored
        )
        name, _ = rename_source_key(stored, self._renamings, [], self._prefix, self._known)
        return name

    def of_layer(self, stored: str) -> str:
        return self.of_tensor(f"{stored}.weight").removesuffix(".weight")
